"""Symbolic sizes for the dimensions that vary in the data, and the guards that tracing puts on them."""

import contextlib
import re
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor, nn
from torch._dynamo.source import LocalSource
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.export import Dim, ExportedProgram, ShapesCollection, export
from torch.fx import GraphModule
from torch.fx.experimental.symbolic_shapes import SYMPY_INTERP, DimDynamic, ShapeEnv, StatelessSymbolicContext

from ...backend import Program
from ...errors import CellError, summarize_error
from ...job import Job
from ...shapes.guard import ShapeGuard
from ...shapes.mix import Shape
from ...shapes.programs import NeedsStaticShapes
from ...shapes.table import UnknownShape
from ..functional_graph import Tensors

SIZE_SOURCE = re.compile(r"L\['size_(\d+)_(\d+)'\]")  # as a ShapeEnv prints the sources in `collect_guards`


class SymbolicSizes:
    """`shapes` are those of the arguments from index `offset` on. Every other argument is static."""

    def __init__(self, shapes: Sequence[Shape], offset: int) -> None:
        self.shapes = shapes
        self.offset = offset
        self.dimensions: list[tuple[int, int]] = []  # that vary, each as an argument's index and an axis
        conditions = []
        for index, sizes in enumerate(shapes[0]):
            conditions.append(f"len(shapes[{index}]) == {len(sizes)}")
            for axis, size in enumerate(sizes):
                if all(shape[index][axis] == size for shape in shapes):
                    conditions.append(f"shapes[{index}][{axis}] == {size}")
                else:  # PyTorch assumes that a symbolic size is neither 0 nor 1
                    conditions.append(f"shapes[{index}][{axis}] >= 2")
                    self.dimensions.append((offset + index, axis))
        self.guard = ShapeGuard([])
        self.fake_tensors: Tensors = ()
        self._add_conditions(conditions)

    def create_fake_tensors(self, example: Tensors) -> Tensors:
        """Give each varying dimension a separate symbol, even if another has the same size in `example`."""
        fake_mode = FakeTensorMode(shape_env=ShapeEnv(), allow_non_fake_inputs=True, static_shapes=True)
        fake_tensors = []
        for index, tensor in enumerate(example):
            kinds = [
                DimDynamic.DYNAMIC if (index, axis) in self.dimensions else DimDynamic.STATIC
                for axis in range(tensor.ndim)
            ]
            fake_tensors.append(
                fake_mode.from_tensor(
                    tensor,
                    static_shapes=False,
                    source=LocalSource(f"argument{index}"),
                    symbolic_context=StatelessSymbolicContext(dynamic_sizes=kinds),
                )
            )
        self.fake_tensors = tuple(fake_tensors)
        return self.fake_tensors

    def list_sizes(self, arguments: Sequence[Tensor]) -> list[int]:
        return [arguments[index].shape[axis] for index, axis in self.dimensions]

    def collect_guards(self) -> None:
        """Add the guards so far on `fake_tensors`. Raise `UnknownShape` if one rejects any of `shapes`."""
        sources = [LocalSource(f"size_{index - self.offset}_{axis}") for index, axis in self.dimensions]
        shape_env = self.fake_tensors[0].fake_mode.shape_env
        guards = shape_env.produce_guards(self.list_sizes(self.fake_tensors), sources, ignore_static=False)
        self._add_conditions([SIZE_SOURCE.sub(r"shapes[\1][\2]", guard) for guard in guards])

    def collect_portable_conditions(self) -> list[str]:
        """Return the guards for a runtime without torch. Raise `NameError` if one calls a torch function."""
        self.collect_guards()
        ShapeGuard(self.guard.conditions).validate_shape(self.shapes[0])
        return self.guard.conditions

    def export_graph(self, graph: nn.Module, example: Tensors) -> ExportedProgram:
        """`torch.export` traces with new symbols, on which AOTInductor later adds its guards."""
        dynamic_shapes = ShapesCollection()
        for index, axis in self.dimensions:
            dynamic_shapes[example[index]][axis] = Dim.AUTO
        program = export(graph, example, dynamic_shapes=dynamic_shapes)
        values = {node.name: node.meta["val"] for node in program.graph.find_nodes(op="placeholder")}
        self.fake_tensors = tuple(values[name] for name in program.graph_signature.user_inputs)
        self.collect_guards()
        return program

    def compile_graph(self, graph: GraphModule) -> Program:
        """The sizes become arguments too: Inductor's cache stores only the guards on such arguments."""
        symbols = self.list_sizes(self.fake_tensors)
        placeholder = graph.graph.find_nodes(op="placeholder")[-1]
        for index, symbol in enumerate(symbols):
            with graph.graph.inserting_after(placeholder):
                placeholder = graph.graph.placeholder(f"size{index}")
            placeholder.meta["val"] = symbol
        graph.recompile()
        compiled = torch._inductor.compile(graph, [*self.fake_tensors, *symbols])
        self.collect_guards()
        return lambda *tensors: compiled(*tensors, *self.list_sizes(tensors))

    def _add_conditions(self, conditions: list[str]) -> None:
        self.guard = ShapeGuard([*self.guard.conditions, *conditions], SYMPY_INTERP)
        for shape in dict.fromkeys(self.shapes):
            self.guard.validate_shape(shape)


def select_example_job(job: Job) -> Job:
    """Return the view whose shape a trace takes as its hint, for which a compiler tunes its code.

    That is the median size, unless another shape has fewer equal sizes, which could become a guard.
    """
    shapes = job.spec.shapes
    assert shapes
    median_size = sorted(shapes.step_sizes)[len(shapes.steps) // 2]

    def rank_step(step: int) -> tuple[int, int]:
        batch_shapes = [shapes.batch_shapes[index] for index in shapes.steps[step]]
        distinct_count = sum(len({size for sizes in shape for size in sizes}) for shape in batch_shapes)
        return -distinct_count, abs(shapes.step_sizes[step] - median_size)

    return job.select_shape(shapes.first_steps.index(min(shapes.sampled_steps, key=rank_step)))


@contextlib.contextmanager
def convert_symbolic_errors() -> Iterator[None]:
    """Raise `NeedsStaticShapes` for an error that a trace with static shapes may not have."""
    try:
        yield
    except UnknownShape as error:
        raise NeedsStaticShapes(f"a guard fails on the data: {error}") from error
    except CellError:
        raise
    except Exception as error:
        raise NeedsStaticShapes(f"the symbolic program fails to build ({summarize_error(error)})") from error


@contextlib.contextmanager
def try_symbolic_sizes(job: Job) -> Iterator[SymbolicSizes | None]:
    """Yield the sizes of a whole step, or None if it has one shape. Build the program inside the block."""
    if not (job.has_variable_shapes and job.spec.shapes):
        yield None
        return
    with convert_symbolic_errors():
        yield SymbolicSizes(job.spec.shapes.step_shapes, offset=len(job.spec.carried_names))
