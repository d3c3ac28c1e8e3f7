"""`xla-compile`: `torch.compile(model, backend="openxla")`, with a lazy loss and optimizer around it."""

import contextlib
from collections.abc import Iterator
from typing import Any, ClassVar
from unittest.mock import patch

import torch
from torch.utils._pytree import tree_map_only

from ..backend import Steps
from ..job import Job
from ..torch.blockers import refuse_blockers
from ..torch.dynamo import Dynamo
from ..torch.passes.registry import install_passes
from .device import XlaBackend
from .lazy import HLO_FILE_NAME, Lazy

INPUTS_WORKAROUND = (
    "Inputs: torch_xla 2.9 gets wrong gradients for a graph that changes them, so it changes copies"
)
HOOK_ID = -1  # Dynamo guards on it, and `register_forward_pre_hook` takes a new one each time


def _clone_inputs(model: torch.nn.Module, args: Any, kwargs: Any) -> Any:
    return tree_map_only(torch.Tensor, torch.clone, (args, kwargs))


class Compiled(Lazy, Dynamo):
    compile_options: ClassVar = {"backend": "openxla"}

    def __init__(self, job: Job) -> None:
        refuse_blockers(job.spec.blockers.parameter_writes)  # as with inputs, the gradients would be wrong
        # Also without random layers, since the loop around `compile_step` may turn one on.
        install_passes(self.patches, job, "xla_bernoulli_dropout", "xla_compilation_seed")
        super().__init__(job)
        if job.spec.properties.overwrites_batch:
            job.workarounds.add(INPUTS_WORKAROUND)
            self.patches.install(self._copy_model_inputs)
        del job.graphs[HLO_FILE_NAME]  # it would hold only what is left to lazy tensors

    @contextlib.contextmanager
    def _copy_model_inputs(self) -> Iterator[None]:
        model = self.functions.model
        with (
            patch.dict(model._forward_pre_hooks, {HOOK_ID: _clone_inputs}),
            patch.dict(model._forward_pre_hooks_with_kwargs, {HOOK_ID: True}),
        ):
            yield

    def observe(self, step: Steps) -> int:
        graph_break_count = Dynamo.observe(self, step)
        self.job.fallbacks.clear()  # what Dynamo omits is traced lazily, and so compiled too
        XlaBackend.observe(self, step)
        return graph_break_count
