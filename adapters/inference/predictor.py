"""Loads the backend of an adopted directory, and calls it as the user calls their model."""

import sys
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..allocator import configure_allocator
from ..arrays import Array
from ..backend import Backend
from ..bounds import IndexRange, InvalidBatch
from ..instruction_sets import require_instruction_sets
from ..job import Job
from ..operators.graph_validator import GraphValidator
from ..shapes.mix import Shape, get_shape
from ..shapes.programs import create_backend
from ..shapes.table import UnknownShape
from ..standalone.process import configure_process
from ..standalone.settings import WORKLOAD_DIRECTORY, Settings, resolve_entry
from ..worker.trainer import Trainer
from ..workspace import Workspace
from .indices import IndexValidator
from .interface import PREPARED_DIRECTORY, PROGRAM_DIRECTORY, Interface
from .outputs import create_output_builder

WORKLOAD_LOADER_ENTRY = "stepbench_adapters.torch.inference.loading:load_workload_runtime"  # it needs torch
MAX_LISTED_SHAPES = 4


@dataclass(frozen=True)
class Runtime:
    backend: Backend
    validate: Callable[[Sequence[Array]], None] | None  # None if the backend checks its indices
    takes_any_shape: bool = False
    is_compiled: bool = True  # so that a new batch size would cost a compilation


class Predictor:
    """Takes the model's arguments, and returns its outputs: torch tensors for torch tensors, else arrays."""

    def __init__(self, runtime: Runtime, interface: Interface) -> None:
        backend = runtime.backend
        self._runtime = runtime
        self._interface = interface
        self._build_output = create_output_builder(interface.output_tree)
        self._trainer = Trainer(backend)
        self._trainer.reset_state()
        self._lock = threading.Lock()  # a program may have one set of buffers
        self._required_thread = threading.get_ident() if getattr(backend, "is_thread_bound", False) else None
        example = backend.job.load_batch(0)
        shapes = backend.job.spec.shapes
        self._built_shapes = list(dict.fromkeys(shapes.step_shapes)) if shapes else [get_shape(example)]
        self._run_chunks([example])  # a JIT compiles now, and not in the first call

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        inputs, torch_device = self._interface.call.convert_arguments(args, kwargs)
        outputs: list[Any] = self.compute_outputs(inputs)
        if torch_device is not None:
            outputs = [sys.modules["torch"].from_numpy(output).to(torch_device) for output in outputs]
        return self._build_output(outputs)

    def compute_outputs(self, inputs: Sequence[Array]) -> list[Array]:
        """Map the program's inputs to its outputs, for any batch size."""
        if self._required_thread not in (None, threading.get_ident()):
            raise RuntimeError("this backend runs only on the thread that called load_predictor()")
        if self._runtime.is_compiled and not self._runtime.validate:
            self._validate_ids(inputs)
        shape = get_shape(inputs)
        layout = self._interface.layout
        try:
            if layout is None or shape in self._built_shapes:
                return self._run_chunks([inputs])[0]
            row_count = layout.count_rows(shape)
            if row_count and not self._runtime.is_compiled:
                return self._run_chunks([inputs])[0]
            chunk_size = layout.choose_chunk_size(shape, self._built_shapes)
            chunks = self._run_chunks(layout.split_inputs(inputs, chunk_size))
            return layout.merge_outputs(chunks, chunk_size, row_count)
        except UnknownShape as error:
            raise UnknownShape(self._describe_unknown_shape(shape)) from error

    def _validate_ids(self, inputs: Sequence[Array]) -> None:
        """A saved PyTorch program has no validator, and AOTInductor's check aborts in a parallel loop."""
        sizes = self._interface.vocabulary_sizes
        for path, array in zip(self._interface.call.inputs, inputs, strict=True):
            if path in sizes and (violation := IndexRange(sizes[path]).find_violation(array)):
                raise InvalidBatch(f"{violation} in {path}")

    def _run_chunks(self, chunks: Sequence[Sequence[Array]]) -> list[list[Array]]:
        """Return the outputs for each of `chunks`, which have one shape."""
        backend, validate = self._runtime.backend, self._runtime.validate
        # With variable shapes, the backend itself looks up a program or evaluates its guards.
        has_one_shape = not (backend.job.spec.shapes or self._runtime.takes_any_shape)
        if has_one_shape and get_shape(chunks[0]) not in self._built_shapes:
            raise UnknownShape("the program has one shape")
        outputs = []
        with self._lock:
            for call_chunks in self._trainer.split_into_calls(list(map(list, chunks))):
                if validate:
                    for chunk in call_chunks:
                        validate(chunk)
                results = backend.step(self._trainer.put_batches(call_chunks))
                backend.wait()
                arrays = list(map(backend.fetch, results))
                if backend.steps_per_call == 1:
                    outputs.append(self._copy_outputs(arrays))
                else:
                    steps = range(len(call_chunks))
                    outputs += [self._copy_outputs([stack[step] for stack in arrays]) for step in steps]
        return outputs

    def _copy_outputs(self, arrays: list[Array]) -> list[Array]:
        """A backend may return its buffer, int32 for int64, and a scalar with one dimension."""
        types = self._interface.output_types
        if len(arrays) != len(types):
            raise InvalidBatch(f"the model returns {len(arrays)} tensors, and {len(types)} were adopted")
        return [
            np.array(array.reshape(()) if (expected.rank, array.size) == (0, 1) else array, expected.dtype)
            for array, expected in zip(arrays, types, strict=True)
        ]

    def _describe_unknown_shape(self, shape: Shape) -> str:
        def format_shape(shape: Shape) -> str:
            return ", ".join(f"{path}={sizes}" for path, sizes in zip(paths, shape, strict=True))

        paths = self._interface.call.inputs
        built = "; ".join(map(format_shape, sorted(self._built_shapes)[:MAX_LISTED_SHAPES]))
        ellipsis = "; ..." if len(self._built_shapes) > MAX_LISTED_SHAPES else ""
        blocker = self._interface.layout_blocker
        cause = f". The batch size is fixed, since {blocker}" if blocker else ", at any batch size"
        return f"no program takes the shapes {format_shape(shape)}. It was built for {built}{ellipsis}{cause}"


def load_predictor(directory: Path) -> Predictor:
    directory = directory.absolute()
    settings = Settings.read(directory)
    interface = Interface.read(directory)
    require_instruction_sets(interface.instruction_sets)
    cache_directory = configure_process(directory, settings)  # before the framework is imported
    if interface.retains_memory:
        configure_allocator()
    workspace = Workspace(
        workload_file=directory / WORKLOAD_DIRECTORY / settings.workload,
        prepared_directory=directory / PREPARED_DIRECTORY,
        output_directory=directory / PROGRAM_DIRECTORY,
        toolchain_directory=cache_directory,
        cache_directory=cache_directory,
    )
    job = Job(settings.config, workspace)
    backend_class = resolve_entry(settings.run)
    if workspace.workload_file.exists():
        return Predictor(resolve_entry(WORKLOAD_LOADER_ENTRY)(backend_class, job), interface)
    validate: Callable[[Sequence[Array]], None] | None = None  # PyTorch's programs check their indices
    if settings.needs_graph:
        validate = GraphValidator(job).validate
    elif workspace.get_graph_file(job.config).exists():
        max_exact_integer = getattr(backend_class, "max_exact_integer", None)
        validator = GraphValidator(job, has_int64=True, max_exact_integer=max_exact_integer)
        validate = IndexValidator(validator, list(interface.call.inputs)).validate
    return Predictor(Runtime(create_backend(backend_class, job), validate), interface)
