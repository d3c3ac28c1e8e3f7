import pytest

from bench.analysis import ranking
from bench.analysis.ranking import RankingSummary
from support.factories.records import BASELINE, make_cell, make_result, make_untimed_cell


def test_verified_cells_rank_first_by_speedup():
    result = make_result(
        make_untimed_cell("failed"),
        make_cell("untimed", speedup=None),
        make_cell(),
        make_cell("wrong", speedup=9, status="mismatch"),
        make_cell("fast", speedup=2),
    )
    assert list(result.cells_by_backend) == ["fast", BASELINE, "untimed", "failed", "wrong"]
    assert list(ranking.select_timed(result.frame).backend) == ["fast", BASELINE]
    assert ranking.find_leaders(result.cells) == ["fast"]


def test_summary_lists_leaders_ties_and_wide_intervals():
    cells = [
        make_cell("first", speedup=3, tied_with=("second", "wrong")),
        make_cell("second", speedup=2.9, speedup_low=2, speedup_high=4, tied_with=("first",)),
        make_cell("level", speedup=1.01, tied_with=(BASELINE,)),
        make_cell(tied_with=("level",)),
        make_cell("wrong", speedup=3, status="mismatch"),
    ]
    assert ranking.summarize_ranking(cells) == RankingSummary(
        is_noisy=False,
        leaders=["first", "second"],
        baseline=BASELINE,
        tied_with_baseline=["level"],
        wide_interval_count=1,
    )


def test_tie_between_leader_and_baseline_is_listed_once():
    cells = [make_cell("level", speedup=1.01, tied_with=(BASELINE,)), make_cell(tied_with=("level",))]
    summary = ranking.summarize_ranking(cells)
    assert (summary.leaders, summary.tied_with_baseline) == (["level", BASELINE], [])


def test_noisy_benchmark_has_no_leaders():
    summary = ranking.summarize_ranking([make_cell("fast", speedup=2), make_cell(noisy=True)])
    assert (summary.is_noisy, summary.leaders) == (True, [])


def test_summary_requires_two_cells_with_stored_ties():
    assert ranking.summarize_ranking([make_cell("fast", speedup=2, tied_with=None), make_cell()]) is None


@pytest.mark.parametrize(
    ("statuses", "expected"),
    [(["verified", "unsupported"], True), (["unavailable"], False), (["verified", "timeout"], False)],
)
def test_success_requires_verified_cell_and_no_fault(statuses, expected):
    frame = make_result(*(make_untimed_cell(status, status) for status in statuses)).frame
    assert ranking.is_success(frame) == expected


def test_aligned_step_time_is_baseline_over_speedup():
    cells = [
        make_cell(),
        make_cell("fast", speedup=2, step_ms=7),
        make_cell("alone", speedup=None, step_ms=3),
    ]
    assert list(ranking.align_step_times(make_result(*cells).frame).step_ms) == [10, 5, 3]
