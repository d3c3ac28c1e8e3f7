"""Models with random layers."""

import numpy as np
import pandas as pd
import pytest

from bench.verification import randomness
from support.backends import create_planted_backend
from support.commands import run_bench
from support.paths import find_workload
from support.redaction import find_local_names

DROPOUT = find_workload("dropout")


def test_dropout_is_verified_and_stays_on_in_xla(run_benchmark):
    cells = run_benchmark(DROPOUT, "xla-compile", "xla-loop")
    assert set(cells.status) == {"verified"}, cells.reason.to_dict()
    assert "scales it by 1/p" in cells.workarounds["xla-compile"]
    assert (
        "bitwise_xor"
        in (run_benchmark.directory / cells.folder["xla-loop"] / "graphs" / "captured.py").read_text()
    )
    assert (
        "random layers made deterministic, and timed with them on"
        in run_bench("show", run_benchmark.directory).stdout
    )
    assert {"draws", "parameter"} <= set(pd.read_parquet(run_benchmark.directory / "checks.parquet").kind)


def test_dropout_is_verified_from_a_saved_archive(run_benchmark):
    """Archives are rewritten without local paths, and so is the one with its random layers off."""
    cells = run_benchmark(DROPOUT, "torch-script", "torch-export")
    assert set(cells.status) == {"verified"}, cells.reason.to_dict()
    assert not find_local_names(run_benchmark.directory)


def test_wrong_mask_or_arithmetic_is_mismatch(run_benchmark):
    expected = {
        "DeletedMask": "the loss never varies",
        "HalfTheRate": "is not distributed as in eager PyTorch",
        "NotRescaled": "is not distributed as in eager PyTorch",
        "LargeLearningRate": "step 1: the update of 0.weight is off",
    }
    bugs = [create_planted_backend("torch-eager", f"torch_dropout:{name}") for name in expected]
    expected["OneMaskForEachCall"] = "the spread of the change in the loss"
    cells = run_benchmark(DROPOUT, *bugs, create_planted_backend("xla-loop", "xla_loops:OneMaskForEachCall"))
    for name, reason in expected.items():
        assert cells.status[name] == "mismatch", name
        assert reason in cells.reason[name]


@pytest.mark.parametrize(
    "sample",
    [
        lambda rng, count: 2 + rng.normal(size=count) / 10,
        lambda rng, count: rng.lognormal(sigma=3, size=count),
        lambda rng, count: 2.0 + rng.integers(3, size=count),
        lambda rng, count: 2.0 + (rng.random(count) < 0.02),
    ],
    ids=["normal", "heavy tail", "three values", "rare event"],
)
def test_equal_distributions_give_no_false_positive(sample):
    rng = np.random.default_rng(0)

    def create_samples(count, rounding):
        return pd.DataFrame(
            {
                name: sample(rng, count) * rounding
                for name in (randomness.FIRST_LOSS, randomness.LOSS_CHANGE, "w")
            }
        )

    for count in [randomness.FIRST_PROCESS_TRIALS, randomness.LATER_PROCESS_TRIALS] * 50:
        backend_samples = create_samples(count, 1 + 1e-6)
        eager_samples = create_samples(randomness.EAGER_TRIALS, 1)
        assert randomness.verify_random_samples(backend_samples, eager_samples, "fp32").checks.passed.all()
