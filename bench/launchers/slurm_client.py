"""Parses the `--slurm` options, and runs Slurm's commands."""

import importlib.util
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from bench.config import SbatchOptions, SlurmConfig
from bench.errors import UsageError
from bench.reporting import terminal

SETTING = re.compile(r"(?:--)?(?P<key>[a-z][a-z_-]+)=(?P<value>[^\x00-\x1f]+)")
RESERVED_OPTIONS = {"array", "chdir", "clusters", "error", "export", "nodes", "ntasks", "ntasks-per-node"}
RESERVED_OPTIONS |= {"output", "parsable", "quiet", "test-only", "wait", "wrap"}
# The options that sbatch accepts without a value.
FLAGS = {"consolidate-segments", "contiguous", "exclusive", "get-user-env", "hold", "ignore-pbs", "nice"}
FLAGS |= {"no-kill", "no-requeue", "oom-kill-step", "overcommit", "oversubscribe", "propagate", "reboot"}
FLAGS |= {"requeue", "spread-job", "spread-segments", "stepmgr", "use-min-nodes", "verbose"}
CPU_LAYOUT_OPTIONS = {"extra-node-info", "hint", "ntasks-per-core"}  # alternatives to threads-per-core
MEMORY_OPTIONS = {"mem", "mem-per-cpu", "mem-per-gpu"}
BOOLEANS = {"true": True, "false": False}
# sbatch's values for false and for true, in the boolean options that have them.
BOOLEAN_VALUES = {"kill-on-invalid-dep": ("no", "yes"), "wait-all-nodes": ("0", "1")}
GPU_RESOURCE = "gpu:1"
UNKNOWN_STATE = "UNKNOWN"  # Slurm purges a job some minutes after its end
FINAL_STATES = {"COMPLETED", "CANCELLED", "FAILED", "TIMEOUT", "PREEMPTED", "OUT_OF_MEMORY"}
FINAL_STATES |= {"NODE_FAIL", "BOOT_FAIL", "DEADLINE", "REVOKED", UNKNOWN_STATE}


class SlurmError(OSError):
    """A Slurm command failed. The message is its error output."""


@dataclass(frozen=True)
class SubmittedJob:
    id: str
    log_file: Path
    result_file: Path  # submitit writes it when the job's function has returned


def build_slurm_config(settings: Sequence[str], threads: int | None) -> SlurmConfig:
    """Parse the values of `--slurm`, add the defaults, and have Slurm validate the result."""
    options = add_default_options(parse_settings(settings), threads)
    if not importlib.util.find_spec("submitit"):
        raise UsageError("--slurm needs submitit. Install stepbench with its extra: pip install '.[slurm]'.")
    if not all(map(shutil.which, ("sbatch", "squeue", "scancel", "srun"))):
        raise UsageError("--slurm needs Slurm's commands on the PATH. Run bench on the cluster's login node.")
    try:
        _validate_submission(options)
    except SlurmError as error:
        raise UsageError(f"Slurm refuses {shlex.join(_format_options(options))}: {error}") from error
    return SlurmConfig(options, threads, _find_gpu_options(options))


def parse_settings(settings: Sequence[str]) -> SbatchOptions:
    options: dict[str, str | bool] = {}
    for setting in settings:
        match = SETTING.fullmatch(setting)
        if not match:
            raise UsageError(f"--slurm takes KEY=VALUE, such as partition=gpu or time=60, not {setting!r}.")
        key = match["key"].replace("_", "-")
        if key in RESERVED_OPTIONS:
            raise UsageError(
                f"--slurm {key} cannot be set: bench submits and monitors a one-node job for each benchmark."
            )
        key, value = _parse_boolean(key, match["value"])
        if options.setdefault(key, value) != value:
            raise UsageError(f"--slurm {key} is given twice. Make a run for each kind of node.")
    return options


def _parse_boolean(key: str, text: str) -> tuple[str, str | bool]:
    """Convert `true` and `false` only for a boolean option. `no-requeue` becomes `requeue`."""
    is_enabled = BOOLEANS.get(text.lower())
    if is_enabled is None:
        return key, text
    if key == "no-requeue":
        return "requeue", not is_enabled
    if key in BOOLEAN_VALUES:
        return key, BOOLEAN_VALUES[key][is_enabled]
    return key, is_enabled if key in FLAGS else text


def add_default_options(options: SbatchOptions, threads: int | None) -> SbatchOptions:
    # Without --requeue or --no-requeue the cluster's JobRequeue applies, which is on by default.
    defaults: dict[str, str | bool] = {"exclusive": True, "no-requeue": not options.get("requeue")}
    exclusive = options.get("exclusive", True)  # a string such as "user" allows a shared node
    if threads:
        defaults["cpus-per-task"] = str(threads)
        # Slurm counts hardware threads as CPUs, so a job on a shared node would get several of each core.
        if exclusive is not True and CPU_LAYOUT_OPTIONS.isdisjoint(options):
            defaults["threads-per-core"] = "1"
    # An exclusive job does not get the node's memory by default.
    if exclusive and MEMORY_OPTIONS.isdisjoint(options):
        defaults["mem"] = "0"
    return {**defaults, **options}


def _find_gpu_options(options: SbatchOptions) -> SbatchOptions | None:
    """Return what a job must add to `options` to get a GPU, or None if Slurm has no GPU for them."""
    if any(key.startswith("gpus") for key in options) or "gpu" in str(options.get("gres")):
        return {}
    gpu_options = {"gres": f"{options['gres']},{GPU_RESOURCE}" if "gres" in options else GPU_RESOURCE}
    try:
        _validate_submission({**options, **gpu_options})
    except SlurmError:
        return None
    return gpu_options


def submit_job(
    config: SlurmConfig, function: Callable[[], None], *, name: str, device: str, log_directory: Path
) -> SubmittedJob:
    """Submit a job that calls `function`, which must be picklable."""
    import submitit

    options: dict[str, str | bool] = {"job-name": f"stepbench-{name}", **config.options}
    if device == "cuda":
        options.update(config.gpu_options or {})

    class Executor(submitit.SlurmExecutor):
        def _make_submission_command(self, submission_file_path: Path) -> list[str]:
            # In the script, an option would be overridden by a variable such as SBATCH_PARTITION.
            return [*build_sbatch_command(options), str(submission_file_path)]

    # -P prevents a user's `bench.py` from shadowing this package. A checkout needs the current directory.
    python_command = [sys.executable] if terminal.is_run_as_module() else [sys.executable, "-P"]
    # With `exec`, a job that is cancelled lasts until it has cleaned up.
    executor = Executor(log_directory, python=shlex.join(["exec", *python_command]))
    executor.update_parameters(
        time=None,  # the partition's default, and not submitit's five minutes
        wckey=None,
        stderr_to_stdout=True,
        use_srun=False,  # it would pass submitit's time limit signal to the workers, and terminate them
    )
    try:
        job = executor.submit(function)
    except submitit.core.utils.FailedJobError as error:
        raise SlurmError(_extract_message(str(error))) from error
    return SubmittedJob(job.job_id, log_file=job.paths.stdout, result_file=job.paths.result_pickle)


def query_job_states(job_ids: Collection[str]) -> dict[str, str]:
    """Use squeue. submitit's sacct needs an accounting database, and it treats PREEMPTED as running."""
    output = _run_command("squeue", "--me", "--all", "--states=all", "--noheader", "--format=%i %T")
    states = dict(line.split() for line in output.splitlines())
    return {job_id: states.get(job_id, UNKNOWN_STATE) for job_id in job_ids}


def cancel_jobs(job_ids: Collection[str]) -> None:
    _run_command("scancel", "--quiet", *job_ids)


def build_sbatch_command(options: SbatchOptions) -> list[str]:
    """Unset the environment variable of each flag that is False, since sbatch cannot negate a flag."""
    variables = [f"SBATCH_{key.upper().replace('-', '_')}" for key in options if options[key] is False]
    return ["env", *(f"--unset={variable}" for variable in variables), "sbatch", *_format_options(options)]


def _validate_submission(options: SbatchOptions) -> None:
    _run_command(*build_sbatch_command(options), "--test-only", "--nodes=1", "--wrap=true")


def _format_options(options: SbatchOptions) -> list[str]:
    enabled = {key: value for key, value in options.items() if value is not False}
    return [f"--{key}" if value is True else f"--{key}={value}" for key, value in enabled.items()]


def _run_command(*command: str) -> str:
    # The user's filters, such as SQUEUE_PARTITION, would hide the submitted jobs.
    environ = {
        name: value for name, value in os.environ.items() if not name.startswith(("SQUEUE", "SCANCEL"))
    }
    result = subprocess.run(command, capture_output=True, text=True, errors="replace", env=environ)
    if result.returncode:
        raise SlurmError(_extract_message(result.stderr))
    return result.stdout


def _extract_message(stderr: str) -> str:
    lines = (re.sub(r"^s\w+: (error: )?", "", line) for line in stderr.splitlines())
    return "; ".join(line for line in lines if line and not line.startswith("Try "))
