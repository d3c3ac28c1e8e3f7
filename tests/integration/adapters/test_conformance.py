"""What every backend in the registry must do, on its real framework."""

import pandas as pd
import pytest

from bench.registry import BACKENDS
from bench.verification import learning
from support.backends import DEFAULT_BACKENDS, INFERENCE_BACKENDS, PROGRAM_SUFFIXES, assert_conformance
from support.paths import find_workload

WITHOUT_WORKAROUNDS = ["torch-eager", "torch-compile", "torch-wholestep", "torch-aot", "jax-jit"]
WITHOUT_WORKAROUNDS += PROGRAM_SUFFIXES.keys() - {"megengine-dump"}


@pytest.mark.parametrize("name", DEFAULT_BACKENDS)
def test_backend_trains_xor_or_is_unavailable(xor_run, name):
    backend = BACKENDS[name]
    cell = xor_run.cells.set_index("backend").loc[backend.name]
    if reason := backend.unavailable.get("cpu"):
        assert (cell.status, cell.reason) == ("unavailable", reason)
        return
    assert_conformance(cell, backend, xor_run.directory, "step")
    assert cell.processes == 2
    assert 0 < cell.speedup_low <= cell.speedup <= cell.speedup_high
    assert cell.warm_start_s > 0
    assert cell.accuracy > 0.9
    curve = pd.read_parquet(xor_run.directory / "curves.parquet").query("backend == @backend.name")
    assert list(curve.step) == list(range(1, learning.LEARNING_STEPS + 1))
    assert curve.loss[-20:].mean() < curve.loss[:20].mean() / 2


def test_backends_infer(run_benchmark):
    """tests/benchmarks/test_mode_matrix.py also has those that need a C++ compiler, which is slow."""
    names = [name for name in INFERENCE_BACKENDS if not BACKENDS[name].needs_cxx]
    cells = run_benchmark(find_workload("dropout"), backends=names, mode="infer")
    assert cells.status.to_dict() == dict.fromkeys(names, "verified"), cells.reason.to_dict()
    for cell in cells.itertuples():
        assert_conformance(cell, BACKENDS[cell.Index], run_benchmark.directory, "forward")


def test_workarounds_are_recorded_only_where_they_apply(xor_run):
    workarounds = xor_run.cells.set_index("backend").workarounds
    xla = workarounds.filter(like="xla-")
    assert xla.str.contains("biased variance").all()
    assert "XNNPACK" in workarounds["xla-eager"]
    assert "cannot dump" in workarounds["megengine-dump"]
    for name in ("megengine-eager", "megengine-trace", "megengine-symbolic"):
        assert "compute thread" in workarounds[name]
    assert set(workarounds[WITHOUT_WORKAROUNDS]) == {""}


def test_loop_is_timed_in_whole_calls(xor_run):
    steps_per_call = xor_run.cells.set_index("backend").steps_per_call
    assert (steps_per_call["xla-loop"], steps_per_call["xla-lazy"]) == (10, 1)
    samples = pd.read_parquet(xor_run.directory / "samples.parquet").query("backend == 'xla-loop'")
    assert set(samples.steps % 10) == {0}
