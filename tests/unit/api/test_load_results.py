"""`bench.load_results`, and the cost of importing `bench`."""

import subprocess
import sys

import pytest

import bench
from support.factories.records import make_cell, make_untimed_cell, write_run


def test_results_directory_has_every_run_oldest_first(tmp_path):
    newer_run = write_run(tmp_path / "2", make_cell(), make_untimed_cell("jit"))
    write_run(tmp_path / "1", make_cell())
    cells = bench.load_results(str(tmp_path))
    assert cells.run_id.to_dict() == {0: "1", 1: "2", 2: "2"}
    assert list(bench.load_results(newer_run).status) == ["verified", "failed"]


def test_unreadable_run_is_not_omitted(damaged_runs):
    with pytest.raises(bench.UsageError, match="x-blank is damaged"):
        bench.load_results(damaged_runs)
    assert len(bench.load_results(damaged_runs / "whole"))


@pytest.mark.parametrize(
    ("directory", "message"),
    [("absent", "absent: no such directory"), (".", "has cells.parquet"), (None, "`directory` must be")],
)
def test_directory_without_runs_is_usage_error(tmp_path, monkeypatch, directory, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(bench.UsageError, match=message):
        bench.load_results(directory)


def test_commands_import_neither_api_nor_pandas():
    source = "import sys, bench.cli.main; print({'bench.api', 'pandas'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", source], text=True) == "set()\n"
