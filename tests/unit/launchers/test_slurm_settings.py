"""How `--slurm` values become sbatch options. No Slurm command runs here."""

import pytest

from bench.config import SlurmConfig
from bench.errors import UsageError
from bench.launchers.slurm_client import add_default_options, build_sbatch_command, parse_settings


@pytest.mark.parametrize(
    ("setting", "expected_options"),
    [
        ("--mem_per_cpu=4G", {"mem-per-cpu": "4G"}),
        ("comment=a=b c", {"comment": "a=b c"}),
        ("comment=false", {"comment": "false"}),
        ("exclusive=False", {"exclusive": False}),
        ("exclusive=user", {"exclusive": "user"}),
        ("no-requeue=true", {"requeue": False}),
        ("kill-on-invalid-dep=true", {"kill-on-invalid-dep": "yes"}),
    ],
)
def test_setting_is_parsed(setting, expected_options):
    assert parse_settings([setting]) == expected_options


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["partition"], "takes KEY=VALUE"),
        (["comment=a\nb"], "takes KEY=VALUE"),
        (["ntasks_per_node=2"], "ntasks-per-node cannot be set"),
        (["time=1", "time=2"], "given twice"),
        (["requeue=true", "no-requeue=true"], "given twice"),
    ],
)
def test_invalid_setting_is_refused(settings, message):
    with pytest.raises(UsageError, match=message):
        parse_settings(settings)


@pytest.mark.parametrize(
    ("settings", "threads", "expected_arguments"),
    [
        ([], None, "--exclusive --no-requeue --mem=0"),
        ([], 4, "--exclusive --no-requeue --cpus-per-task=4 --mem=0"),
        (["requeue=true", "mem-per-cpu=1G"], None, "--exclusive --requeue --mem-per-cpu=1G"),
        (["exclusive=false"], 2, "--no-requeue --cpus-per-task=2 --threads-per-core=1"),
        (
            ["exclusive=user"],
            2,
            "--exclusive=user --no-requeue --cpus-per-task=2 --threads-per-core=1 --mem=0",
        ),
        (["exclusive=false", "hint=multithread"], 2, "--no-requeue --cpus-per-task=2 --hint=multithread"),
    ],
)
def test_defaults_depend_on_settings(settings, threads, expected_arguments):
    command = build_sbatch_command(add_default_options(parse_settings(settings), threads))
    assert command[command.index("sbatch") + 1 :] == expected_arguments.split()


def test_false_flag_unsets_its_variable():
    assert build_sbatch_command({"no-requeue": False}) == ["env", "--unset=SBATCH_NO_REQUEUE", "sbatch"]


def test_hardware_selection_ignores_scheduling_options():
    config = SlurmConfig({"partition": "a", "gpus-per-node": "1", "time": "10"}, threads=2, gpu_options={})
    assert config.hardware_selection == (2, {"partition": "a", "gpus-per-node": "1"})
