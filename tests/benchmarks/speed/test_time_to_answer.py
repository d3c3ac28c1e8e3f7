"""How long an answer takes, and where that time goes.

`OLD_BENCH=PATH` names the `bench` of commit 762dedf, with its environments built, as the time to halve.
"""

import collections
import math
import os
import statistics
import subprocess
import time

import psutil
import pytest

from bench.analysis.recommendations import Recommendation, Start, recommend_backend
from bench.analysis.results import load_run
from bench.config import DEFAULT_STEPS, LEADER_MARGIN
from bench.launchers import local
from bench.registry import BACKENDS
from bench.runner.plan import PlanOptions, create_plan
from bench.storage.runs import list_runs
from bench.workers.process import Worker
from support.commands import create_silent_progress
from support.paths import BENCH, EXAMPLES, REFERENCE_RUN

REQUESTS_BY_PHASE = {
    "compiling": ["build", "warm_up", "export_graph"],
    "verifying": [
        "prepare_workload",
        "record_steps",
        "measure_step",
        "measure_discontinuities",
        "sample_random_steps",
        "reset_state",
        "train_steps",
        "save_state",
        "load_state",
        "unload_state",
        "load_start",
        "compute_state_checksum",
        "evaluate_state",
        "observe_step",
    ],
    "stepping": ["time_block", "count_settling_calls"],
    "importing": ["preload", "fork", "start"],
}


def time_run(options, results_directory, monkeypatch):
    """Run in this process, and print the share of each phase. Return the seconds and the results."""
    seconds_by_request = collections.Counter()
    reply_times = [0]
    table_times = []
    exchange_messages = Worker._exchange_messages

    def time_request(worker, request, *arguments):
        request_time = time.monotonic()
        try:
            return exchange_messages(worker, request, *arguments)
        finally:  # imports may run in parallel, and their overlap counts once
            seconds_by_request[request.name] += time.monotonic() - max(request_time, reply_times[-1])
            reply_times.append(time.monotonic())

    def record_table(*_):
        table_times.append(time.monotonic())
        host_mb = psutil.Process().memory_info().rss >> 20
        print(f"\nthe host after benchmark {len(table_times)}: {host_mb} MB", end="")

    monkeypatch.setattr(Worker, "_exchange_messages", time_request)
    monkeypatch.setattr(local, "print_benchmark", record_table)
    start_time = time.monotonic()
    with create_silent_progress() as progress:
        directory = local.run_plan(create_plan(options), results_directory, progress)
    total_s = time.monotonic() - start_time

    shares = {
        phase: sum(seconds_by_request[name] for name in names) / total_s
        for phase, names in REQUESTS_BY_PHASE.items()
    }
    shares["the rest"] = 1 - sum(shares.values())
    print(f"\n{directory}: {total_s:.0f} s, the first table after {table_times[0] - start_time:.0f} s")
    print(", ".join(f"{phase} {share:.0%}" for phase, share in shares.items()))
    print({name: round(seconds, 1) for name, seconds in seconds_by_request.most_common()})
    results = load_run(directory)
    assert {cell.status for result in results for cell in result.cells} <= {"verified", "unavailable"}
    return total_s, results


def measure_winner_margin(result):
    """Print and return the relative half-width of the winner's speedup over the best stock backend."""
    cells = [cell for cell in result.cells if cell.is_verified]
    winner = cells[0]
    stock = next(cell for cell in cells if BACKENDS[cell.backend].stock)
    pair = result.pairs.get((winner.backend, stock.backend))
    speedup, margin = (
        (1, 0) if winner is stock else (pair.speedup, math.sqrt(pair.speedup_high / pair.speedup_low) - 1)
    )
    print(
        f"{result.key.workload}: {winner.backend} is {speedup:.2f}× ±{margin:.1%} {stock.backend},",
        f"after {winner.processes} processes; {sum(cell.stopped_early for cell in cells)} stopped early",
    )
    return margin


def test_one_backend_finishes_within_20_seconds(environments_built, tmp_path, monkeypatch):
    total_s, _ = time_run(
        PlanOptions(["xor"], backends=["iree-torch"], devices=["cpu"]), tmp_path, monkeypatch
    )
    assert total_s <= 20


def test_72_cells_take_half_of_old_time(environments_built, tmp_path, monkeypatch):
    # Not exact names, with which no loser would be stopped early.
    patterns = ["torch", "xla", "jax", "megengine", "iree-torch*", "iree-stablehlo*"]
    options = PlanOptions(all_workloads=True, backends=patterns, devices=["cpu"])
    total_s, results = time_run(options, tmp_path / "new", monkeypatch)
    margins = [measure_winner_margin(result) for result in results]
    assert sum(cell.is_verified for result in results for cell in result.cells) == 72
    if old_bench := os.environ.get("OLD_BENCH"):
        start_time = time.monotonic()
        command = [old_bench, "run", "--all", "--device=cpu", f"--results={tmp_path / 'old'}"]
        subprocess.run(command, check=True, capture_output=True)
        old_s = time.monotonic() - start_time
        print(f"{old_bench}: {old_s:.0f} s, for a ratio of {total_s / old_s:.2f}")
        assert total_s <= old_s / 2
    assert max(margins) <= LEADER_MARGIN


def test_quick_run_recommends_within_two_minutes(environments_built, tmp_path):
    start_time = time.monotonic()
    command = [BENCH, "run", EXAMPLES / "gpt.py", "--quick", "--device=cpu", f"--results={tmp_path}"]
    output = subprocess.check_output(command, text=True)
    total_s = time.monotonic() - start_time
    print(f"\n{output}--quick: {total_s:.0f} s")
    (result,) = load_run(*list_runs(tmp_path))
    assert {cell.status for cell in result.cells} == {"verified"}
    assert isinstance(recommend_backend(result, DEFAULT_STEPS, Start.COLD), Recommendation)
    assert "--quick left out the learning test" in output
    assert "torch-export" in result.omitted_backends
    assert total_s <= 120


@pytest.mark.parametrize(
    "command", [["--help"], ["list"], ["show", REFERENCE_RUN]], ids=lambda command: command[0]
)
def test_command_finishes_within_one_second(command):
    durations_s = []
    for _ in range(7):
        start_time = time.monotonic()
        subprocess.run([BENCH, *command], check=True, capture_output=True)
        durations_s.append(time.monotonic() - start_time)
    print(f"\nbench {command[0]}: {statistics.median(durations_s):.2f} s")
    assert statistics.median(durations_s) <= 1
