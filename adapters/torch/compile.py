"""`torch-compile`, `torch-cudagraphs` and `torch-autotune`: stock `torch.compile(model)`."""

from collections.abc import Sequence
from typing import ClassVar

import torch
from torch._inductor import cudagraph_trees

from ..backend import Steps
from ..errors import Unsupported
from ..job import Job
from .compiler_logs import collect_warnings
from .dynamo import Dynamo
from .inductor import configure_inductor
from .update.optimizers import enable_fused

CUDA_GRAPHS_LOGGER = "torch._inductor.cudagraph_utils.__cudagraphs"


class Compiled(Dynamo):
    def __init__(self, job: Job) -> None:
        self.patches.enter_context(configure_inductor(job))  # any step may compile
        super().__init__(job)


class _MarkedSteps(Compiled):
    """For the modes that record CUDA graphs on a GPU."""

    def train_on(self, micro_batches: Sequence[Sequence[torch.Tensor]]) -> torch.Tensor:
        # Otherwise each micro-batch starts an iteration, which overwrites the gradients of the previous one.
        torch.compiler.cudagraph_mark_step_begin()
        return super().train_on(micro_batches)


class Autotuned(_MarkedSteps):
    compile_options: ClassVar = {"mode": "max-autotune"}

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        has_sparse_gradients = any(getattr(module, "sparse", None) is True for module in self.model.modules())
        if self.optimizer and not has_sparse_gradients:
            enable_fused(self.optimizer)


class CudaGraphs(_MarkedSteps):
    compile_options: ClassVar = {"mode": "reduce-overhead"}

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.skip_reasons = self.patches.enter_context(collect_warnings(CUDA_GRAPHS_LOGGER))

    def observe(self, step: Steps) -> int:
        graph_break_count = super().observe(step)
        manager = cudagraph_trees.get_manager(0, create_if_none_exists=False)
        if manager is None or not list(manager.get_roots()):
            cause = self.skip_reasons[0].partition("\n")[0] if self.skip_reasons else "it named no cause"
            raise Unsupported(f"Inductor recorded no CUDA graph: {cause}")
        return graph_break_count
