"""`xla-loop`: many steps in one loop on the device."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.fx import GraphModule
from torch_xla import _XLAC
from torch_xla.debug import metrics
from torch_xla.experimental.scan import split

from ..arrays import Array
from ..backend import Program, PureBackend
from ..errors import Unsupported
from ..job import Job
from ..torch.blockers import describe_operators
from ..torch.capture import capture
from ..torch.passes.context import Decompositions
from ..torch.passes.registry import apply_passes
from .device import CORRECTNESS_PASSES, XlaBackend, get_cpu_fallbacks
from .replay import compile_trace, find_constants
from .while_loop import trace_inference_loop, trace_training_loop

FORTY_STEPS_PER_CALL = "forty_steps_per_call"  # the manifest's variant


class Loop(XlaBackend, PureBackend):
    steps_per_call = 10

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        if job.variant == FORTY_STEPS_PER_CALL:
            self.steps_per_call = 40
        identifiers = [*CORRECTNESS_PASSES, "xla_window_operators", "xla_decompositions"]
        if job.device == "cpu":
            identifiers.append("xla_convolution_as_matmul")
        with apply_passes(job, *identifiers) as decompositions:
            with apply_passes(job, "unfused_attention"):
                self.graph, _ = capture(job, "cpu", decompositions)
            self._move_to_device(self.graph)
            self.program = self._compile_loop(decompositions)

    def put(self, array: Array) -> Tensor:
        # `to` would turn a scalar into a constant, or into data that every equal scalar shares.
        return _XLAC._xla_tensors_from_aten([torch.tensor(array)], [str(self.device)])[0]

    def put_inputs(self, inputs: Sequence[Array]) -> list[Tensor]:
        """Transfer them in one call, since most of its time is a fixed cost."""
        tensors = [torch.from_numpy(array.copy()) for array in inputs]
        if self.job.spec.options.has_hyperparameters:
            tensors[-1] = tensors[-1].float()
        return _XLAC._xla_tensors_from_aten(tensors, [str(self.device)] * len(tensors))

    def _move_to_device(self, graph: GraphModule) -> None:
        for node in graph.graph.nodes:
            if "device" in node.kwargs:
                node.update_kwarg("device", self.device)
            if node.op == "get_attr":
                constant = getattr(graph, node.target).detach()
                delattr(graph, node.target)
                setattr(graph, node.target, self.put(constant.cpu().numpy()))
        graph.recompile()

    def _compile_loop(self, decompositions: Decompositions) -> Program:
        job = self.job
        state, batch = split(job.load_example_arguments(), len(job.spec.carried_names))
        stacked_batches = [np.stack([array] * self.steps_per_call) for array in batch]
        loop_inputs = [self.put(array) for array in [*state, *stacked_batches, np.array(self.steps_per_call)]]
        step_inputs = [*loop_inputs[: len(state)], *map(self.put, batch)]
        metrics.clear_counters()  # of any earlier backend
        step_outputs = self.graph(*step_inputs)
        if fallbacks := get_cpu_fallbacks():
            missing = describe_operators(job, fallbacks, decompositions)
            raise Unsupported(f"a loop cannot leave the device, and XLA has no {missing}")
        if job.config.is_training:
            loop_outputs = trace_training_loop(job.spec, step_inputs, step_outputs, loop_inputs)
        else:
            constants = find_constants(step_outputs, step_inputs)
            loop_outputs = trace_inference_loop(self.graph, constants, step_outputs, loop_inputs)
        hlo = _XLAC._get_xla_tensors_hlo(loop_outputs)
        job.graphs["loop.hlo"] = lambda: hlo
        return compile_trace(loop_outputs, loop_inputs)
