"""Runs a plan on a Slurm cluster: submits a job for each benchmark, and monitors the jobs."""

import collections
import contextlib
import dataclasses
import functools
import shutil
import time
from pathlib import Path

from adapters.worker.redaction import redact_text
from bench.config import SlurmConfig
from bench.environments.installation import Environment
from bench.errors import UsageError
from bench.launchers import slurm_client
from bench.launchers.local import print_benchmark
from bench.launchers.slurm_client import FINAL_STATES, SlurmError, SubmittedJob
from bench.launchers.slurm_job import ERROR_PREFIX, JobRequest, run_job
from bench.reporting.formatting import format_count
from bench.reporting.progress import TerminalProgress
from bench.reporting.terminal import render_text
from bench.runner.benchmark_runner import BenchmarkRunner
from bench.runner.plan import Plan
from bench.runner.result_rows import create_failed_records, list_missing_cells
from bench.runner.run_context import ActiveRun, open_runners

JOBS_DIRECTORY = ".slurm"  # beside the runs and not in them, since Slurm's files name nodes and paths
MIN_POLL_INTERVAL_S = 1
MAX_POLL_INTERVAL_S = 30
POLL_INTERVAL_FRACTION = 1 / 30  # of the time since submission


@dataclasses.dataclass(frozen=True)
class Task:
    """A benchmark that needs a job. `runner` has only prepared it, on the login node."""

    runner: BenchmarkRunner
    request: JobRequest


def run_on_slurm(plan: Plan, results_directory: Path, progress: TerminalProgress) -> tuple[Path, int]:
    """Return the run's directory, and the number of jobs that failed."""
    assert plan.slurm
    if "%" in str(results_directory.absolute()):
        raise UsageError(
            f"Slurm reads the % in {results_directory.absolute()} as a pattern. Pass another --results."
        )
    with ActiveRun(results_directory, progress) as run:
        # Bad input is found before any job queues, and an offline node finds all packages installed.
        with open_runners(plan, run.directory, progress) as runners:
            for runner in runners:
                runner.prepare_ahead()
                runner.provide_dependencies()
            reused_records = run.select_directory(plan, runners)
            tasks = [
                Task(runner, _create_request(runner, run.directory))
                for runner, reused in zip(runners, reused_records, strict=True)
                if not reused.cells
            ]
        monitor = JobMonitor(plan.slurm, run.directory, progress)
        monitor.run_tasks(tasks)
    return run.directory, monitor.failure_count


def _get_log_directory(run_directory: Path) -> Path:
    return run_directory.parent / JOBS_DIRECTORY / run_directory.name


def _create_request(runner: BenchmarkRunner, run_directory: Path) -> JobRequest:
    # A CPU job takes the environments that the login node took, since those have the workload's overlays.
    wheels = runner.plan.wheels.with_cuda(
        interpreter.spec.framework.name
        for interpreter in runner.builder.interpreters.values()
        if isinstance(interpreter, Environment) and interpreter.spec.has_cuda
    )
    return JobRequest(
        plan=dataclasses.replace(runner.plan, benchmarks=[runner.benchmark], wheels=wheels, resume=False),
        key=runner.key,
        fingerprints={cell.name: runner.compute_fingerprint(cell) for cell in runner.cells},
        sources=runner.sources,
        run_directory=run_directory.absolute(),
        lock_file=_get_log_directory(run_directory).absolute() / "lock",
    )


class JobMonitor:
    """Submits the jobs of one run, prints their results, and records their failures."""

    def __init__(self, config: SlurmConfig, run_directory: Path, progress: TerminalProgress) -> None:
        self.config = config
        self.run_directory = run_directory
        self.log_directory = _get_log_directory(run_directory)
        self.progress = progress
        self.active_jobs: dict[str, tuple[Task, SubmittedJob]] = {}  # by job id
        self.failure_count = 0

    def run_tasks(self, tasks: list[Task]) -> None:
        self._reject_active_jobs()
        self.log_directory.mkdir(parents=True, exist_ok=True)
        self.progress.stop_estimate("Slurm")
        try:
            for task in tasks:
                self._submit_task(task)
            self._wait_for_jobs()
        except KeyboardInterrupt:
            if self.active_jobs:
                slurm_client.cancel_jobs(self.active_jobs)
                self.progress.print_message(f"Cancelled {format_count(len(self.active_jobs), 'job')}.")
            raise
        if not self.failure_count:
            shutil.rmtree(self.log_directory)
            with contextlib.suppress(OSError):  # it holds another run's logs
                self.log_directory.parent.rmdir()

    def _reject_active_jobs(self) -> None:
        """Raise if an earlier command's jobs are active: they outlive a command whose terminal was closed."""
        job_ids = [path.name.partition("_")[0] for path in self.log_directory.glob("*_submission.sh")]
        states = slurm_client.query_job_states(job_ids)
        active_ids = [job_id for job_id, state in states.items() if state not in FINAL_STATES]
        if active_ids:
            raise UsageError(
                f"the run {self.run_directory.name} has active jobs, which will add their results to it. "
                f"Wait for them, or end them with: scancel {' '.join(active_ids)}"
            )

    def _submit_task(self, task: Task) -> None:
        benchmark = task.runner.benchmark
        try:
            job = slurm_client.submit_job(
                self.config,
                functools.partial(run_job, task.request),
                name=benchmark.name,
                device=benchmark.device,
                log_directory=self.log_directory,
            )
        except SlurmError as error:
            self._record_failure(task, "Slurm refused its job", detail=str(error))
        else:
            self.active_jobs[job.id] = task, job
            self.progress.print_message(render_text(f"{task.runner.title}: submitted as job {job.id}"))

    def _wait_for_jobs(self) -> None:
        start_time = time.monotonic()
        last_summary = ""
        while self.active_jobs:
            interval_s = (time.monotonic() - start_time) * POLL_INTERVAL_FRACTION
            time.sleep(min(max(interval_s, MIN_POLL_INTERVAL_S), MAX_POLL_INTERVAL_S))
            summary = self._poll_jobs()
            if summary and summary != last_summary:
                self.progress.start_activity(summary)
                last_summary = summary

    def _poll_jobs(self) -> str:
        """Handle the jobs that have ended, and return a summary of the others."""
        try:
            states = slurm_client.query_job_states(self.active_jobs)
        except SlurmError as error:  # jobs survive a restart of the controller
            return f"no answer ({error})"
        for job_id, state in states.items():
            if state in FINAL_STATES:
                task, job = self.active_jobs.pop(job_id)
                self._finish_task(task, job, state)
        counts = collections.Counter(state.lower() for state in states.values() if state not in FINAL_STATES)
        return ", ".join(f"{count} {state}" for state, count in sorted(counts.items()))

    def _finish_task(self, task: Task, job: SubmittedJob, state: str) -> None:
        has_returned = state == "COMPLETED" or job.result_file.exists()
        if has_returned and not list_missing_cells(task.runner, task.request.read_records()):
            with task.request.lock_run():
                print_benchmark(self.progress, self.run_directory, task.request.key)
            return
        reason = f"its Slurm job ended as {state}"
        if job.log_file.exists():
            cause = _read_failure_cause(job.log_file)
            if cause is not None:
                reason += f": {redact_text(cause, task.runner.context.workspace).rstrip('.')}"
            detail = f"The log is {job.log_file}"
        else:
            detail = (
                f"It left no log: it never started, or the nodes cannot write to {self.run_directory.parent}"
            )
        self._record_failure(task, reason, detail)

    def _record_failure(self, task: Task, reason: str, detail: str) -> None:
        """Store the cells that have no result as `failed`, with `reason`. `detail` is only printed."""
        self.failure_count += 1
        records = task.request.read_records()
        cells = records.cells + create_failed_records(task.runner, records, reason)
        task.request.write_records(dataclasses.replace(records, cells=cells))
        self.progress.print_message(
            render_text(f"{task.runner.title} failed: {reason}. {detail}", "bold red")
        )


def _read_failure_cause(log_file: Path) -> str | None:
    lines = log_file.read_text(errors="replace").splitlines()
    causes = [line.removeprefix(ERROR_PREFIX) for line in lines if line.startswith(ERROR_PREFIX)]
    return causes[-1] if causes else None
