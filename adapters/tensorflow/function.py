"""`tensorflow-graph` and `tensorflow-xla`: the whole step under `tf.function`."""

import functools
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from ..allocator import retain_activation_memory
from ..job import Job
from ..shapes.mix import get_shape
from ..shapes.table import ShapeTable
from .device import TensorFlowBackend
from .operators import Operators
from .variables import StatefulStep

Function = Any  # the result of `tf.function`, or one of its concrete functions


def trace_shapes(job: Job, function: Function) -> list[Function]:
    """Return a concrete function for each shape of a step."""
    return [function.get_concrete_function(*_list_input_specs(view)) for view in job.list_shape_views()]


def add_graph_defs(job: Job, programs: Sequence[Function]) -> None:
    for view, program in zip(job.list_shape_views(), programs, strict=True):
        view.graphs["graph.pbtxt"] = functools.partial(_format_graph_def, program)


def _list_input_specs(job: Job) -> list[tf.TensorSpec]:
    return [tf.TensorSpec(array.shape, array.dtype) for array in job.load_example_inputs()]


def _format_graph_def(program: Function) -> str:
    return str(program.graph.as_graph_def())


def _format_stablehlo(job: Job, function: Function) -> str:
    return function.experimental_get_compiler_ir(*_list_input_specs(job))(stage="stablehlo")


class FunctionBackend(TensorFlowBackend):
    """It calls concrete functions, since the dispatch of `tf.function` takes as long as a small step."""

    def trace_programs(self, function: Function) -> None:
        self.programs = trace_shapes(self.job, function)
        shapes = (get_shape(program.structured_input_signature[0]) for program in self.programs)
        self.programs_by_shape = ShapeTable(zip(shapes, self.programs, strict=True))

    def step(self, batch: Sequence[tf.Tensor]) -> Sequence[tf.Tensor]:
        program = self.programs_by_shape[get_shape(batch)] if self.job.spec.shapes else self.programs[0]
        return program(*batch)

    def compilations(self) -> int:
        return len(self.programs)


class Graph(FunctionBackend):
    jit_compile = False

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        stateful_step = StatefulStep(job, Operators(job, uses_xla=self.jit_compile))
        self.variables = stateful_step.variables
        self.function = tf.function(stateful_step.run, autograph=False, jit_compile=self.jit_compile)
        self.trace_programs(self.function)
        add_graph_defs(job, self.programs)


class Xla(Graph):
    jit_compile = True

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        retain_activation_memory(job)
        for view in job.list_shape_views():
            view.graphs["stablehlo.mlir"] = functools.partial(_format_stablehlo, view, self.function)
