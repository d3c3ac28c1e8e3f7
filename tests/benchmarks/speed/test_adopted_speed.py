"""An adopted directory steps within 10% or 10 µs of its measured time.

The machine's speed drifts, so a timed worker and `train.py` alternate.
"""

import contextlib
import re
import statistics

import pytest

from bench.timing.blocks import plan_block
from support.adoption.directories import adopt_workload, run_train
from support.backends import ONE_PER_FRAMEWORK
from support.planted_bugs import PreparedBenchmark
from support.timing import start_worker, time_block_ms

PROCESS_COUNT = 3
BLOCK_COUNT = 25
TRAINING_MS = 1000


@pytest.mark.parametrize("workload", ["xor", "mnist"])
@pytest.mark.parametrize("backend", ONE_PER_FRAMEWORK)
def test_train_py_matches_measured_step_time(environments_built, tmp_path, workload, backend):
    adopt_workload(tmp_path, workload, backend)
    worker_times_ms = []
    script_times_ms = []
    with PreparedBenchmark(tmp_path, workload, [backend]) as benchmark:
        benchmark.prepare(seed=0)
        for process_index in range(PROCESS_COUNT):
            with contextlib.ExitStack() as stack:
                participant = start_worker(benchmark.builder, benchmark.cells[-1], process_index, stack)
                block = plan_block(participant.calibration)
                block_times_ms = [time_block_ms(participant, block) for _ in range(BLOCK_COUNT)]
                worker_times_ms.append(statistics.median(block_times_ms))
            steps = f"--steps={round(TRAINING_MS / worker_times_ms[0])}"
            output = run_train(tmp_path, backend, steps).stdout
            script_times_ms.append(float(re.search(r"([\d.]+) ms a step", output)[1]))
    worker_ms = statistics.median(worker_times_ms)
    script_ms = statistics.median(script_times_ms)
    print(f"\n{workload} on {backend}: measured {worker_ms:.4f} ms, train.py {script_ms:.4f} ms", end="")
    print(f", {script_ms / worker_ms - 1:+.1%}")
    assert script_ms <= max(1.1 * worker_ms, worker_ms + 0.01)
