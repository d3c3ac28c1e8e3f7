"""Does a forked process step as fast as a spawned one, vary as much, and report the same startup?"""

import contextlib
import dataclasses
import random

import numpy as np
import pandas as pd
import pytest

from bench.registry import BACKENDS
from bench.timing.rounds import Participant, run_rounds
from bench.workers.fork_server import ForkServers
from bench.workers.forked_process import ForkedProcess
from support.planted_bugs import PreparedBenchmark
from support.timing import start_worker

PROCESS_COUNT = 6  # of each kind
STARTUP_REPEAT_COUNT = 3
STARTUP_BACKENDS = [  # one for each framework
    "torch-wholestep",
    "torch-script",
    "xla-lazy",
    "iree-torch",
    "jax-jit",
    "megengine-dump",
    "tensorflow-graph",
    "onnxruntime-session",
    "openvino-runtime",
]


@pytest.mark.parametrize("workload", ["xor", "vit", "vit-patch"])
def test_forked_process_matches_spawned_process(environments_built, tmp_path, workload):
    with PreparedBenchmark(tmp_path, workload) as benchmark, contextlib.ExitStack() as stack:
        benchmark.prepare(seed=0)
        fork_servers = stack.enter_context(contextlib.closing(ForkServers(tmp_path / "fork_servers", 1)))
        forking_builder = dataclasses.replace(benchmark.builder, fork_servers=fork_servers)
        participants = [
            start_worker(builder, benchmark.cells[0], process_index, stack)
            for process_index in range(1, PROCESS_COUNT + 1)
            for builder in (benchmark.builder, forking_builder)
        ]
        timing = run_rounds(
            participants, process_index=0, previous_samples=[], order_rng=random.Random(0), retry_budget_s=5
        )
    times_ms = [[sample.step_ms for sample in result.samples] for result in timing.participants]
    log_times = np.log(pd.DataFrame(times_ms))
    offsets = (log_times - log_times.median()).median(axis=1)
    spawned, forked = offsets.to_numpy().reshape(PROCESS_COUNT, 2).T
    print(f"\n{workload}: forks take {np.exp(forked.mean() - spawned.mean()) - 1:+.1%}", end="")
    print(f"; they scatter by {forked.std(ddof=1):.1%}, and spawned ones by {spawned.std(ddof=1):.1%}")
    assert abs(forked.mean() - spawned.mean()) < 0.03


@pytest.mark.parametrize("backend_name", STARTUP_BACKENDS)
def test_forked_cell_reports_startup_of_spawned_cell(environments_built, tmp_path, backend_name):
    mode = BACKENDS[backend_name].modes[0]
    with (
        contextlib.closing(ForkServers(tmp_path / "fork_servers", 1)) as fork_servers,
        PreparedBenchmark(tmp_path, "xor", [backend_name], mode, fork_servers) as benchmark,
    ):
        benchmark.prepare(seed=0)
        backend = BACKENDS[backend_name]
        rows = []
        # The first start reads the libraries from disk, so it is discarded.
        for index, servers in enumerate([None, *[fork_servers, None] * STARTUP_REPEAT_COUNT]):
            builder = dataclasses.replace(benchmark.builder, fork_servers=servers)
            context = benchmark.create_context(-1).replace_workspace(output_directory=tmp_path / str(index))
            with contextlib.ExitStack() as stack:
                result = builder.build_cold(backend, context, stack)
                assert isinstance(result.outcome, Participant), result.outcome
                assert isinstance(result.outcome.worker.process, ForkedProcess) == bool(servers)
            rows.append(dataclasses.asdict(result.metrics))
    metrics = pd.DataFrame(rows)[["toolchain_s", "compile_s", "peak_memory_mb"]]
    forked, spawned = metrics[1::2].median(), metrics[2::2].median()
    print(f"\n{backend_name}, forked and spawned:", end="")
    for name in metrics:
        print(f" {name} {forked[name]:.2f} and {spawned[name]:.2f}", end="")
    assert forked.peak_memory_mb == pytest.approx(spawned.peak_memory_mb, rel=0.03)
    expected_s = spawned.toolchain_s + spawned.compile_s
    assert forked.toolchain_s + forked.compile_s == pytest.approx(expected_s, rel=0.1, abs=0.2)
