import math
from dataclasses import replace

import pytest

from bench.analysis.overview import build_overviews
from bench.reporting.overview import build_overview_table, format_overall_winner
from bench.timing.intervals import Speedup, compute_geometric_mean
from support.factories.records import BASELINE, BENCHMARK, make_cell, make_pair, make_result


def make_benchmark(workload, key=BENCHMARK, fields=None, **speedups):
    """A speedup of None is a mismatch that is faster than any other cell."""
    fields = {"benchmark": replace(key, workload=workload), **(fields or {})}
    cells = [
        make_cell(backend, speedup=speedup or 99, status="verified" if speedup else "mismatch", **fields)
        for backend, speedup in speedups.items()
    ]
    return make_result(make_cell(**fields), *cells)


def test_backends_are_ranked_by_coverage_and_then_by_geometric_mean():
    (overview,) = build_overviews(
        [
            make_benchmark("a", even=3, uneven=8, partial=50),
            make_benchmark("b", even=3, uneven=0.5, partial=None),
        ]
    )
    table = build_overview_table(overview)
    assert table[["backend", "speedup", "verified"]].to_numpy().tolist() == [
        ["even", "3.00×", "2 of 2"],
        ["uneven", "2.00×", "2 of 2"],
        [BASELINE, "1.00×", "2 of 2"],
        ["partial", "50.0×", "1 of 2"],
    ]
    assert format_overall_winner(overview) == "Over 2 benchmarks, even has the fastest step, at 3.00×."


def test_close_backends_are_tied():
    (overview,) = build_overviews(
        [make_benchmark("a", one=4, other=1), make_benchmark("b", one=1, other=3.99)]
    )
    assert overview.leaders == ["one", "other"]
    assert list(build_overview_table(overview).backend) == ["one", "other ≈", BASELINE]


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"noisy": True}, "the machine was busy"),
        ({"speedup_low": None}, "not been timed in enough processes"),
    ],
)
def test_one_unreliable_benchmark_leaves_no_winner(fields, cause):
    (overview,) = build_overviews([make_benchmark("a", jit=2), make_benchmark("b", fields=fields, jit=2)])
    assert not overview.leaders
    assert cause in format_overall_winner(overview)


def test_machines_precisions_and_modes_are_not_pooled():
    run = [
        make_benchmark("a", jit=2),
        make_benchmark("b", fields={"threads": 8}, jit=3),
        make_benchmark("a", replace(BENCHMARK, precision="bf16"), jit=4),
        make_benchmark("a", replace(BENCHMARK, mode="infer"), jit=5),
    ]
    speedups = [overview.summaries[0].speedup.estimate for overview in build_overviews(run)]
    assert speedups == pytest.approx([2, 3, 4, 5])


def test_margins_of_four_benchmarks_halve():
    mean = compute_geometric_mean([Speedup(2, 2 / math.e, 2 * math.e**2)] * 4)
    assert (mean.estimate, mean.low, mean.high) == pytest.approx((2, 2 / math.sqrt(math.e), 2 * math.e))


def test_pair_speedup_includes_ratio_of_step_times():
    pairs = [make_pair("compiled", BASELINE, 1.8, 1.7, 1.9)]
    result = make_result(make_cell(), make_cell("compiled", speedup=2), pairs=pairs)
    assert result.get_speedup("compiled", BASELINE) == Speedup(2, 1.7, 2)
    assert result.get_speedup(BASELINE, "compiled").low == pytest.approx(0.99 / 2.02)
