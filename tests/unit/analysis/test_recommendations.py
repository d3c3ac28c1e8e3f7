import pytest

from bench.analysis.recommendations import (
    NoRecommendation,
    NoRecommendationCause,
    Overtaking,
    Start,
    recommend_backend,
)
from support.factories.records import BASELINE, make_cell, make_pair, make_result, make_untimed_cell

# Saves 5 ms per step. Its start-up takes 100 s longer than the baseline's when cold, and 1 s when warm.
COMPILED = make_cell("compiled", speedup=2, compile_s=101.0, warm_start_s=1.5)


@pytest.mark.parametrize(
    ("steps", "start", "best", "is_switch_recommended"),
    [
        (1000, Start.COLD, BASELINE, False),
        (21_000, Start.COLD, "compiled", False),  # the lead is within the uncertainty of start-up times
        (100_000, Start.COLD, "compiled", True),
        (1000, Start.WARM, "compiled", True),
    ],
)
def test_best_backend_depends_on_steps_and_start(steps, start, best, is_switch_recommended):
    recommendation = recommend_backend(make_result(make_cell(), COMPILED), steps, start)
    assert recommendation.best.backend == best
    assert recommendation.is_switch_recommended == is_switch_recommended


def test_options_have_totals_savings_and_break_even():
    slow, level = make_cell("slow", speedup=0.5), make_cell("level", speedup=1.001)
    result = make_result(make_cell(), COMPILED, slow, level)
    recommendation = recommend_backend(result, 100_000, Start.COLD)
    assert (recommendation.best.total_s, recommendation.best.saved_s) == pytest.approx((602, 400))
    assert [(option.backend, option.overtakes_after) for option in recommendation.options] == [
        ("compiled", 20_000),
        ("level", Overtaking.TOO_CLOSE),
        (BASELINE, None),
        ("slow", Overtaking.NEVER),
    ]


@pytest.mark.parametrize(("pair_low", "tied_backends"), [(None, ["second"]), (1.005, []), (0.99, ["second"])])
def test_direct_pair_overrides_overlapping_intervals(pair_low, tied_backends):
    pairs = [make_pair("first", "second", 1.01, pair_low, 1.02)] if pair_low else []
    cells = [make_cell(), make_cell("first", speedup=2.02), make_cell("second", speedup=2)]
    recommendation = recommend_backend(make_result(*cells, pairs=pairs), 10**7, Start.COLD)
    assert [option.backend for option in recommendation.tied_options] == tied_backends


def test_mismatched_baseline_is_reference_but_not_option():
    recommendation = recommend_backend(make_result(make_cell(status="mismatch"), COMPILED), 1, Start.COLD)
    assert [option.backend for option in recommendation.options] == ["compiled"]
    assert recommendation.baseline.backend == BASELINE


@pytest.mark.parametrize(
    ("cells", "cause", "backend"),
    [
        ([make_untimed_cell(BASELINE)], NoRecommendationCause.NOTHING_VERIFIED, None),
        ([COMPILED], NoRecommendationCause.BASELINE_NOT_TIMED, BASELINE),
        ([make_untimed_cell(BASELINE), COMPILED], NoRecommendationCause.BASELINE_NOT_TIMED, BASELINE),
        ([make_cell(noisy=True), COMPILED], NoRecommendationCause.NOISY, None),
        ([make_cell(), make_cell("new", speedup_low=None)], NoRecommendationCause.TOO_FEW_PROCESSES, "new"),
        ([make_cell(), make_cell("new", warm_start_s=None)], NoRecommendationCause.TOO_FEW_PROCESSES, "new"),
    ],
)
def test_missing_estimates_give_no_recommendation(cells, cause, backend):
    assert recommend_backend(make_result(*cells), 1000, Start.WARM) == NoRecommendation(cause, backend)
