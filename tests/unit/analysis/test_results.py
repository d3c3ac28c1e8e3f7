import json
from dataclasses import replace

import pytest

from bench.analysis import results
from bench.reporting import formats
from support.factories.records import (
    BASELINE,
    BENCHMARK,
    make_cell,
    make_samples,
    make_untimed_cell,
    write_run,
)
from support.paths import REFERENCE_RUN


def test_run_is_split_into_benchmarks_in_stored_order(tmp_path):
    unreadable = replace(BENCHMARK, workload="net", batch_size=None)
    cells = [make_cell(), make_untimed_cell(BASELINE, benchmark=unreadable)]
    write_run(tmp_path, *cells, samples=make_samples(BASELINE, 10))
    run = results.load_run(tmp_path)
    assert [result.key for result in run] == [BENCHMARK, unreadable]
    assert [list(result.samples) for result in run] == [[BASELINE], []]
    assert results.load_benchmark(tmp_path, unreadable).cells == run[1].cells


def test_step_time_speedup_rank_and_total_of_reference_run_agree():
    output = json.loads(formats.format_json(results.load_run(REFERENCE_RUN), steps=1000))
    for benchmark in output["races"]:
        cells = {cell["backend"]: cell for cell in benchmark["cells"] if cell["status"] == "verified"}
        step_times = [cell["step_ms"] for cell in cells.values()]
        assert step_times == sorted(step_times)
        for option in benchmark["advice"]["cold"]["options"]:
            cell = cells[option["backend"]]
            assert cell["step_ms"] * cell["speedup"] == pytest.approx(cells[BASELINE]["step_ms"])
            assert option["total_s"] == pytest.approx(option["start_s"] + cell["step_ms"])
