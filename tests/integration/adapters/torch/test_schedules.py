"""When a table replaces a scheduler, what is verified of it, and what blocks a hand-written optimizer."""

import json
import os
import subprocess

import numpy as np
import pytest

from support.backends import get_environment_pythons
from support.paths import REPOSITORY, SCRIPTS
from support.scheduled_models import (
    HAND_WRITTEN_OPTIMIZERS,
    NOT_TABULATED,
    OTHERS,
    REFUSED,
    SCHEDULE_LENGTHS,
    TABULATED,
)

pytestmark = pytest.mark.xdist_group("schedules")


@pytest.fixture(scope="module")
def results(environments_built, tmp_path_factory):
    """By workload name, what tests/scripts/prepare_schedules.py found."""
    directory = tmp_path_factory.mktemp("schedules")
    workloads = TABULATED | NOT_TABULATED | HAND_WRITTEN_OPTIMIZERS | REFUSED | OTHERS
    files = [workload.write(directory, name) for name, workload in workloads.items()]
    output_file = directory / "results.json"
    command = [get_environment_pythons()["torch"], SCRIPTS / "prepare_schedules.py", output_file, *files]
    subprocess.run(command, env=os.environ | {"PYTHONPATH": str(REPOSITORY)}, check=True)
    return json.loads(output_file.read_text())


def get_spec(results, name):
    assert results[name]["error"] is None
    return results[name]["spec"]


@pytest.mark.parametrize("name", TABULATED)
def test_table_equals_plain_loop(results, name):
    spec = get_spec(results, name)
    assert not any(spec["blockers"].values())
    assert results[name]["rows"] == results[name]["expected_rows"]
    if name in SCHEDULE_LENGTHS:
        assert results[name]["row_count"] == SCHEDULE_LENGTHS[name]
    assert not results[name]["log"]


def test_table_reaches_step_100_000(results):
    scheduled = get_spec(results, "full_horizon")["options"]["scheduled"]
    assert [each["key"] for each in scheduled] == ["lr", "weight_decay"]
    assert results["full_horizon"]["row_count"] == 100_000


@pytest.mark.parametrize("name", TABULATED)
def test_probes_vary_every_value_at_substantial_rates(results, name):
    spec = get_spec(results, name)
    probes = np.array(spec["probes"])
    for each, values in zip(spec["options"]["scheduled"], probes.T, strict=False):
        assert np.ptp(values) >= 0.25 * (each["high"] - each["low"]) > 0
        if each["key"] == "lr":
            assert (values >= 0.05 * each["high"]).sum() >= 3


def test_probes_clip_in_some_steps_and_not_in_others(results):
    probes = np.array(get_spec(results, "one_cycle")["probes"])
    ratios = np.array(results["one_cycle"]["gradient_norms"]) / probes[:, -1]
    has_rate = probes[:, 0] >= 0.05 * probes[:, 0].max()
    assert (ratios[has_rate] > 2).sum() >= 2
    assert (ratios[has_rate] < 0.5).sum() >= 2


@pytest.mark.parametrize("name", NOT_TABULATED)
def test_scheduler_with_dependency_runs_and_blocks_traces(results, name):
    spec = get_spec(results, name)
    (blocker,) = spec["options"]["scheduler_blockers"]
    assert blocker.startswith(f"scheduler() ({name}.py, line ")
    assert NOT_TABULATED[name].blocker in blocker
    assert not spec["options"]["scheduled"]
    assert all(blocker in spec["blockers"][trace] for trace in ("whole_step", "model_passes", "translation"))


@pytest.mark.parametrize(("name", "workload"), HAND_WRITTEN_OPTIMIZERS.items(), ids=HAND_WRITTEN_OPTIMIZERS)
def test_optimizer_state_outside_slots_blocks_traced_update(results, name, workload):
    blockers = get_spec(results, name)["blockers"]
    assert bool(blockers["whole_step"]) == bool(workload.blocker)
    assert workload.blocker in "; ".join(blockers["whole_step"])
    assert not blockers["model_passes"]


@pytest.mark.parametrize("name", REFUSED)
def test_invalid_or_unrepeatable_update_is_refused(results, name):
    assert REFUSED[name].blocker in results[name]["error"]


def test_scheduler_function_may_return_none(results):
    spec = get_spec(results, "no_scheduler")
    assert not (spec["probes"] or any(spec["blockers"].values()))


def test_hidden_scheduler_has_one_blocker_with_remedy(results):
    assert get_spec(results, "hidden_scheduler")["blockers"]["whole_step"] == [
        "the learning rate scheduler StepLR (hidden_scheduler.py, line 23), which is hidden in the step "
        "(return a scheduler from scheduler(optimizer) instead)"
    ]


def test_gradient_of_only_some_shapes_blocks_traced_update(results):
    assert get_spec(results, "shape_dependent_gradient")["blockers"]["whole_step"] == [
        "the update of scale, which has a gradient for only some shapes of batch"
    ]
