"""A benchmark's results in the terminal."""

import io
import sys

import pytest
from rich.console import Console

from bench.reporting.tables import render_benchmark
from support.factories.records import make_cell, make_result, make_untimed_cell


def render_lines(*cells, width=2000, **options):
    console = Console(file=io.StringIO(), width=width)
    console.print(render_benchmark(make_result(*cells, **options), steps=100))
    return console.file.getvalue().splitlines()


def test_heading_names_processor_model():
    assert render_lines(make_cell())[1].startswith(
        "xor on cpu, batch 4 (Test CPU [AuthenticAMD family 25 model 1, ISA "
    )


def test_equal_notes_share_footnote_without_markup():
    cells = [make_untimed_cell(name, "unsupported", reason="[/bold]\x1b[2J") for name in ("a", "b")]
    lines = render_lines(make_cell(), *cells)
    assert "* a, b [unsupported] [/bold] [2J" in lines
    assert [line.split()[0] for line in lines[4:7]] == ["torch-eager", "a*", "b*"]


def test_footnote_names_log_only_if_it_exists(tmp_path):
    (tmp_path / "a").mkdir()
    (tmp_path / "a" / "log.txt").touch()
    cells = [make_untimed_cell(name, reason="crashed", directory=name) for name in ("a", "b")]
    lines = render_lines(*cells, run_directory=tmp_path)
    assert f"* a [failed] crashed (log: {tmp_path}/a/log.txt)" in lines
    assert "* b [failed] crashed" in lines


@pytest.mark.parametrize(
    ("width", "metrics", "expected"),
    [
        (80, {"accuracy": 1.0}, ["1e-07", "100.0%"]),
        (80, {"test_loss": 0.123}, ["1e-07", "0.123"]),
        (80, {"test_loss": 0.0123, "accuracy": 1.0}, ["0.0123", "100.0%"]),
        (80, {"test_loss": -1.23e-5, "accuracy": 1.0}, ["1e-07", "100.0%"]),
        (90, {"test_loss": 1.23e-5, "accuracy": 1.0}, ["1e-07", "1.23e-05", "100.0%"]),
    ],
)
def test_narrow_terminal_has_one_line_per_cell(monkeypatch, width, metrics, expected):
    monkeypatch.setenv("COLUMNS", str(width))
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    cells = [make_cell("jit", **metrics), make_untimed_cell("megengine-symbolic", "unavailable")]
    rows = [line.split() for line in render_lines(*cells, width=width)]
    index = [row[:1] for row in rows].index(["jit"])
    assert rows[index][-len(expected) - 1 :] == ["s", *expected]
    assert rows[index + 1][:2] == ["megengine-symbolic", "unavailable"]
