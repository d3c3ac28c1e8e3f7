"""Exports the objective with `torch.export`, and decomposes whatever the operator table has no entry for."""

import re
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._decomp import get_decompositions
from torch.export import ExportedProgram
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only

from ...operators.table import has_entry
from ..passes.clamp import ComposedClamp, measure_bound_gradients
from ..passes.context import Decompositions
from ..passes.decompositions import PORTABLE_DECOMPOSITIONS
from ..passes.random_samples import create_random_decompositions
from ..tracing import TraceableObjective, make_traceable
from ..workload.objective import Objective, enter_modes
from .entries import convert_call

aten = torch.ops.aten
IN_PLACE_NAME = re.compile(r".*[^_]_|__(i|set).*__")
# In addition to what `torch.export` decomposes by default.
DECOMPOSED_OPERATORS = [
    aten.addmm,
    aten.var_mean,
    aten.std,
    aten.std_mean,
    aten.leaky_relu,
    aten.upsample_nearest1d,
    aten.upsample_nearest2d,
    aten.upsample_linear1d,
    aten.upsample_bilinear2d,
    aten.upsample_bicubic2d,
    aten.adaptive_max_pool2d,
]
# The table's `where` takes only tensors.
SCALAR_WHERE_OVERLOADS = (aten.where.Scalar, aten.where.ScalarSelf, aten.where.ScalarOther)
COMPOSED_CLAMP = ComposedClamp(*measure_bound_gradients())


def create_decompositions() -> Decompositions:
    """Each decomposition declines a call for which the operator table has an entry."""
    decompositions = torch.export.default_decompositions().materialize()
    decompositions = decompositions | get_decompositions(DECOMPOSED_OPERATORS) | PORTABLE_DECOMPOSITIONS
    decompositions |= create_random_decompositions(lambda shape: torch.rand(tuple(shape)))
    for name in ("clamp", "clamp_min", "clamp_max"):
        operator = getattr(aten, name)
        decompositions |= dict.fromkeys((operator.default, operator.Tensor), getattr(COMPOSED_CLAMP, name))
    for operator in (aten._upsample_bicubic2d_aa, aten._upsample_bilinear2d_aa):
        decompositions[operator.default] = _create_resampling_decomposition(operator)
    return {
        operator: decompose
        if operator in SCALAR_WHERE_OVERLOADS
        else _prefer_table_entry(operator, decompose)
        for operator, decompose in decompositions.items()
    }


def _prefer_table_entry(operator: Any, decompose: Callable[..., Any]) -> Callable[..., Any]:
    def decompose_if_missing(*args: Any, **kwargs: Any) -> Any:
        call = convert_call(operator, args, kwargs)
        return NotImplemented if has_entry(call.name, call.arguments) else decompose(*args, **kwargs)

    return decompose_if_missing


def _create_resampling_decomposition(resample: Any) -> Callable[..., Tensor]:
    """Resampling is linear along each axis, so its result for the identity is its matrix."""

    def decompose(x: Tensor, size: list[int], align_corners: bool, *scales: float | None) -> Any:
        if x.shape[:2] == (1, 1) and x.shape[2] == x.shape[3] == size[0]:
            return NotImplemented  # the identity itself, which becomes a constant
        for output_length, scale in zip(size, (*scales, None, None), strict=False):
            input_length = x.shape[-2]
            identity = torch.eye(input_length)[None, None]
            matrix = resample(identity, [input_length, output_length], align_corners, None, scale)[0, 0]
            x = x.mT @ matrix.to(x.dtype)
        return x

    return decompose


class _StopGradientMode(TorchFunctionMode):
    """`torch.export` omits `no_grad`, and the other framework would differentiate through it."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func == Tensor.data.__get__:
            return args[0].detach()  # torch.export 2.16 treats `.data` as a new constant
        if not torch.is_grad_enabled() and func.__name__ not in ("__get__", "detach"):
            mutated_count = 1 if IN_PLACE_NAME.fullmatch(func.__name__) else 0
            operands, kwargs = tree_map_only(Tensor, _stop_gradient, (args[mutated_count:], kwargs))
            args = (*args[:mutated_count], *operands)
        return func(*args, **kwargs or {})


def _stop_gradient(tensor: Tensor) -> Tensor:
    return tensor.detach() if tensor.requires_grad else tensor


class _ExportableObjective(TraceableObjective):
    def forward(self, *batch: Tensor) -> tuple[Tensor, ...]:
        job = self.objective.job
        with _StopGradientMode(), make_traceable(job.workspace, job.spec):
            return super().forward(*batch)


def export_objective(
    objective: Objective, exporter: Callable[..., ExportedProgram], batch_index: int
) -> ExportedProgram:
    """Return the decomposed program, in which updates of buffers in place have become outputs."""
    example = tuple(map(torch.from_numpy, objective.job.load_batch(batch_index)))
    program = exporter(_ExportableObjective(objective), example)
    with enter_modes(objective.list_autocast_patches()):  # this trace turns autocast into casts
        return program.run_decompositions(create_decompositions())
