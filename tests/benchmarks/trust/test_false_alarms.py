"""Correct backends over many seeds: how close does each come to the tolerance?"""

import contextlib
import os

import pandas as pd
import pytest

from bench.verification.steps import verify_steps
from support.backends import ONE_PER_FRAMEWORK
from support.planted_bugs import PreparedBenchmark
from support.timing import start_worker

SEEDS = int(os.environ.get("SEED_COUNT", 40))


@pytest.mark.parametrize("workload", ["xor", "mnist", "vit"])
def test_correct_backend_is_verified_with_any_seed(planted_backends, tmp_path, workload):
    checks_by_run = []
    with (
        PreparedBenchmark(tmp_path, workload, [*ONE_PER_FRAMEWORK, "torch-wholestep"]) as benchmark,
        contextlib.ExitStack() as stack,
    ):
        benchmark.prepare(seed=0)
        participants = {
            cell.name: start_worker(benchmark.builder, cell, 0, stack) for cell in benchmark.cells
        }
        for seed in range(1, SEEDS + 1):
            benchmark.prepare(seed)
            for name, participant in participants.items():
                steps_per_call = participant.calibration.steps_per_call
                rows = verify_steps(participant.worker, benchmark.reference.worker, steps_per_call).checks
                checks_by_run.append(rows.assign(seed=seed, backend=name))
    rows = pd.concat(checks_by_run, ignore_index=True)
    alarms = rows[~rows.passed & ~rows.waived]
    print(
        f"\n{workload}: {len(checks_by_run)} runs,",
        f"{len(alarms.groupby(['seed', 'backend']))} false alarms,",
        f"{len(rows[rows.discontinuity > 0].groupby(['seed', 'backend', 'step']))} steps had a flip,",
        f"{len(rows[rows.waived].groupby(['seed', 'backend', 'step']))} a waiver,",
        f"at most {(rows.relative_error / rows.tolerance)[~rows.waived].max():.2f} of the tolerance",
    )
    assert rows.query("kind == 'loss' and step == 1").groupby("seed")["update"].first().is_unique
    assert alarms.empty, alarms[["seed", "backend", "step", "tensor", "relative_error", "tolerance"]]
