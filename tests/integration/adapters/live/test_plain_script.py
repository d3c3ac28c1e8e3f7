"""The README's diff turns a plain script into one that trains alike on a backend of each framework."""

import re
import textwrap

import pytest

from support.adoption.live import LIVE_SCRIPTS, run_script, write_package
from support.backends import ONE_PER_FRAMEWORK
from support.paths import REPOSITORY

PLAIN_SCRIPT = LIVE_SCRIPTS / "plain_training.py"
LOSSES_PER_EPOCH = 8  # six full batches, a short one and the evaluation
# Runs a script for six epochs from the start, and then from each checkpoint, with one import of torch.
RUN_AND_RESUME = """import json, runpy, sys
_, script, *checkpoints = sys.argv
losses = []
for resume_arguments in [[], *([checkpoint] for checkpoint in checkpoints)]:
    sys.argv = [script, "6", "last.pt", *resume_arguments]
    losses.append(runpy.run_path(script)["losses"])
print(json.dumps(losses))
"""

pytestmark = pytest.mark.xdist_group("plain_script")


def read_readme_diff(prefix):
    (diff,) = re.findall(r"```diff\n(.*?)```", (REPOSITORY / "README.md").read_text(), re.DOTALL)
    return [line[1:].strip() for line in diff.splitlines() if line.startswith(prefix)]


def apply_readme_diff(source):
    *setup_lines, call_line = read_readme_diff("+")
    body = textwrap.indent("\n".join(read_readme_diff("-")), " " * 8)
    assert source.count(body) == 1
    source = source.replace(body, " " * 8 + call_line)
    return source.replace("\nfor epoch", "\n".join(["", *setup_lines, "for epoch"]))


@pytest.fixture(scope="module")
def changed_runs(environments_built, tmp_path_factory):
    """By backend, the losses, the stderr and the checkpoint of four epochs of the changed script."""
    # Only the first step and the short batches may run in eager PyTorch.
    count_assertion = "assert step.compiled_step_count >= 4 * 6 - 1\n"
    runs = {}
    for backend in ONE_PER_FRAMEWORK:
        directory = tmp_path_factory.mktemp(backend)
        write_package(directory / "adopted", backend)
        (directory / "train.py").write_text(apply_readme_diff(PLAIN_SCRIPT.read_text()) + count_assertion)
        checkpoint = directory / "checkpoint.pt"
        runs[backend] = (*run_script(backend, directory / "train.py", 4, checkpoint), checkpoint)
    return runs


@pytest.fixture(scope="module")
def plain_runs(changed_runs, tmp_path_factory):
    """The plain script's losses from the start, and by backend those after that backend's checkpoint."""
    directory = tmp_path_factory.mktemp("plain")
    (directory / "resume.py").write_text(RUN_AND_RESUME)
    checkpoints = [checkpoint for _, _, checkpoint in changed_runs.values()]
    (losses, *resumed), _ = run_script("torch-eager", "resume.py", PLAIN_SCRIPT, *checkpoints, cwd=directory)
    return losses, dict(zip(changed_runs, resumed, strict=True))


def test_readme_changes_at_most_five_lines():
    assert 0 < len(read_readme_diff("+")) <= len(read_readme_diff("-")) <= 5


@pytest.mark.parametrize("backend", ONE_PER_FRAMEWORK)
def test_changed_script_has_same_losses_and_plain_script_resumes(changed_runs, plain_runs, backend):
    losses, stderr, _ = changed_runs[backend]
    plain_losses, resumed_losses = plain_runs
    assert losses == pytest.approx(plain_losses[: 4 * LOSSES_PER_EPOCH], rel=1e-4)
    assert "Warning" not in stderr
    assert resumed_losses[backend] == pytest.approx(plain_losses[4 * LOSSES_PER_EPOCH :], rel=1e-4)
