"""Runs the real runner with fake workers, and with fake verification and timing."""

import contextlib
import dataclasses
import sys
import tempfile
from collections.abc import Container
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from adapters.spec import ModelProperties
from adapters.step.options import StepOptions
from adapters.worker import replies, requests, sources
from adapters.workspace import Workspace
from bench.config import Interpreter
from bench.launchers import local
from bench.registry import FRAMEWORKS
from bench.runner import fingerprints, run_context, startup_verification, tuning, worker_groups
from bench.runner.builder import Builder
from bench.runner.plan import PlanOptions, create_plan
from bench.timing.rounds import ParticipantResult, RoundsResult, Sample
from bench.verification.result import VerificationResult
from support.commands import create_silent_progress

PASSED_CHECK = {
    "step": 1,
    "tensor": "weight",
    "kind": "parameter",
    "relative_error": 1e-7,
    "tolerance": 1e-4,
    "passed": True,
    "waived": False,
    "is_resolved": True,
}


class FakeWorker(contextlib.AbstractContextManager):
    """A workload file holds its batch size. A cell's files and its `compile_s` hold the attempt's number."""

    def __init__(self, simulation, framework, context):
        self.simulation = simulation
        self.framework = framework
        self.context = context
        self.is_alive = True
        self.name = context.workspace.output_directory.name

    def start(self, entry):
        return 0.0

    def send(self, request):
        if error := self.simulation.errors.get((self.name, request.name)):
            raise error
        workspace = self.context.workspace
        match request:
            case requests.PrepareWorkload():
                workspace.spec_file.write_text(workspace.workload_file.read_text())
                (workspace.prepared_directory / sources.FILE_NAME).write_text("{}")
                return replies.PreparedWorkload(digest=workspace.workload_file.read_text())
            case requests.Build() | requests.ExportGraph():
                return replies.Duration(0.0)
            case requests.WarmUp():
                unsteady_s = self.simulation.attempt_count
                return replies.WarmUpResult(1, 0.001, 0.0, unsteady_s, self.simulation.graph_count)
            case requests.GetPeakMemory():
                return self.simulation.peak_memory.get(self.name, replies.PeakMemory(1.0, 0.0))
            case requests.CountSettlingCalls():
                return replies.SettlingCalls(0)
            case requests.ObserveStep():
                return replies.GraphBreaks(0)
            case requests.GetReport():
                return replies.WorkerReport({"python": "3.15.0"}, ["a workaround"], ["aten.sort"], ["a_pass"])
            case requests.RedactProgram():
                return replies.SavedProgram([self._write_file("step.bin")])
            case requests.UnloadState():
                return None
            case requests.SaveGraphs():
                self._write_file("graph.txt")
                return None
        raise NotImplementedError(request)

    def close(self):
        self.is_alive = False

    def __exit__(self, *_):
        self.close()

    def _write_file(self, name):
        file = self.context.workspace.output_directory / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(str(self.simulation.attempt_count))
        return file


@dataclasses.dataclass
class Simulation:
    directory: Path
    results_directory: Path
    attempt_count: int = 0
    graph_count: int = 1
    learning_batch_count: int = 0
    interrupted_process: int | None = None
    errors: dict = dataclasses.field(default_factory=dict)  # by directory name and request name
    mismatches: dict = dataclasses.field(default_factory=dict)  # the reason, by directory name
    # By directory name. A list has the times of successive processes, and is repeated.
    step_times_ms: dict = dataclasses.field(default_factory=dict)
    peak_memory: dict = dataclasses.field(default_factory=dict)  # by directory name
    disturbed_processes: Container[int] = ()
    clock_s: float = 0  # the rounds take a second for each participant
    timed_groups: list = dataclasses.field(default_factory=list)
    retry_budgets_s: list = dataclasses.field(default_factory=list)

    def create_plan(self, *names, backends=("torch-export",), budget=0, **options):
        workloads = [str(self.directory / f"{name}.py") for name in names]
        return create_plan(
            PlanOptions(workloads=workloads, backends=backends, devices=["cpu"], budget=budget, **options)
        )

    def run(self, *names, **options):
        plan = self.create_plan(*names, **options)
        return local.run_plan(plan, self.results_directory, create_silent_progress())

    def create_runner(self, plan=None, **options):
        """Return a prepared runner for the first benchmark of `plan`."""
        plan = plan or self.create_plan("first", **options)
        run_directory = self.results_directory / "run"
        with run_context.open_runners(plan, run_directory, create_silent_progress()) as (runner,):
            runner.prepare_ahead()
        return runner

    def verify_steps(self, worker, reference, steps_per_call):
        return VerificationResult(pd.DataFrame([PASSED_CHECK]), self.mismatches.get(worker.name))

    def run_rounds(self, participants, *, process_index, previous_samples, retry_budget_s, **_):
        if process_index == self.interrupted_process:
            raise KeyboardInterrupt
        self.timed_groups.append([participant.worker.name for participant in participants])
        self.retry_budgets_s.append(retry_budget_s)
        self.clock_s += len(participants)
        first_round = sum(sample.process == process_index for sample in previous_samples)
        results = []
        for participant in participants:
            step_times_ms = np.atleast_1d(self.step_times_ms.get(participant.worker.name, 1.0))
            step_ms = float(step_times_ms[process_index % len(step_times_ms)])
            samples = [
                Sample(
                    process_index, first_round + index, 1, step_ms, process_index in self.disturbed_processes
                )
                for index in range(3)
            ]
            results.append(ParticipantResult(samples, 0, None, participant.calibration))
        return RoundsResult(results, retry_s=0.0)


def read_fake_spec(simulation, workspace):
    return SimpleNamespace(
        batch_size=int(workspace.spec_file.read_text()),
        learning_batch_count=simulation.learning_batch_count,
        properties=ModelProperties(),
        has_perturbed_state=False,
        shapes=None,
        options=StepOptions(),
    )


@pytest.fixture
def simulation(tmp_path, monkeypatch):
    """Has the workloads `first` and `second`."""
    simulation = Simulation(tmp_path, tmp_path / "results")
    for name in ("first", "second"):
        (tmp_path / f"{name}.py").write_text("8")
    run_scheduler = worker_groups.GroupScheduler.run

    def count_attempt(scheduler):
        simulation.attempt_count += 1
        run_scheduler(scheduler)

    def create_worker(builder, framework, context, fork_server=None):
        return FakeWorker(simulation, framework, context)

    def create_scratch_directory():
        return contextlib.nullcontext(Path(tempfile.mkdtemp(dir=tmp_path)))

    interpreters = dict.fromkeys(FRAMEWORKS, Interpreter(Path(sys.executable)))
    monkeypatch.setattr(Builder, "create_worker", create_worker)
    monkeypatch.setattr(Builder, "provide_fork_server", lambda *_: None)
    monkeypatch.setattr(Workspace, "read_spec", lambda workspace: read_fake_spec(simulation, workspace))
    monkeypatch.setattr(startup_verification, "verify_steps", simulation.verify_steps)
    monkeypatch.setattr(worker_groups, "run_rounds", simulation.run_rounds)
    monkeypatch.setattr(worker_groups, "time", SimpleNamespace(monotonic=lambda: simulation.clock_s))
    monkeypatch.setattr(tuning, "run_rounds", simulation.run_rounds)
    monkeypatch.setattr(worker_groups.GroupScheduler, "run", count_attempt)
    monkeypatch.setattr(run_context, "resolve_interpreters", lambda *_: interpreters)
    monkeypatch.setattr(run_context, "create_scratch_directory", create_scratch_directory)
    monkeypatch.setattr(run_context, "lock_machine", contextlib.nullcontext)
    monkeypatch.setattr(fingerprints, "list_packages", lambda *_: "")
    monkeypatch.setattr(local, "print_benchmark", lambda *_: None)
    return simulation
