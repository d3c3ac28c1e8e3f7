"""Do short blocks in rounds give the step time of a long, undisturbed loop? Run with `pytest -s -n0`."""

import math
import statistics
from collections import defaultdict

import pytest

from adapters.worker.requests import TimeBlock
from bench.registry import WORKLOADS
from bench.runner import worker_groups
from bench.timing import blocks, rounds
from support.paths import EXAMPLES
from support.timing import time_block_ms

LONG_BLOCK_S = 0.4
REPEAT_COUNT = 12


@pytest.mark.parametrize("workload", WORKLOADS)
def test_short_blocks_match_long_loop(run_benchmark, monkeypatch, workload):
    ratios = defaultdict(list)

    def run_rounds_and_long_blocks(participants, **options):
        for _ in range(REPEAT_COUNT):
            timing = rounds.run_rounds(participants, **options)
            for participant, result in zip(participants, timing.participants, strict=True):
                call_count = min(
                    math.ceil(LONG_BLOCK_S / result.calibration.call_s), 10 * blocks.MAX_BLOCK_STEPS
                )
                long_ms = time_block_ms(participant, TimeBlock(call_count // 3, call_count))
                short_ms = statistics.median(sample.step_ms for sample in result.samples[-3:])
                backend_name = participant.worker.context.workspace.output_directory.name
                ratios[backend_name].append(short_ms / long_ms)
        return timing

    monkeypatch.setattr(worker_groups, "run_rounds", run_rounds_and_long_blocks)
    cells = run_benchmark(workload, "xla-lazy", "megengine-eager", "megengine-trace", "iree-torch")
    print(f"\n{workload}:", {name: round(statistics.median(values), 2) for name, values in ratios.items()})
    assert set(cells.status) == {"verified"}
    assert set(ratios) == set(cells.index)


def test_long_step_needs_no_load(run_benchmark, monkeypatch):
    """Each block follows one of the other worker, as in a round."""
    ratios = defaultdict(list)

    def run_both_blocks_and_rounds(participants, **options):
        for _ in range(REPEAT_COUNT):
            loaded_ms = [time_block_ms(participant, TimeBlock(1, 1)) for participant in participants]
            for index, participant in enumerate(participants):
                ratios[index].append(time_block_ms(participant, TimeBlock(1, 1, 2)) / loaded_ms[index])
        print("\nsteps of", [round(step_ms) for step_ms in loaded_ms], "ms")
        return rounds.run_rounds(participants, **options)

    monkeypatch.setattr(worker_groups, "run_rounds", run_both_blocks_and_rounds)
    run_benchmark(EXAMPLES / "vit_tiny.py", "jax-jit", is_quick=True, records_curves=False)
    medians = [statistics.median(values) for values in ratios.values()]
    print("continued over loaded:", [round(median, 3) for median in medians])
    assert medians == pytest.approx([1, 1], abs=0.05)
