"""The transitions of a cell's state."""

from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest

from adapters.errors import CellError, Timeout, Unavailable, Unsupported
from adapters.job_config import JobConfig
from adapters.worker.replies import HeldOutMetrics
from adapters.workspace import Workspace
from bench.registry import BACKENDS
from bench.runner.builder import BuildMetrics
from bench.runner.cell import CellState
from bench.runner.startup_verification import StartupResult
from bench.runner.tuning import select_variant
from bench.timing.rounds import Participant, ParticipantResult, Sample
from bench.verification.learning import LearningResult
from bench.verification.result import VerificationResult
from bench.workers.context import WorkerContext

CONTEXT = WorkerContext(
    JobConfig("cpu", "fp32", "train", threads=1, seed=0),
    Workspace(Path("model.py"), Path("prepared"), Path("output"), Path("toolchain")),
)
CELL = CellState(BACKENDS["torch-eager"], CONTEXT)


def create_startup(**fields):
    defaults = {"process_index": 0, "outcome": Participant(None, None), "metrics": BuildMetrics()}
    return StartupResult(context=CONTEXT, **(defaults | fields))


def create_verification(mismatch_reason=None):
    return VerificationResult(pd.DataFrame({"passed": [mismatch_reason is None]}), mismatch_reason)


def create_samples(*process_times_ms):
    return tuple(
        Sample(process_index, round_index, 1, step_ms, False)
        for process_index, step_ms in enumerate(process_times_ms)
        for round_index in range(5)
    )


def test_transition_leaves_earlier_state_unchanged():
    cell = CELL.with_error(Timeout("no reply"))
    assert (cell.status, cell.reason, cell.is_running, cell.has_result) == (
        "timeout",
        "no reply",
        False,
        True,
    )
    assert (CELL.status, CELL.reason, CELL.is_running, CELL.has_result) == ("verified", "", True, False)


@pytest.mark.parametrize("error", [Unsupported("refused"), Unavailable("refused")])
def test_refusal_after_verification_is_failure(error):
    assert CELL.with_error(error).status == error.status
    cell = CELL.with_startup(create_startup(step_results=(create_verification(),), outcome=error))
    assert (cell.status, cell.reason, len(cell.checks)) == ("failed", "refused", 1)


def test_first_mismatch_is_reason_until_error():
    startup = create_startup(
        process_index=2,
        step_results=(create_verification(), create_verification("first")),
        random_result=create_verification("second"),
        learning_result=LearningResult([1.0], HeldOutMetrics(0.5, 0.7), "third"),
    )
    cell = CELL.with_startup(startup)
    assert (cell.status, cell.reason, cell.is_running) == ("mismatch", "first", True)
    assert list(pd.concat(cell.checks + cell.random_checks).process) == [2, 2, 2]
    assert (cell.curve, cell.accuracy, cell.test_loss) == ((1.0,), 0.5, 0.7)
    assert cell.with_error(CellError("crashed")).status == "failed"


def test_metrics_accumulate_over_processes():
    cold = BuildMetrics(compile_s=2, peak_memory_mb=9, graphs=0, versions={"torch": "2"})
    warm = BuildMetrics(warm_start_times_s=(0.5,), peak_memory_mb=7)
    cell = CELL.with_tuning("", duration_s=3)
    for metrics in (cold, warm, warm):
        cell = cell.with_startup(create_startup(metrics=metrics))
    assert cell.tuned == "default"
    assert cell.metrics == BuildMetrics(
        compile_s=5, peak_memory_mb=9, graphs=0, versions={"torch": "2"}, warm_start_times_s=(0.5, 0.5)
    )


def test_timing_appends_samples_and_retains_largest_recompile_count():
    cell = CELL.with_timing(ParticipantResult(create_samples(1.0), 2, None, None))
    cell = cell.with_timing(ParticipantResult(create_samples(1.0), 1, None, None))
    assert (len(cell.samples), cell.recompiles, cell.has_result) == (10, 2, True)
    assert cell.with_timing(ParticipantResult([], 0, Timeout("no reply"), None)).status == "timeout"


@pytest.mark.parametrize(
    ("backend", "expected_directory"), [("torch-eager", Path("overlay")), ("jax-jit", None)]
)
def test_overlay_is_imported_only_by_backends_that_import_workload(backend, expected_directory):
    overlay = SimpleNamespace(directory=Path("overlay"), versions={"einops": "0.8"})
    cell = CellState(BACKENDS[backend], CONTEXT).with_overlay(overlay)
    assert cell.context.workspace.packages_directory == expected_directory
    assert cell.metrics.versions == {"einops": "0.8"}


@pytest.mark.parametrize(("step_ms", "expected_variant"), [(0.99, ""), (0.97, "variant")])
def test_variant_needs_minimum_speedup(step_ms, expected_variant):
    samples = {"": pd.DataFrame(create_samples(1.0)), "variant": pd.DataFrame(create_samples(step_ms))}
    assert select_variant(samples) == expected_variant
