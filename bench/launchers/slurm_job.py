"""The body of a Slurm job: runs one benchmark on its node, and writes to the run that all jobs share."""

import dataclasses
import signal
import sys
import traceback
from contextlib import AbstractContextManager
from pathlib import Path

from adapters.worker.sources import Sources
from bench.errors import UsageError
from bench.reporting.progress import TerminalProgress
from bench.reporting.terminal import create_console
from bench.runner.attempt import Attempt
from bench.runner.plan import Plan, select_devices, validate_threads
from bench.runner.run_context import open_runners
from bench.storage import parquet
from bench.storage.keys import BenchmarkKey
from bench.storage.records import BenchmarkRecords
from bench.system import hardware, locks, resource_limits

ERROR_PREFIX = "bench: "  # starts the line of a job's log that gives the cause of its failure


@dataclasses.dataclass(frozen=True)
class JobRequest:
    plan: Plan  # of one benchmark
    key: BenchmarkKey
    fingerprints: dict[str, str | None]  # by backend, as the login node will compute them for --resume
    sources: Sources  # the workload's imports, as the login node read them
    run_directory: Path
    lock_file: Path

    def write_records(self, records: BenchmarkRecords) -> None:
        cells = [
            dataclasses.replace(cell, fingerprint=self.fingerprints[cell.backend]) for cell in records.cells
        ]
        with self.lock_run():
            parquet.write_benchmark(self.run_directory, self.key, dataclasses.replace(records, cells=cells))

    def read_records(self) -> BenchmarkRecords:
        with self.lock_run():
            return parquet.read_benchmark(self.run_directory, self.key)

    def lock_run(self) -> AbstractContextManager[None]:
        return locks.lock_file(self.lock_file, notify=lambda _: None, activity="saving")


def run_job(request: JobRequest) -> None:
    """Return only if the benchmark ran to its end."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # submitit ignores it, to be killed later
    try:
        with (
            TerminalProgress(create_console()) as progress,
            open_runners(_create_node_plan(request), request.run_directory, progress) as (runner,),
        ):
            # An earlier attempt ran on another node, so none of its records is reused.
            Attempt(runner, BenchmarkRecords(), request.read_records, request.write_records).run()
    except Exception as error:
        traceback.print_exc()
        sys.exit(f"{ERROR_PREFIX}{error}")


def _create_node_plan(request: JobRequest) -> Plan:
    """Validate `request.plan` on this node, and return it as a local plan."""
    plan = request.plan
    assert plan.slurm
    (benchmark,) = plan.benchmarks
    select_devices([benchmark.device])
    if not benchmark.workload.file.is_file():
        raise UsageError(f"the node cannot read the workload file {benchmark.workload.file}.")
    if changed_file := benchmark.workload.find_changed_file(request.sources):
        raise UsageError(f"{changed_file.name} was changed while the job waited.")
    validate_threads(plan.slurm.threads, len(hardware.list_cpus()))
    threads = plan.slurm.threads or resource_limits.get_default_thread_count()
    return dataclasses.replace(plan, threads=threads, slurm=None)
