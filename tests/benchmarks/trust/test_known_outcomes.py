"""Benchmarks of `mnist` whose outcome is known. Each takes its processes from a pool of live ones."""

import collections
import contextlib
import dataclasses
import math
import os
import random
import statistics

import pandas as pd
import pytest

from bench.config import LEADER_MARGIN, PROCESS_COUNT
from bench.registry import BACKENDS
from bench.runner.cell import CellState
from bench.runner.plan import PlanOptions, create_plan
from bench.runner.worker_groups import GroupScheduler
from bench.timing import noise
from bench.timing.summary import summarize_timings
from bench.workers.fork_server import ForkServers
from support.backends import create_planted_backend
from support.commands import create_silent_progress, run_busy_loop
from support.planted_bugs import PreparedBenchmark
from support.timing import start_worker

POOL_SIZE = 8  # processes for each backend
BUDGET_S = 7  # a pooled process takes no time to start, so this allows about as many as the default does
TRIAL_COUNT = int(os.environ.get("TRIAL_COUNT", 100))
EAGER = BACKENDS["torch-eager"]
INTERMITTENT_LOOP = """import random, time
while True:
    end = time.monotonic() + random.uniform(0.2, 4)
    while time.monotonic() < end: pass
    time.sleep(random.uniform(0.2, 4))"""


class PooledCells:
    """A `CellOwner` whose workers are already running. `pool` has them by the backend's `run` entry."""

    reference_memory_bytes = 0

    def __init__(self, cells, pool, seed):
        self.states = {cell.name: cell for cell in cells}
        self.unused = {
            entry: random.Random(seed).sample(workers, len(workers)) for entry, workers in pool.items()
        }

    @property
    def cells(self):
        return list(self.states.values())

    def start_worker(self, backend_name, process_index, stack):
        return self.unused[self.states[backend_name].backend.run].pop()

    def record_timing(self, backend_name, result):
        self.states[backend_name] = self.states[backend_name].with_timing(result)


@pytest.fixture
def create_pool(planted_backends, tmp_path):
    with PreparedBenchmark(tmp_path, "mnist", ["jax-jit"]) as benchmark, contextlib.ExitStack() as stack:
        benchmark.prepare(seed=0)

        def create(*backends):
            """Return a function that takes a seed, times `backends`, and returns each `BackendTiming`."""
            cells = [CellState(backend, benchmark.create_context()) for backend in backends]
            fork_servers = stack.enter_context(contextlib.closing(ForkServers(tmp_path / "fork_servers", 1)))
            builder = dataclasses.replace(benchmark.builder, fork_servers=fork_servers)
            pool = collections.defaultdict(list)
            for process_index, cell in enumerate(cells * POOL_SIZE, start=1):
                pool[cell.backend.run].append(start_worker(builder, cell, process_index, stack))

            def time_backends(seed):
                owner = PooledCells(cells, pool, seed)
                progress = create_silent_progress()
                progress.start_estimate(1, PROCESS_COUNT, len(cells))
                plan = dataclasses.replace(create_plan(PlanOptions(["mnist"], seed=seed)), budget=BUDGET_S)
                GroupScheduler(plan, owner, lambda: None, progress).run()
                samples = {cell.name: pd.DataFrame(cell.samples) for cell in owner.cells}
                return summarize_timings(samples, EAGER.name).backends

            return time_backends

        yield create


def find_winner(timings):
    """Return the fastest backend, or None if it is tied, as every noisy cell is."""
    fastest = max(timings, key=lambda name: timings[name].speedup.estimate)
    return None if timings[fastest].tied_with else fastest


def test_backend_ties_with_itself_and_slowdown_is_detected(create_pool):
    slower_backend = create_planted_backend(EAGER.name, "torch_slower:TenthSlower")
    time_backends = create_pool(EAGER, dataclasses.replace(EAGER, name="copy"), slower_backend)
    trials = [time_backends(seed) for seed in range(TRIAL_COUNT)]
    copies = [trial["copy"] for trial in trials]
    slowdowns = [trial[slower_backend.name].speedup for trial in trials]
    false_difference_count = sum(not copy.speedup.is_tie for copy in copies)
    detection_count = sum(speedup.high < 1 for speedup in slowdowns)
    margins = [math.sqrt(copy.speedup.high / copy.speedup.low) - 1 for copy in copies]
    print(
        f"\nOf {TRIAL_COUNT} benchmarks, the copy differed in {false_difference_count},",
        f"and the slowdown was found in {detection_count},",
        f"as a median {1 / statistics.median(speedup.estimate for speedup in slowdowns) - 1:.1%}.",
        f"The copy's interval: median ±{statistics.median(margins):.1%},",
        f"{sum(margin <= LEADER_MARGIN for margin in margins)} within the target,",
        f"{statistics.mean(copy.process_count for copy in copies):.1f} processes,",
        f"{sum(copy.is_noisy for copy in copies)} noisy.",
    )
    assert false_difference_count <= 0.1 * TRIAL_COUNT
    assert detection_count >= 0.9 * TRIAL_COUNT


def test_busy_loop_causes_no_wrong_winner(create_pool, monkeypatch):
    time_backends = create_pool(EAGER, BACKENDS["jax-jit"])

    def collect_winners(label, trial_count):
        trials = [time_backends(seed) for seed in range(trial_count)]
        winners = collections.Counter(map(find_winner, trials))
        print(
            f"\n{label}: {dict(winners)}", [round(trial["jax-jit"].speedup.estimate, 2) for trial in trials]
        )
        return set(winners)

    (true_winner,) = collect_winners("idle", 3)
    with run_busy_loop(INTERMITTENT_LOOP):
        winners = collect_winners("intermittent load", 10)
    with run_busy_loop():
        winners |= collect_winners("constant load", 5)
        monkeypatch.setattr(noise, "MAX_FOREIGN_CORES", math.inf)
        collect_winners("constant load, without noise detection", 1)
    assert winners <= {true_winner, None}
