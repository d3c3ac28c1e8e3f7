"""The dashboard's table of cells, and its table of notes."""

import dataclasses

from dashboard.matrix import Column, build_matrix, group_notes
from support.factories.records import BENCHMARK, make_cell, make_result, make_untimed_cell


def test_matrix_highlights_speedups_and_faults_and_escapes_text():
    result = make_result(
        make_cell(),
        make_cell("<jit>\tfast", speedup=2),
        make_cell("noisy", speedup=2, noisy=True),
        make_cell("wrong", speedup=4, status="mismatch"),
    )
    table = build_matrix(result.frame.backend, [Column("xor", result.cells)], None)
    assert table.highlights == {(1, 1): "good", (3, 1): "bad"}
    html = table.to_html({}).replace("\N{NO-BREAK SPACE}", " ")
    assert ">&lt;jit&gt;\tfast</td>" in html
    assert "<b>2.00×</b> <small>✓ verified, 5.00 ms</small>" in html
    assert "<b></b> <small>✗ mismatch, 2.50 ms</small>" in html


def test_notes_are_grouped_with_faults_first():
    workaround = {"workarounds": ("BatchNorm: composed",)}
    vit = dataclasses.replace(BENCHMARK, workload="vit")
    results = [
        make_result(
            make_cell("a", **workaround), make_cell("b", **workaround), make_untimed_cell("c", reason="x")
        ),
        make_result(make_cell("a", benchmark=vit, **workaround), make_cell("b", benchmark=vit, **workaround)),
    ]
    assert group_notes(results).to_numpy().tolist() == [
        ["failed", "x", "c", "xor on cpu, batch 4"],
        ["workaround", "BatchNorm: composed", "a, b", "every benchmark"],
    ]
