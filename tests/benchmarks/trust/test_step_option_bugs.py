"""Over seeds, is each bug in a schedule, in clipping or in accumulation a mismatch, and no correct backend?

`SEED_COUNT=3` shortens it.
"""

import contextlib
import dataclasses
import os

import pytest

from bench.verification.steps import verify_steps
from support.paths import find_workload
from support.planted_bugs import STEP_OPTION_BUGS, PreparedBenchmark
from support.timing import start_worker

SEED_COUNT = int(os.environ.get("SEED_COUNT", 20))
CORRECT_BACKENDS = ("torch-eager", "torch-export", "jax-jit")  # the update is eager, captured and translated


def is_verified(builder, benchmark, cell_index):
    """Start a new worker, since a running one keeps the probes of an earlier seed."""
    cell = dataclasses.replace(benchmark.cells[cell_index], context=benchmark.create_context(cell_index))
    with contextlib.ExitStack() as stack:
        worker = start_worker(builder, cell, 0, stack).worker
        checks = verify_steps(worker, benchmark.reference.worker, steps_per_call=1).checks
    return (checks.passed | checks.waived).all()


@pytest.mark.parametrize("first_seed", [0, 1], ids=["SGD", "AdamW"])
def test_only_planted_bugs_are_mismatches(planted_backends, forking_builder, tmp_path, first_seed):
    missed_bugs, false_alarms = [], []
    with PreparedBenchmark(tmp_path, str(find_workload("every_step_option")), CORRECT_BACKENDS) as benchmark:
        for seed in range(first_seed, 2 * SEED_COUNT, 2):
            benchmark.prepare(seed)
            reasons = benchmark.find_step_option_reasons()
            missed_bugs += [(seed, name) for name, reason in reasons.items() if not reason]
            for index, cell in enumerate(benchmark.cells):
                if not is_verified(forking_builder, benchmark, index):
                    false_alarms.append((seed, cell.name))
    print(
        f"\n{len(missed_bugs)} of {SEED_COUNT * len(STEP_OPTION_BUGS)} bugs missed,",
        f"{len(false_alarms)} false alarms in {SEED_COUNT * len(CORRECT_BACKENDS)} runs",
    )
    assert not missed_bugs
    assert not false_alarms
