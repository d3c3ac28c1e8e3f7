"""`megengine-trace` and `megengine-symbolic`: the eager step under `jit.trace`, as a static graph."""

import json
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from megengine import Tensor
from megengine.jit import trace

from ..backend import Steps
from ..job import Job
from ..profiles import attribute_time, write_operator_times
from ..shapes.mix import Shape, get_shape
from .eager import Imperative
from .profiler import read_graph_spans


def format_operators(traced: trace) -> str:
    return "".join(
        f"{list(op.outputs)} = {op.op or 'identity'} {list(op.inputs)}\n" for op in traced._trace.ops
    )


class Traced(Imperative):
    symbolic = False  # its first call runs each operator as it records it

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.has_variable_shapes = job.has_variable_shapes
        self.traces: dict[Shape, trace] = defaultdict(lambda: self.create_trace(profiling=False))
        job.graphs["operators.txt"] = lambda: "\n".join(map(format_operators, self.traces.values()))

    def create_trace(self, profiling: bool) -> trace:
        run_step = super().run_operators
        return trace(lambda *batch: run_step(batch), self.symbolic, symbolic_shape=False, profiling=profiling)

    def run_operators(self, batch: Sequence[Tensor]) -> Sequence[Tensor]:
        return self.traces[get_shape(batch) if self.has_variable_shapes else ()](*batch)

    def compilations(self) -> int:
        return sum(traced._trace.compiled() for traced in self.traces.values())

    def profile(self, steps: Steps, directory: Path) -> None:
        self.traces = defaultdict(lambda: self.create_trace(profiling=True))
        steps()
        for index, traced in enumerate(self.traces.values()):
            (directory / f"operators{index or ''}.json").write_text(json.dumps(traced.get_profile()))
        times = [time for file in directory.glob("*.json") for time in attribute_time(read_graph_spans(file))]
        write_operator_times(directory, times)


class Symbolic(Traced):
    symbolic = True  # its first call only builds the graph
