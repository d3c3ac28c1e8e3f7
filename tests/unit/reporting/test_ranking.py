"""The wording of a ranking, and its table."""

import pytest

from bench.reporting.ranking import build_ranking_table, format_ranking_summary
from support.factories.records import BASELINE, make_cell, make_untimed_cell

WIDE_INTERVAL = {"speedup_low": 1.5, "speedup_high": 2.5}


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ([], []),
        (
            [make_cell("quick", speedup=4), make_cell("slow", speedup=2, stopped_early=True)],
            ["Fastest: quick.", "Timing stopped after 2 processes for 1 clearly slower backend."],
        ),
        ([make_cell("quick", speedup=2, noisy=True)], ["No winner: the machine was busy."]),
        (
            [make_cell("quick", speedup=2), make_cell("same", speedup=1.001, tied_with=(BASELINE,))],
            ["Fastest: quick.", f"Tied with {BASELINE}: same."],
        ),
        (
            [make_cell("quick", speedup=2, **WIDE_INTERVAL)],
            ["Fastest: quick.", "1 interval is wider than ±3%. --budget SECONDS narrows it."],
        ),
        (
            [
                make_cell("one", speedup=2.1, tied_with=("other",), **WIDE_INTERVAL),
                make_cell("other", speedup=2, tied_with=("one",), **WIDE_INTERVAL),
            ],
            [
                "Tied for fastest: one, other.",
                "2 intervals are wider than ±3%. --budget SECONDS narrows them.",
            ],
        ),
        (
            [
                make_cell("first", speedup=3, tied_with=("third",)),
                make_cell("second", speedup=2),
                make_cell("third", speedup=1.9, tied_with=("first", BASELINE)),
                make_cell("fourth", speedup=1.5),
            ],
            ["Fastest: first.", "Further behind, but too uncertain to rule out: third."],
        ),
    ],
)
def test_summary_sentences(cells, expected):
    assert format_ranking_summary([*cells, make_cell()]) == expected


def test_table_has_accuracy_column_only_if_measured():
    assert "acc." not in build_ranking_table([make_cell()])
    table = build_ranking_table([make_cell("jit", speedup=2, accuracy=0.5), make_untimed_cell("aot")])
    assert table.to_numpy().tolist() == [
        ["jit", "verified", "5.00", "2.00×", "1.98–2.02", "1.00 s", "1.00 s", "2.00 s", "1e-07", "50.0%"],
        ["aot", "failed", "–", "–", "–", "–", "–", "–", "–", "–"],
    ]
