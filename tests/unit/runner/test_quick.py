"""`--quick`: which backends it selects, what it says, and how a resumed run completes it."""

import dataclasses

import pytest

from bench.analysis.recommendations import Start, recommend_backend
from bench.analysis.results import load_run
from bench.config import QUICK_BUDGET_S
from bench.registry import BACKENDS
from bench.reporting.formats import format_json, format_markdown
from bench.reporting.recommendations import format_conditions
from bench.runner.plan import PlanOptions, create_plan
from bench.runner.result_rows import QUICK_NOTE
from bench.storage.runs import CELLS_FILE
from bench.system import hardware
from support.factories.records import BENCHMARK, make_cell, write_run

FAVOURED = {"jax-jit", "torch-wholestep"}


@pytest.fixture(autouse=True)
def likely_leaders(monkeypatch):
    monkeypatch.setattr(hardware, "read_cxx_version", lambda: "g++ 14")
    for name, backend in BACKENDS.items():
        devices = ["cpu"] if name in FAVOURED else ["cuda"]
        monkeypatch.setitem(BACKENDS, name, dataclasses.replace(backend, likely_leader=devices))


def plan_quick(**options):
    return create_plan(PlanOptions(["xor"], devices=["cpu"], quick=True, **options))


def select_backends(**options):
    (benchmark,) = plan_quick(**options).benchmarks
    assert benchmark.baseline.name == "torch-eager"
    return {backend.name for backend in benchmark.backends[1:]}


@pytest.mark.parametrize(
    ("patterns", "expected"),
    [
        ([], FAVOURED),
        (["torch-*"], {"torch-wholestep"}),
        (["jax", "iree", "xla-lazy"], {"jax-jit", "xla-lazy"}),
        (["torch-aot*"], {"torch-aot", "torch-aoti"}),
    ],
    ids=["all", "glob", "named", "no-likely-leader"],
)
def test_backend_option_limits_candidates(patterns, expected):
    assert select_backends(backends=patterns) == expected


def test_unavailable_backend_is_neither_selected_nor_omitted(monkeypatch):
    monkeypatch.setattr(hardware, "read_cxx_version", lambda: None)
    (benchmark,) = plan_quick(backends=["torch-aot*", "torch-w*", "jax"]).benchmarks
    assert [backend.name for backend in benchmark.backends] == ["torch-eager", "jax-jit"]
    assert benchmark.omitted_backends == ("torch-aot",)


def test_explicit_budget_overrides_that_of_quick():
    assert (plan_quick().budget, plan_quick().is_thorough) == (QUICK_BUDGET_S, False)
    assert (plan_quick(budget=99).budget, plan_quick(budget=99).is_thorough) == (99, True)


FULL_RUN = {"jax-jit": 2, "torch-wholestep": 1.5, "xla-loop": 3, "torch-aot": 1.1}


@pytest.mark.parametrize(
    ("runs", "fields", "expected"),
    [
        ([FULL_RUN], {"workload_hash": "edited"}, {"xla-loop", "jax-jit"}),
        ([FULL_RUN, {"xla-loop": 1.2, "jax-jit": 2}], {}, FAVOURED),
        ([{"xla-loop": 3, "torch-aot": 0.9}], {}, {"xla-loop", *FAVOURED}),
        ([FULL_RUN], {"noisy": True}, FAVOURED),
        ([FULL_RUN], {"status": "mismatch"}, FAVOURED),
        ([FULL_RUN], {"workload": "xor[HELD_OUT=64]"}, {"xla-loop", "jax-jit"}),
        ([FULL_RUN], {"workload": "mnist"}, FAVOURED),
    ],
    ids=["edited", "newest", "partial", "noisy", "mismatch", "override", "other-file"],
)
def test_earlier_runs_select_leaders(tmp_path, runs, fields, expected):
    benchmark = dataclasses.replace(BENCHMARK, workload=fields.get("workload", "xor"))
    fields = {name: value for name, value in fields.items() if name != "workload"}
    for index, speedups in enumerate(runs):
        cells = [
            make_cell(name, benchmark=benchmark, speedup=speedup, **fields)
            for name, speedup in speedups.items()
        ]
        write_run(tmp_path / f"run-{index}", *cells)
    (tmp_path / "run-damaged").mkdir()
    (tmp_path / "run-damaged" / CELLS_FILE).write_text("no parquet")
    assert select_backends(results_directory=tmp_path) == expected


def test_resume_keeps_backends_of_interrupted_run(tmp_path):
    speedups = {"xla-loop": 3, "torch-aot": 2, "jax-jit": 1.5, "torch-wholestep": 1.2}
    cells = [make_cell(name, speedup=speedup, flags={"quick": True}) for name, speedup in speedups.items()]
    write_run(tmp_path / "run", *cells)
    assert select_backends(results_directory=tmp_path, resume=True) == set(speedups)


def test_omissions_are_shown_until_resume_completes_run(simulation):
    options = {"backends": ["jax", "torch-ao?"], "budget": None}
    (result,) = load_run(simulation.run("first", quick=True, **options))
    assert "of the backends that --quick ran" in format_json([result], 1000)
    for text in (
        format_markdown([result], 1000),
        format_conditions(result, recommend_backend(result, 1000, Start.COLD)),
    ):
        assert "--quick left out 1 backend: torch-aot. To complete the run, repeat the command" in text

    assert simulation.run("first", quick=True, resume=True, **options) == result.run_directory
    assert simulation.attempt_count == 1
    (completed,) = load_run(simulation.run("first", resume=True, **options))
    assert completed.run_directory == result.run_directory
    assert [cell.compile_s for cell in completed.cells] == [2, 2, 2]
    assert "--quick" not in format_markdown([completed], 1000)


def test_learning_test_is_left_out_with_note(simulation):
    """A fake worker raises an error for any request of the learning test."""
    simulation.learning_batch_count = 4
    (result,) = load_run(simulation.run("first", quick=True))
    assert [(cell.status, cell.note) for cell in result.cells] == [("verified", (QUICK_NOTE,))] * 2
