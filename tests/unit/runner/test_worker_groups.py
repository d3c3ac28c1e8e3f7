"""Which cells get a process, and which share it, with simulated step times, costs and memory."""

import collections
import dataclasses

import pytest

from adapters.errors import Mismatch
from adapters.worker.replies import PeakMemory
from bench.analysis.ranking import find_leaders
from bench.analysis.results import load_run
from bench.registry import BACKENDS
from bench.reporting.cell_text import list_cell_notes
from bench.runner import worker_groups
from bench.runner.benchmark_runner import BenchmarkRunner
from bench.storage import parquet
from bench.storage.runs import CELLS_FILE
from bench.system import hardware, resource_limits
from bench.timing.rounds import ParticipantResult, RoundsResult, Sample

# Globs, since a backend that is named exactly is never stopped early.
PATTERNS = ["torch-compil?", "torch-ao?", "torch-expor?", "jax"]
EAGER, STOCK, AOT, EXPORT, JAX = "torch-eager", "torch-compile", "torch-aot", "torch-export", "jax-jit"
STEP_TIMES_MS = {EAGER: 10, STOCK: 8, AOT: 20, EXPORT: 30, JAX: 4}


@pytest.fixture
def run_default(simulation, monkeypatch):
    """Run without `--budget`, and return the stored result. `step_times_ms` overrides STEP_TIMES_MS."""
    monkeypatch.setitem(
        BACKENDS, STOCK, dataclasses.replace(BACKENDS[STOCK], toolchain=None, needs_cxx=False)
    )

    def run(step_times_ms=(), **options):
        simulation.step_times_ms = STEP_TIMES_MS | dict(step_times_ms)
        (result,) = load_run(simulation.run("first", **({"backends": PATTERNS, "budget": None} | options)))
        return result

    return run


def count_processes(result):
    return {cell.backend: cell.processes for cell in result.cells}


def test_clear_loser_is_finished_after_two_processes(run_default, simulation):
    result = run_default()
    assert count_processes(result) == {EAGER: 3, STOCK: 3, JAX: 3, AOT: 2, EXPORT: 2}
    assert {cell.backend for cell in result.cells if cell.stopped_early} == {AOT, EXPORT}
    assert "unfinished" not in {note.kind for cell in result.cells for note in list_cell_notes(cell)}
    simulation.timed_groups.clear()
    assert run_default(resume=True).run_directory == result.run_directory
    assert simulation.timed_groups == []


def test_stopped_cell_replaces_noisy_one_with_more_processes(run_default):
    result = run_default({AOT: [20, 40]})
    assert count_processes(result)[AOT] == 3
    parquet.read_cell_frame(result.run_directory).assign(noisy=True).to_parquet(
        result.run_directory / CELLS_FILE
    )
    cell = run_default(resume=True).cells_by_backend[AOT]
    assert (cell.processes, cell.noisy, cell.stopped_early) == (2, False, True)


@pytest.mark.parametrize("options", [{"budget": 0}, {"backends": [AOT, JAX]}], ids=["budget", "named"])
@pytest.mark.parametrize("resume", [False, True])
def test_explicit_option_prevents_early_stop(run_default, options, resume):
    if resume:
        assert count_processes(run_default())[AOT] == 2
    assert count_processes(run_default(resume=resume, **options))[AOT] == 3


def test_stopped_cell_resumes_when_leader_fails(run_default, simulation, monkeypatch):
    start_worker = BenchmarkRunner.start_worker

    def fail_third_process(runner, backend_name, process_index, stack):
        if process_index == 2:
            simulation.mismatches[JAX] = "step 1: the loss is off"
        return start_worker(runner, backend_name, process_index, stack)

    monkeypatch.setattr(BenchmarkRunner, "start_worker", fail_third_process)
    result = run_default({AOT: [7.0, 7.1]})
    assert simulation.timed_groups[2:] == [[EAGER, STOCK, JAX], [EAGER, AOT, STOCK]]
    assert (result.cells[0].backend, result.cells[0].stopped_early) == (AOT, False)


def test_further_processes_stop_at_five_percent_against_best_stock(run_default, simulation):
    result = run_default({STOCK: [7.7, 8, 8.3]})
    assert simulation.timed_groups[3:] == [[EAGER, JAX, STOCK]] * 3
    pair = result.pairs[JAX, STOCK]
    assert 1.03**2 < pair.speedup_high / pair.speedup_low < 1.05**2


def test_loser_with_outlying_process_does_not_stay_tied(run_default):
    result = run_default({AOT: [7, 12, *[7] * 10]})
    assert count_processes(result)[AOT] > 3
    assert find_leaders(result.cells) == [JAX]


def test_default_budget_is_not_spent_on_unreachable_goal(run_default, simulation):
    run_default({STOCK: [7, 8, 9]})
    assert len(simulation.timed_groups) == 3


def test_default_budget_settles_tie_with_any_interval(run_default, simulation):
    result = run_default({STOCK: [5, 8, 12]})
    assert len(simulation.timed_groups) > 3
    assert find_leaders(result.cells) == [JAX]


def test_explicit_budget_is_spent_on_every_wide_interval(run_default, simulation):
    run_default({EXPORT: [20, 30, 40]}, budget=9)
    assert simulation.timed_groups[3:] == [[EAGER, EXPORT]] * 4


@pytest.mark.parametrize(("budget", "expected_s"), [(None, [15, 0, 0]), (6, [1.5] * 4)])
def test_only_explicit_budget_is_spent_on_busy_machine(run_default, simulation, budget, expected_s):
    simulation.disturbed_processes = range(100)
    assert all(cell.noisy for cell in run_default(budget=budget).cells)
    assert simulation.retry_budgets_s == expected_s


def test_one_disturbed_process_is_replaced(run_default, simulation):
    simulation.disturbed_processes = [2]
    result = run_default({STOCK: [4.3, 4.31]})
    assert simulation.timed_groups[3:] == [[EAGER, JAX, STOCK]]
    assert find_leaders(result.cells) == [JAX]


def test_further_processes_end_when_disturbance_persists(run_default, simulation):
    simulation.disturbed_processes = range(2, 100)
    run_default({STOCK: [4.3, 4.31]})
    assert len(simulation.timed_groups) == 4


@pytest.mark.parametrize("is_on_device", [True, False], ids=["device", "host"])
@pytest.mark.parametrize(
    ("sizes_gb", "expected_groups"),
    [
        ((5, 5, 5), [[EAGER, AOT, EXPORT]] * 3),
        ((22, 22, 22), [[EAGER, AOT], [EAGER, EXPORT]] * 3),
        ((45, 45, 45), [[EAGER], [AOT], [EXPORT]] * 3),
        ((5, 60, 5), [[EAGER, AOT], [EAGER, EXPORT], *[[EAGER, EXPORT], [AOT]] * 2]),
    ],
    ids=["together", "pairs", "alone", "one-alone"],
)
def test_workers_share_80_gb(simulation, monkeypatch, is_on_device, sizes_gb, expected_groups):
    sizes_mb = {name: 1024 * size_gb for name, size_gb in zip((EAGER, AOT, EXPORT), sizes_gb, strict=True)}
    resident_mb = collections.Counter()
    start_worker = BenchmarkRunner.start_worker

    def allocate_memory(runner, backend_name, process_index, stack):
        resident_mb[backend_name] = sizes_mb[backend_name]
        stack.callback(resident_mb.pop, backend_name)
        assert resident_mb.total() < 80 * 1024
        return start_worker(runner, backend_name, process_index, stack)

    monkeypatch.setattr(BenchmarkRunner, "start_worker", allocate_memory)
    if is_on_device:
        monkeypatch.setattr(hardware, "get_device_memory_mb", lambda _: 80 * 1024)
        simulation.peak_memory = {name: PeakMemory(1, size_mb) for name, size_mb in sizes_mb.items()}
    else:
        monkeypatch.setattr(
            resource_limits, "get_free_memory_bytes", lambda: (80 * 1024 - resident_mb.total()) * 2**20
        )
        simulation.peak_memory = {name: PeakMemory(size_mb, 0) for name, size_mb in sizes_mb.items()}
    simulation.step_times_ms = {AOT: 0.5, EXPORT: 2}
    (result,) = load_run(simulation.run("first", backends=[AOT, EXPORT]))
    assert simulation.timed_groups == expected_groups
    assert {cell.backend: cell.speedup for cell in result.cells} == {AOT: 2, EAGER: 1, EXPORT: 0.5}
    assert find_leaders(result.cells) == [AOT]


def test_cell_timed_alone_is_not_tied_by_misaligned_disturbances(simulation, monkeypatch):
    def run_rounds(participants, *, process_index, **_):
        (participant,) = participants
        is_baseline = participant.worker.name == EAGER
        samples = [
            Sample(process_index, index, 1, 2 if is_baseline else 1, disturbed=(index < 5) == is_baseline)
            for index in range(10)
        ]
        return RoundsResult([ParticipantResult(samples, 0, None, participant.calibration)], retry_s=0)

    monkeypatch.setattr(worker_groups, "run_rounds", run_rounds)
    monkeypatch.setattr(hardware, "EXCLUSIVE_DEVICES", {"cpu"})
    (result,) = load_run(simulation.run("first"))
    assert find_leaders(result.cells) == [EXPORT]


def test_first_process_leaves_room_for_reference(simulation, monkeypatch):
    monkeypatch.setattr(resource_limits, "get_free_memory_bytes", lambda: 2**30)
    monkeypatch.setattr(BenchmarkRunner, "reference_memory_bytes", 2**30)
    simulation.run("first")
    assert simulation.timed_groups == [[EAGER], [EXPORT], [EAGER, EXPORT], [EAGER, EXPORT]]


def test_mismatch_without_samples_is_not_started_forever(simulation):
    simulation.errors["torch-export", "warm_up"] = Mismatch("the output has another shape")
    simulation.interrupted_process = 4
    cells = parquet.read_cell_frame(simulation.run("first")).set_index("backend")
    assert cells.status.to_dict() == {"torch-eager": "verified", "torch-export": "mismatch"}
