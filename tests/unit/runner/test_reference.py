"""Where the reference runs, and when it is ended."""

from types import SimpleNamespace

import pytest

from adapters.errors import CellError, Mismatch
from adapters.workspace import Workspace
from bench.runner import reference as reference_module
from bench.runner.reference import MIN_GPU_FLOPS, Reference

LIVE_BACKEND = SimpleNamespace(is_alive=True)


@pytest.fixture
def prepare_reference(simulation, monkeypatch):
    runner = simulation.create_runner()

    def prepare(target_device, flops=MIN_GPU_FLOPS):
        monkeypatch.setattr(Workspace, "read_spec", lambda _: SimpleNamespace(flops=flops))
        reference = Reference(runner.builder, runner.context.replace_config(target_device=target_device))
        reference.prepare(packages_directory=None, batch_size=None, exports_graph=False)
        return reference

    return prepare


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [(("cuda",), "cuda"), (("cuda", 1), "cpu"), (("tpu",), "cpu")],
)
def test_reference_runs_on_gpu_for_large_steps(prepare_reference, arguments, expected):
    assert prepare_reference(*arguments).worker.context.config.device == expected


def test_stage_that_fails_on_gpu_is_repeated_on_cpu(prepare_reference):
    reference = prepare_reference("cuda")

    def run_on_cpu_only():
        if reference.worker.context.config.device == "cuda":
            raise CellError("CUDA out of memory")
        return "result"

    assert reference.run_stage(run_on_cpu_only, LIVE_BACKEND) == "result"
    assert reference.worker.context.config.device == "cuda"


def test_mismatch_on_gpu_is_final(prepare_reference):
    errors = [Mismatch("first"), Mismatch("second")]

    def raise_next_error():
        raise errors.pop(0)

    with pytest.raises(Mismatch, match="first"):
        prepare_reference("cuda").run_stage(raise_next_error, LIVE_BACKEND)


@pytest.mark.parametrize(("extra_bytes", "is_alive"), [(0, True), (1, False)])
def test_large_reference_is_ended_after_each_stage(prepare_reference, extra_bytes, is_alive):
    reference = prepare_reference("cpu")
    reference.memory_bytes = reference_module.MAX_IDLE_BYTES + extra_bytes
    assert reference.run_stage(lambda: reference.worker, LIVE_BACKEND).is_alive == is_alive
