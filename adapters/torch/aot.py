"""`torch-aot`: AOTAutograd's forward and backward graphs, uncompiled, with the eager optimizer."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from functorch.compile import aot_function, nop
from torch._guards import detect_fake_mode
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map

from ..arrays import Array
from ..backend import ShapeSupport
from ..job import Job
from ..shapes.mix import Shape, ShapeMix, get_shape
from ..shapes.programs import NeedsStaticShapes
from ..shapes.table import ShapeTable
from ..step.micro_batches import split_inputs
from .blockers import guard_trace, refuse_blockers
from .capture import format_graph
from .dynamic_shapes.sizes import SymbolicSizes, convert_symbolic_errors, select_example_job
from .eager import Eager
from .functional_graph import Tensors
from .passes.patching import patch_attribute
from .tracing import MODEL_PREFIX, TraceableObjective
from .workload.model_state import get_model_tensors


class _LiftConstantsMode(TorchFunctionMode):
    """AOTAutograd refuses a tensor that is no input, parameter or buffer, unless the trace creates it."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        args, kwargs = tree_map(_lift_constant, (args, kwargs or {}))
        return func(*args, **kwargs)


def _lift_constant(value: Any) -> Any:
    return torch.ops.aten.lift_fresh_copy(value) if type(value) is torch.Tensor else value


class Aot(Eager):
    traces_model = True
    validate_shape: Callable[[Shape], object] | None = None  # raises `UnknownShape` for a micro-batch

    def __init__(self, job: Job) -> None:
        refuse_blockers(job.spec.blockers.model_passes)
        super().__init__(job)
        self.graph_count = 0
        # `aot_module` would refuse tied weights.
        self.module_state = {
            MODEL_PREFIX + name: tensor for name, tensor in get_model_tensors(self.model).items()
        }
        shapes = job.spec.shapes
        if shapes is None:
            self.forward = self._trace_batch(self.put_batch(0))
            return
        try:
            with convert_symbolic_errors():
                self._trace_symbolic_batch(shapes)
        except NeedsStaticShapes as error:
            # Handled here, so that the graphs of all shapes share one model and one optimizer.
            job.workarounds.add(f"Dynamic shapes: {error}")
            shapes.enforce_limit(f"dynamic shapes fail ({error}), ")
            self._trace_each_shape(shapes)

    def put_inputs(self, inputs: Sequence[Array]) -> list[torch.Tensor]:
        if self.validate_shape:
            for batch in split_inputs(self.options, inputs)[0]:
                self.validate_shape(get_shape(batch))
        return super().put_inputs(inputs)

    def _trace_symbolic_batch(self, shapes: ShapeMix) -> None:
        sizes = SymbolicSizes([tuple(map(tuple, shape)) for shape in shapes.batch_shapes], offset=0)
        example = [self.put(array) for array in select_example_job(self.job).load_batch(0)]
        self.forward = self._trace_batch(sizes.create_fake_tensors(tuple(example)))
        sizes.collect_guards()
        self.validate_shape = sizes.guard.validate_shape

    def _trace_each_shape(self, shapes: ShapeMix) -> None:
        self.shape_support = ShapeSupport.RECOMPILED
        batches = map(self.put_batch, shapes.first_batches)
        programs = ShapeTable((get_shape(batch), self._trace_batch(batch)) for batch in batches)
        self.forward = lambda *batch: programs[get_shape(batch)](*batch)
        self.validate_shape = programs.__getitem__

    def _trace_batch(self, batch: Sequence[torch.Tensor]) -> Callable[..., Tensors]:
        module_state = self.module_state
        compiled = aot_function(
            self._trace_objective,
            fw_compiler=functools.partial(self._record_graph, "forward"),
            bw_compiler=functools.partial(self._record_graph, "backward"),
            num_params_buffers=len(module_state),
        )
        with guard_trace(self.job):
            if fake_mode := detect_fake_mode(batch):
                with fake_mode:  # the first call also runs the graph, so the state must be fake too
                    compiled(tree_map(fake_mode.from_tensor, module_state), *batch)
            else:
                compiled(module_state, *batch)
        return lambda *tensors: compiled(module_state, *tensors)

    def _trace_objective(self, module_state: dict[str, torch.Tensor], *batch: torch.Tensor) -> Any:
        # Libraries skip their data-dependent shortcuts while traced. transformers 5.27 detects that by this
        # function or by a FakeTensor, and AOTAutograd wraps its tensors in another class.
        with _LiftConstantsMode(), patch_attribute(torch.compiler, "is_compiling", lambda: True):
            return torch.func.functional_call(TraceableObjective(self.objective), module_state, batch)

    def _record_graph(self, name: str, graph: torch.fx.GraphModule, example: Any) -> Any:
        self.graph_count += 1
        self.job.graphs[f"{name}.py"] = functools.partial(format_graph, graph)
        return nop(graph, example)

    def compilations(self) -> int:
        return self.graph_count
