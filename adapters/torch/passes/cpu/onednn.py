"""Takes each matrix product through oneDNN, if that is faster on this machine.

ATen takes float32 products through MKL, and on an AMD processor with AVX-512 oneDNN is twice as fast.
Inductor 2.16 calls oneDNN only for constant weights, so a custom operator is lowered to that same call.
"""

import contextlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch._inductor import ir, lowering, mkldnn_ir

from ...kernels.selection import get_hint, select_fastest
from ..context import PassContext
from ..patching import get_patch_target

aten = torch.ops.aten
MIN_FLOPS = 4e6  # a call to oneDNN costs about 10 µs more


def select_matmul_libraries(context: PassContext, takes_slower: bool = False) -> None:
    """The graph holds a custom operator, so it must be compiled while the pass is applied."""
    linear = context.patches.enter_context(_register_linear_operator())
    candidates: dict[str, Any] = {"mkl": _multiply_with_mkl, "onednn": partial(_multiply, _call_onednn)}

    def decompose_mm(x: Tensor, y: Tensor, bias: Tensor | None = None) -> Any:
        if x.dtype != torch.float32 or 2 * get_hint(x.numel() * y.shape[1]) < MIN_FLOPS:
            return NotImplemented
        if (select_fastest("matmul", candidates, x, y, bias) == "onednn") == takes_slower:
            return NotImplemented
        context.record_workaround()
        return _multiply(linear, x, y, bias)

    def decompose_addmm(bias: Tensor, x: Tensor, y: Tensor, beta: float = 1, alpha: float = 1) -> Any:
        is_linear_layer = bias.shape == y.shape[1:] and beta == 1 and alpha == 1
        return decompose_mm(x, y, bias) if is_linear_layer else NotImplemented

    context.decompositions[aten.mm.default] = decompose_mm
    context.decompositions[aten.addmm.default] = decompose_addmm


def select_alternate_matmul_libraries(context: PassContext) -> None:
    select_matmul_libraries(context, takes_slower=True)


def _multiply_with_mkl(x: Tensor, y: Tensor, bias: Tensor | None) -> Tensor:
    return x @ y if bias is None else torch.addmm(bias, x, y)


def _multiply(linear: Callable[..., Tensor], x: Tensor, y: Tensor, bias: Tensor | None) -> Tensor:
    """The left factor is copied unless it is contiguous. The transposed product may need less copying."""
    transposed_copy_size = x.shape[0] * y.shape[1]
    if not y.T.is_contiguous():
        transposed_copy_size += y.numel()
    if bias is None and not x.is_contiguous() and get_hint(transposed_copy_size - x.numel()) < 0:
        return linear(y.T, x, None).T.contiguous()
    return linear(x, y.T, bias)


def _call_onednn(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Do what the code from `_lower_linear` does."""
    weight = weight if weight.T.is_contiguous() else weight.contiguous()
    return torch.ops.mkldnn._linear_pointwise(x.contiguous(), weight, bias, "none", [], "")


@contextlib.contextmanager
def _register_linear_operator() -> Iterator[Callable[..., Tensor]]:
    """Define `stepbench::linear` with its lowering, and yield it."""
    # Raise now, and not during lowering, if Inductor lacks what `_lower_linear` uses.
    get_patch_target(mkldnn_ir, "LinearUnary")
    get_patch_target(mkldnn_ir, "_create_output_node")
    linear = torch.library.custom_op("stepbench::linear", _compute_linear, mutates_args=())
    linear.register_fake(lambda x, weight, bias: x.new_empty(x.shape[0], weight.shape[0]))
    overload = torch.ops.stepbench.linear.default
    lowering.register_lowering(overload, type_promotion_kind=None)(_lower_linear)
    try:
        yield linear
    finally:
        del lowering.lowerings[overload]
        linear._lib._destroy()


def _compute_linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return torch.nn.functional.linear(x, weight, bias)  # only constant folding runs this


def _lower_linear(x: Any, weight: Any, bias: Any) -> Any:
    """Do what `LinearUnary.create` does, without its copy of a weight that is only transposed."""
    kernel = mkldnn_ir.LinearUnary
    x = kernel.require_contiguous(kernel.realize_input(x))
    weight = kernel.realize_input(weight)
    output_count, _ = weight.get_size()
    transposed_strides = [1, output_count]
    if list(weight.get_stride()) == transposed_strides:
        weight = kernel.require_exact_strides(weight, transposed_strides)
    else:
        weight = kernel.require_contiguous(weight)
    inputs = [x, weight]
    constant_args: list[Any] = ["none", [-1], ""]  # no fused activation
    if bias is None:
        constant_args.insert(0, None)
    else:
        inputs.append(kernel.require_contiguous(kernel.realize_input(bias)))
    layout = ir.FixedLayout(x.get_device(), x.get_dtype(), [x.get_size()[0], output_count])
    return ir.TensorBox.create(mkldnn_ir._create_output_node(kernel(layout, inputs, constant_args)))
