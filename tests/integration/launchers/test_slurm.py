"""`bench run --slurm`, against a real Slurm."""

import re
import signal
import subprocess

import pandas as pd
import pytest

from bench.environments import installation
from bench.environments.spec import EnvironmentSpec
from bench.errors import UsageError
from bench.launchers.slurm_client import build_slurm_config, submit_job
from bench.registry import PREPARER
from bench.runner.plan import PlanOptions, create_plan
from bench.storage import parquet, runs
from bench.system import hardware, resource_limits
from support.browser import read_page_texts
from support.commands import run_bench
from support.factories.stored_runs import copy_run
from support.paths import SINGLE_PROCESS_BENCH
from support.redaction import find_local_names
from support.slurm_cluster import run_command, start_cluster, wait_until

WORKLOAD_SOURCE = """# /// script
# dependencies = ["six"]
# ///
import six, torch
def model(): return torch.nn.Linear(4, 2)
def data(): return torch.randn(384, 4), torch.randint(2, (384,))
"""
RUN_ARGUMENTS = ["run", "custom.py", "-b", "torch-eager", "--budget=0", "--slurm", "time=10"]


@pytest.fixture(scope="module")
def slurm(environments_built):
    with start_cluster(declares_gpu=True):
        yield


@pytest.fixture
def home(slurm, tmp_path, monkeypatch):
    """A user's directory. Its cache has the environment, and not the workload's dependency."""
    spec = installation.select_serving_spec(EnvironmentSpec(PREPARER))
    environment_path = installation.get_environment_path(spec)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    installation.get_cache_directory().mkdir(parents=True)
    # Under this name it also serves the CUDA jobs, which fail before they start a worker.
    installation.get_environment_path(spec.cuda_spec).symlink_to(environment_path)
    (tmp_path / "custom.py").write_text(WORKLOAD_SOURCE)
    (tmp_path / "bench.py").write_text("raise SystemExit('the user has a file of that name')")
    monkeypatch.chdir(tmp_path)
    return tmp_path


def run_submission(*arguments):
    return run_bench(*RUN_ARGUMENTS, *arguments, is_single_process=True)


def start_submission(count, *arguments):
    """Return the running command, and the ids of its first `count` jobs."""
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
    signal.signal(signal.SIGHUP, signal.SIG_DFL)  # the tests may run under nohup
    command = subprocess.Popen(
        [*SINGLE_PROCESS_BENCH, *RUN_ARGUMENTS, *arguments], stdout=subprocess.PIPE, text=True
    )
    lines = (line for line in command.stdout if "submitted as job" in line)
    return command, [next(lines).split()[-1] for _ in range(count)]


def get_job_state(job):
    return run_command("squeue", "--noheader", "--states=all", "--format=%T", "--jobs", job)


def describe_held_job(settings, threads, log_directory):
    """Submit a job that never starts, and return scontrol's `KEY=VALUE` fields for it."""
    config = build_slurm_config(["hold=true", *settings], threads)
    job = submit_job(config, print, name="held", device="cpu", log_directory=log_directory)
    description = run_command("scontrol", "show", "job", job.id)
    run_command("scancel", job.id)
    return description.split()


def test_resume_resubmits_only_cancelled_and_preempted_jobs(home):
    sizes = ["--device=cpu", "--batch-size=8", "--batch-size=16", "--batch-size=32"]
    command, (completed, preempted, cancelled) = start_submission(3, *sizes)
    assert "OverSubscribe=NO" in run_command("scontrol", "show", "job", completed)
    run_command("scancel", cancelled)
    wait_until(lambda: get_job_state(preempted) == "RUNNING")
    run_command("sbatch", "--partition=urgent", "--exclusive", "--output=/dev/null", "--wrap=true")
    output = command.communicate()[0]
    assert command.returncode == 1
    assert "2 benchmarks incomplete: repeat the command with --resume" in output

    (run,) = runs.list_runs(home / "results")
    cells = parquet.read_cell_frame(run).set_index("batch_size")
    assert cells.status.to_dict() == {8: "verified", 16: "failed", 32: "failed"}
    assert cells.reason[16] == "its Slurm job ended as PREEMPTED"
    assert cells.reason[32] == "its Slurm job ended as CANCELLED"
    assert (cells.cpu[8], cells.threads[8]) == (
        hardware.detect_devices()["cpu"],
        resource_limits.get_default_thread_count(),
    )
    assert pd.isna(cells.cpu[32])
    assert "custom on cpu, batch 32 (unknown hardware)" in run_bench("show").stdout
    assert run_bench("report").returncode == 0
    assert "its Slurm job ended as CANCELLED" in read_page_texts("results", "?batch_size=32")["Correctness"]
    assert not find_local_names(run)

    # The tests beside this one are noise, and a noisy benchmark is run again too.
    pd.read_parquet(run / runs.CELLS_FILE).assign(noisy=False).to_parquet(run / runs.CELLS_FILE)
    # `bench compare` skips a cell with a single process.
    copies = [copy_run(run, home / name, cells=lambda cells: cells.assign(processes=2)) for name in "ab"]
    assert run_bench("compare", *copies).returncode == 0
    resumed_result = run_submission(*sizes, "--resume", "--slurm", "comment=again")
    assert resumed_result.returncode == 0, resumed_result.stdout + resumed_result.stderr
    assert re.findall(r"batch (\d+): submitted", resumed_result.stdout) == ["16", "32"]
    assert list((home / "results").iterdir()) == [run]
    resumed = parquet.read_cell_frame(run).set_index("batch_size")
    assert set(zip(resumed.status, resumed.processes, strict=True)) == {("verified", 1)}
    assert resumed.step_ms[8] == cells.step_ms[8]
    assert set(pd.read_parquet(run / "samples.parquet").batch_size) == {8, 16, 32}


def test_failed_job_reports_cause_and_jobs_outlive_terminal(home, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    plan = create_plan(PlanOptions(workloads=["xor"], slurm=build_slurm_config(["time=1"], threads=None)))
    assert {benchmark.device for benchmark in plan.benchmarks} == {"cpu", "cuda"}
    devices = ["--device=cuda", "--device=cpu"]
    command, (first, second) = start_submission(2, *devices, "--slurm", "hold=true")
    run_command("scontrol", "release", first)
    assert "cannot run on cuda" in next(line for line in command.stdout if " failed: " in line)
    command.send_signal(signal.SIGHUP)
    command.communicate()
    assert f"end them with: scancel {second}" in run_submission(*devices, "--resume").stderr
    run_command("scontrol", "release", second)
    wait_until(lambda: get_job_state(second) == "COMPLETED")
    cells = parquet.read_cell_frame(*runs.list_runs(home / "results")).set_index("device")
    assert cells.status.to_dict() == {"cuda": "failed", "cpu": "verified"}
    assert cells.reason["cuda"].startswith("its Slurm job ended as FAILED: cannot run on cuda")


def test_settings_override_variables_and_sigint_cancels_jobs(home, monkeypatch):
    monkeypatch.setenv("SBATCH_TIMELIMIT", "7")
    command, (job,) = start_submission(1, "--device=cpu", "--slurm", "begin=now+1hour")
    assert "TimeLimit=00:10:00" in run_command("scontrol", "show", "job", job)
    command.send_signal(signal.SIGINT)
    assert "Cancelled 1 job" in command.communicate()[0]
    assert get_job_state(job) == "CANCELLED"


def test_workload_edited_while_queued_is_refused(home):
    command, (job,) = start_submission(1, "--device=cpu", "--slurm", "hold=true")
    (home / "custom.py").write_text(WORKLOAD_SOURCE.replace("4", "5"))
    run_command("scontrol", "release", job)
    assert "custom.py was changed while the job waited" in command.communicate()[0]


def test_bad_input_is_refused_before_any_job_queues(home):
    refused = run_submission("--slurm", "partition=absent")
    assert (refused.returncode, refused.stdout) == (2, "")
    assert "invalid partition specified: absent" in refused.stderr
    too_large = run_submission("--batch-size=8", "--batch-size=1000")
    assert (too_large.returncode, "submitted" in too_large.stdout) == (2, False)


@pytest.mark.parametrize(
    ("settings", "variable", "expected"),
    [
        ([], "SBATCH_REQUEUE", "Requeue=0"),
        (["requeue=false"], None, "Requeue=0"),
        (["requeue=False", "no-requeue=true"], "SBATCH_REQUEUE", "Requeue=0"),
        (["requeue=true"], "SBATCH_NO_REQUEUE", "Requeue=1"),
        (["no-requeue=false"], "SBATCH_NO_REQUEUE", "Requeue=1"),
        (["exclusive=false"], "SBATCH_EXCLUSIVE", "OverSubscribe=OK"),
        (["contiguous=true"], None, "Contiguous=1"),
        (["kill-on-invalid-dep=true"], None, "KillOInInvalidDependent=Yes"),
        (["kill-on-invalid-dep=false"], None, "KillOInInvalidDependent=No"),
        (["comment=false"], None, "Comment=false"),
    ],
)
def test_boolean_setting_reaches_job(slurm, tmp_path, monkeypatch, settings, variable, expected):
    if variable:
        monkeypatch.setenv(variable, "exclusive" if variable == "SBATCH_EXCLUSIVE" else "1")
    assert expected in describe_held_job(settings, threads=None, log_directory=tmp_path)


def test_unknown_boolean_setting_is_refused(slurm):
    with pytest.raises(UsageError, match="unrecognized option"):
        build_slurm_config(["exclusiv_e=false"], threads=None)


def test_threads_on_shared_node_request_physical_cores(slurm, tmp_path):
    fields = describe_held_job(["exclusive=false"], threads=2, log_directory=tmp_path)
    assert {"CPUs/Task=2", "ReqB:S:C:T=0:0:*:1"} <= set(fields)
