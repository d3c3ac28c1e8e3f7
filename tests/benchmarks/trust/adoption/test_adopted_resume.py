"""On each framework, `--resume` after `kill -9` gives the weights of an uninterrupted run, bit for bit."""

import numpy as np
import pytest

from support.adoption import resumable_workloads
from support.adoption.directories import adopt_workload, run_train
from support.backends import ONE_PER_FRAMEWORK

CASES = [(backend, "SPLITTING_GENERATOR") for backend in ("jax-jit", "torch-compile")]
CASES += [(backend, "LOADER_WORKERS") for backend in ONE_PER_FRAMEWORK]


@pytest.mark.parametrize(("backend", "name"), CASES)
def test_resume_after_sigkill_equals_an_uninterrupted_run(environments_built, tmp_path, backend, name):
    (tmp_path / "mine.py").write_text(getattr(resumable_workloads, name))
    adopt_workload(tmp_path, "mine.py", backend)
    script = (tmp_path / "out" / "train.py").read_text()
    (tmp_path / "out" / "killed.py").write_text(resumable_workloads.insert_signal(script, 47, "SIGKILL"))

    # With LOADER_WORKERS, the steps with a short batch get separate programs after the checkpoint.
    run_train(tmp_path, backend, "--steps=150", "-o", "expected.npz", "--losses=expected.csv")
    options = ["--losses=losses.csv", "--evaluate-every=7"]
    run_train(
        tmp_path, backend, "--steps=150", "--checkpoint-every=20", *options, script="killed.py", status=-9
    )
    result = run_train(tmp_path, backend, "--resume=weights.checkpoint.safetensors", *options)
    assert "Resuming after step 40." in result.stdout
    assert (tmp_path / "losses.csv").read_text() == (tmp_path / "expected.csv").read_text()
    np.testing.assert_equal(dict(np.load(tmp_path / "weights.npz")), dict(np.load(tmp_path / "expected.npz")))
