"""Which cells are clear losers after two processes."""

import numpy as np
import pytest

from bench.analysis.stopping import InterimRanking, TimedCell
from support.factories.timing_samples import create_samples


def create_cell(name, process_times_ms, *, is_stock=False, cold_start_s=5):
    samples = create_samples(np.outer(process_times_ms, np.ones(5)))
    return TimedCell(name, samples, is_stock, cold_start_s, warm_start_s=0)


@pytest.mark.parametrize(
    ("process_times_ms", "options", "expected"),
    [
        ([4, 4.1], {}, True),
        ([4, 5], {}, False),
        ([2.2, 2.201], {}, False),
        ([4], {}, False),
        ([4, 4.1], {"is_stock": True}, False),
        ([4, 4.1], {"cold_start_s": 5}, False),
        ([4, 4.2], {"cold_start_s": 70}, False),
    ],
    ids=["clear", "wide", "close", "one-process", "best-stock", "best-for-short-job", "tied-for-short-job"],
)
def test_clear_loser_cannot_change_recommendation(process_times_ms, options, expected):
    baseline = create_cell("base", [100, 100], is_stock=True)
    leader = create_cell("leader", [2, 2], cold_start_s=60)
    cell = create_cell("cell", process_times_ms, **({"cold_start_s": 120} | options))
    ranking = InterimRanking([baseline, leader, cell], baseline.samples)
    assert ("cell" in ranking.list_clear_losers()) == expected
