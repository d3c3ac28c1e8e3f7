"""Builds a program for each shape where a backend needs that, and dispatches each step to its program."""

import functools
import tempfile
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

from ..arrays import Array, State
from ..backend import Backend, ShapeSupport, Steps, Tensor
from ..errors import Unsupported
from ..job import Job
from ..step.micro_batches import split_inputs
from .mix import get_shape
from .table import ShapeTable

Built = TypeVar("Built")
Entry = Callable[[Job], Built]


class NeedsStaticShapes(Exception):
    """Dynamic shapes fail for this workload, so a program is built for each shape. The message says why."""


def supports_dynamic_shapes(entry: Entry[None]) -> Entry[None]:
    """Declare that a `lower` or `compile` entry writes one file for all shapes."""
    vars(entry)["shape_support"] = ShapeSupport.DYNAMIC
    return entry


def run_entry(entry: Entry[None], job: Job) -> None:
    """Call a `lower` or `compile` entry, for each shape unless it supports dynamic shapes."""
    _build_programs(entry, job, getattr(entry, "shape_support", ShapeSupport.STATIC))


def create_backend(backend_class: type[Backend], job: Job) -> Backend:
    """Return a backend whose `step` takes what its `put_inputs` returns for any of the workload's shapes."""
    shapes = job.spec.shapes
    if shapes is None:
        return backend_class(job)
    if backend_class.steps_per_call > 1:
        raise Unsupported(
            f"one call stacks {backend_class.steps_per_call} consecutive batches, and the batches differ in "
            "shape. Pad them to one length"
        )
    has_static_files = bool(job.select_shape(0).list_program_files())
    support = ShapeSupport.STATIC if has_static_files else backend_class.shape_support
    backends = _build_programs(backend_class, job, support)
    is_per_shape = backends[0].job.shape_index is not None
    has_programs = is_per_shape or backends[0].shape_support is ShapeSupport.RECOMPILED
    method = "a program for each shape" if has_programs else "dynamic shapes"
    job.workarounds.add(
        f"Shapes: {shapes.count} in {len(shapes.steps)} steps, run with {method}, "
        f"and timed as a cycle of {len(shapes.timed_steps)} steps"
    )
    return ShapeDispatcher(job, backends) if is_per_shape else backends[0]


def _build_programs(entry: Entry[Built], job: Job, support: ShapeSupport) -> list[Built]:
    shapes = job.spec.shapes
    if shapes is None:
        return [entry(job)]
    preamble = ""
    if support is ShapeSupport.DYNAMIC:
        try:
            return [entry(job)]
        except NeedsStaticShapes as error:
            traceback.print_exc()
            job.workarounds.add(f"Dynamic shapes: {error}")
            preamble = f"dynamic shapes fail ({error}), "
            job.graphs.clear()
            for file in job.list_program_files():
                file.unlink()
    shapes.enforce_limit(preamble)
    if support is ShapeSupport.RECOMPILED:
        return [entry(job)]
    return [entry(view) for view in job.list_shape_views()]


class _Arguments(list[Tensor]):
    """The backend is looked up when the inputs are put on the device, since not every tensor has a shape."""

    backend: Backend


class ShapeDispatcher(Backend):
    """A backend for each shape, of which the one that ran the last step holds the state."""

    def __init__(self, job: Job, backends: list[Backend]) -> None:
        super().__init__(job)
        shapes = job.spec.shapes
        assert shapes
        self.backends = ShapeTable(zip(dict.fromkeys(shapes.step_shapes), backends, strict=True))
        self.active = backends[0]

    def put_inputs(self, inputs: Sequence[Array]) -> list[Tensor]:
        micro_batches, _ = split_inputs(self.job.spec.options, inputs)
        backend = self.backends[get_shape(array for batch in micro_batches for array in batch)]
        arguments = _Arguments(backend.put_inputs(inputs))
        arguments.backend = backend
        return arguments

    def step(self, batch: Sequence[Tensor]) -> Sequence[Tensor]:
        assert isinstance(batch, _Arguments)
        if batch.backend is not self.active:
            batch.backend.take_state(self.active)
            self.active = batch.backend
        return self.active.step(batch)

    def compilations(self) -> int:
        return sum(backend.compilations() for backend in self.backends.values())

    def observe(self, step: Steps) -> int:
        step()  # activates the backend of its shape
        return self.active.observe(step)

    def profile(self, steps: Steps, directory: Path) -> None:
        """Profile one step of each program, since a profiler may belong to its program."""
        for backend in self.backends.values():
            inputs = self.put_inputs(backend.job.load_inputs(0, self.job.get_hyperparameters(0)))
            with tempfile.TemporaryDirectory(dir=directory) as shape_directory:
                backend.profile(functools.partial(self._run_step, inputs), Path(shape_directory))
                for file in Path(shape_directory).iterdir():
                    file.rename(directory / backend.job.format_file_name(file.name))

    def _run_step(self, inputs: Sequence[Tensor]) -> None:
        self.step(inputs)
        self.wait()

    def put(self, array: Array) -> Tensor:
        return self.active.put(array)

    def fetch(self, tensor: Tensor) -> Array:
        return self.active.fetch(tensor)

    def load(self, state: State) -> None:
        self.active.load(state)

    def unload(self) -> None:
        self.active.unload()

    def state(self) -> dict[str, Tensor]:
        return self.active.state()

    def wait(self) -> None:
        self.active.wait()

    def peak_device_bytes(self) -> int | None:
        return self.active.peak_device_bytes()
