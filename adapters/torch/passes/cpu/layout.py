"""Keeps images channels-last from one convolution to the next.

Inductor 2.16 converts only the arguments of a forward convolution. It stores an activation that the backward
pass reads in both layouts, and transposes each gradient.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch._inductor.config
from torch import Tensor
from torch.fx import Node

from ..context import Decompositions, PassContext

aten = torch.ops.aten
# Besides pointwise operators, these accept any strides. Every other one gets contiguous arguments.
LAYOUT_INDEPENDENT_NAMES = [
    *("batch_norm", "group_norm", "pool2d", "upsample", "getitem"),
    *("aten.cat.", "aten.slice.", "aten.mean.", "aten.sum."),
    *("aten.hardtanh", "aten.hardswish", "aten.hardsigmoid"),
    *("aten.threshold", "aten.leaky_relu", "aten.elu", "aten.mish"),
]


def use_channels_last(context: PassContext) -> None:
    graph = context.graph
    if any("as_strided" in str(node.target) for node in graph.nodes):  # it depends on the traced strides
        return
    converted: set[Node] = set()  # the nodes that may have other strides than when they were traced
    for node in list(graph.nodes):
        sources = [source for source in node.all_input_nodes if source in converted]
        if node.target in CHANNELS_LAST_OPERATORS and node.args[1].meta["val"].ndim == 4:
            node.target = _prefer_decomposition(context, node.target)
            converted.add(node)
        elif sources and _is_layout_independent(node):
            converted.add(node)
        else:
            for source in sources:
                with graph.inserting_before(node):
                    node.replace_input_with(source, graph.call_method("contiguous", (source,)))
    if converted:
        # Otherwise Inductor 2.16 gives a depthwise convolution's backward the stride order of its weight.
        context.patch(torch._inductor.config, "force_layout_optimization", True)


def _prefer_decomposition(context: PassContext, operator: Any) -> Callable[..., Any]:
    """A convolution that another pass takes by another algorithm needs no copy of its weight."""
    image_count = 1 if operator is aten.convolution.default else 2

    def run_convolution(*args: Any) -> Any:
        args = (*_convert_layouts(*args[:image_count]), *args[image_count:])
        decompose = context.decompositions.get(operator)
        if decompose and (result := decompose(*args)) is not NotImplemented:
            return result
        context.record_workaround()
        return CHANNELS_LAST_OPERATORS[operator](*args)

    return run_convolution


def _is_layout_independent(node: Node) -> bool:
    is_pointwise = torch.Tag.pointwise in getattr(node.target, "tags", ())
    return is_pointwise or any(name in str(node.target) for name in LAYOUT_INDEPENDENT_NAMES)


def _convert_layouts(*images: Tensor) -> list[Tensor]:
    return [image.contiguous(memory_format=torch.channels_last) for image in images]


def _convolve(x: Tensor, weight: Tensor, *options: Any) -> Tensor:
    return aten.convolution(*_convert_layouts(x, weight), *options)


def _compute_gradients(grad: Tensor, x: Tensor, weight: Tensor, *options: Any) -> Sequence[Tensor | None]:
    gradients = aten.convolution_backward(*_convert_layouts(grad, x, weight), *options)
    input_grad, weight_grad, bias_grad = gradients
    return input_grad, None if weight_grad is None else weight_grad.contiguous(), bias_grad


CHANNELS_LAST_OPERATORS: Decompositions = {
    aten.convolution.default: _convolve,
    aten.convolution_backward.default: _compute_gradients,
}
