"""A program for each shape, and its warm-up, with a NumPy backend and a simulated clock."""

from types import SimpleNamespace

import numpy as np
import pytest

from adapters.arrays import save_array_list, save_state
from adapters.backend import PureBackend, ShapeSupport
from adapters.errors import Unsupported
from adapters.job import Job
from adapters.job_config import JobConfig
from adapters.shapes.programs import NeedsStaticShapes, create_backend, run_entry, supports_dynamic_shapes
from adapters.shapes.table import UnknownShape
from adapters.spec import ModelProperties
from adapters.step.options import StepOptions
from adapters.worker import trainer
from adapters.workspace import Workspace
from support.factories.shapes import create_batch, create_shape_mix

CLOCK = SimpleNamespace(seconds=0.0)
COMPILE_SECONDS = 500
TOO_MANY_LENGTHS = range(1, 18)


class LengthSum(PureBackend):
    """Adds to its state the length that it was built for. A step takes that many seconds."""

    def __init__(self, job):
        super().__init__(job)
        self.length = job.load_example_arguments()[-1].shape[1]
        self.graph_count = 0

    def program(self, total, frozen, batch):
        CLOCK.seconds += self.length + (0 if self.graph_count else COMPILE_SECONDS)
        self.graph_count = 1
        return total + self.length, total

    def compilations(self):
        return self.graph_count

    put = fetch = staticmethod(np.array)
    wait = profile = staticmethod(lambda *_: None)


class DynamicLengthSum(LengthSum):
    shape_support = ShapeSupport.DYNAMIC


def save_program(job):
    job.program_file(".bin").write_text(str(job.load_batch(0)[0].shape[1]))


@supports_dynamic_shapes
def save_static_fallback(job):
    save_program(job)
    if job.has_variable_shapes:
        raise NeedsStaticShapes("a guard on the length")


@pytest.fixture
def create_job(tmp_path, monkeypatch):
    def create(lengths):
        spec = SimpleNamespace(
            shapes=create_shape_mix(lengths),
            options=StepOptions(),
            properties=ModelProperties(),
            probes=[],
            changing_names=["total"],
            fixed_names=["frozen"],
            carried_names=["total", "frozen"],
        )
        monkeypatch.setattr(Workspace, "read_spec", lambda _: spec)
        workspace = Workspace(tmp_path / "model.py", tmp_path, tmp_path, tmp_path)
        save_state(workspace.initial_state_file, [("total", np.zeros(())), ("frozen", np.ones(3))])
        for index, length in enumerate(lengths):
            save_array_list(workspace.get_batch_file(index), create_batch(length))
        return Job(JobConfig("cpu", "fp32", "train", threads=1, seed=0), workspace)

    monkeypatch.setattr(trainer, "perf_counter", lambda: CLOCK.seconds)
    return create


def test_programs_share_one_state(create_job):
    job = create_job([4, 6, 4, 9])
    backend = create_backend(LengthSum, job)
    backend.load(job.initial_state)
    frozen = backend.state()["frozen"]
    for length in (9, 4, 6, 4):
        backend.step(backend.put_inputs(create_batch(length)))
    assert backend.state()["total"] == 23
    assert backend.state()["frozen"] is frozen
    assert "3 in 4 steps, run with a program for each shape" in job.workarounds.pop()
    with pytest.raises(UnknownShape, match=r"\(2, 5\)"):
        backend.put_inputs(create_batch(5))


def test_warm_up_counts_every_compilation_and_no_long_batch(create_job):
    lengths = [1, 1, 1, 10] * 50 + [11]  # the last shape is too rare to be timed
    backend_trainer = trainer.Trainer(create_backend(LengthSum, create_job(lengths)))
    warm_up = backend_trainer.warm_up()
    assert (warm_up.graph_count, warm_up.unsteady_seconds) == (3, 3 * COMPILE_SECONDS + 1 + 10 + 11)
    assert (warm_up.cycle_call_count, warm_up.call_seconds) == (4, 13 / 4)
    assert backend_trainer.count_settling_calls(warm_up.call_seconds).call_count == 0
    assert [backend_trainer.time_block(offset, 8).seconds for offset in range(1, 5)] == [26] * 4


def test_limit_applies_only_without_dynamic_shapes(create_job):
    job = create_job(TOO_MANY_LENGTHS)
    with pytest.raises(Unsupported, match="17 shapes"):
        run_entry(save_program, job)
    assert job.list_program_files() == []
    with pytest.raises(Unsupported, match="17 shapes"):
        create_backend(LengthSum, job)
    with pytest.raises(Unsupported, match=r"a guard on the length.*17 shapes"):
        run_entry(save_static_fallback, job)
    assert isinstance(create_backend(DynamicLengthSum, job), DynamicLengthSum)


def test_dynamic_backend_falls_back_on_file_for_each_shape(create_job):
    job = create_job([4, 6, 4])
    run_entry(save_static_fallback, job)
    programs = {file.name: file.read_text() for file in job.list_program_files()}
    assert programs == {"step-shape0.bin": "4", "step-shape1.bin": "6"}
    assert job.workarounds == {"Dynamic shapes: a guard on the length"}
    backend = create_backend(DynamicLengthSum, job)
    assert [each.length for each in backend.backends.values()] == [4, 6]
