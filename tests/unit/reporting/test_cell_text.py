"""The text of cells, benchmarks and machines. Dashboard URLs hold the titles and the machine names."""

import pytest

from bench.reporting.cell_text import (
    format_cell_status,
    format_interval,
    format_machine,
    format_speedup,
    list_cell_notes,
)
from bench.storage.keys import BenchmarkKey, MachineKey
from support.factories.records import make_cell, make_untimed_cell


@pytest.mark.parametrize(
    ("key", "expected"),
    [
        (BenchmarkKey("xor", "cpu", 4, "fp32", "train"), "xor on cpu, batch 4"),
        (BenchmarkKey("vit", "cuda", None, "bf16", "infer"), "vit inference on cuda in bf16"),
    ],
)
def test_title_omits_defaults(key, expected):
    assert key.title == expected


@pytest.mark.parametrize(
    ("machine", "expected"),
    [
        (MachineKey(), "unknown hardware"),
        (
            MachineKey("H100", "Xeon", "model 1; avx", 1, 64),
            "H100 on Xeon [model 1, ISA 288016], 1 thread, 64 GB",
        ),
        (
            MachineKey("Xeon", "Xeon", None, 2, 8, "7"),
            "Xeon, 2 threads, 8 GB (unidentified processor of run 7)",
        ),
    ],
)
def test_machine_name_has_each_key_field(machine, expected):
    assert format_machine(machine) == expected


@pytest.mark.parametrize(
    ("cell", "speedup", "interval"),
    [
        (make_cell(), "1.00×", "baseline"),
        (make_cell("jit", speedup=2, noisy=True), "2.00×?", "1.98–2.02"),
        (make_untimed_cell("jit"), "", ""),
    ],
)
def test_speedup_and_interval(cell, speedup, interval):
    assert (format_speedup(cell), format_interval(cell)) == (speedup, interval)


def test_notes_start_with_reason_and_end_with_workarounds():
    cell = make_cell(
        status="mismatch",
        reason="the loss differs",
        processes=1,
        graph_breaks=2,
        recompiles=3,
        fallbacks=("sort", "topk"),
        tuned="default",
        note=("dropout is on",),
        workarounds=("BatchNorm: composed",),
    )
    assert list(map(str, list_cell_notes(cell))) == [
        "[mismatch] the loss differs",
        "[unfinished] timed in 1 of 3 processes; --resume does it again",
        "[graph breaks] 2",
        "[recompiles] 3 after warm-up",
        "[not compiled] sort, topk",
        "[tuned] default",
        "[note] dropout is on",
        "[workaround] BatchNorm: composed",
    ]


def test_zero_and_null_counts_give_no_note():
    assert list_cell_notes(make_cell(graph_breaks=0, recompiles=None, processes=None)) == []


def test_crash_of_the_reference_is_not_shown_as_the_backends():
    cell = make_cell(status="failed", reason="the worker crashed", fault_source="reference")
    assert format_cell_status(cell) == "failed in the reference"
    assert str(list_cell_notes(cell)[0]) == "[failed] in the reference: the worker crashed"
