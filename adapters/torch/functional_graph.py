"""Traces a function into an FX graph that changes no tensor in place."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._dispatch.python import enable_python_dispatcher
from torch.fx import GraphModule
from torch.fx.experimental.proxy_tensor import make_fx

from .passes.context import Decompositions

aten = torch.ops.aten
Tensors = tuple[Tensor, ...]


def trace_graph(
    function: Callable[..., Any], example: Tensors, decompositions: Decompositions | None = None
) -> GraphModule:
    # Without the Python dispatcher, torch 2.16 functionalizes BatchNorm as if its statistics were constant.
    with enable_python_dispatcher():
        return make_fx(function, decompositions, tracing_mode="fake", _allow_non_fake_inputs=True)(*example)


def trace_functional_graph(function: Callable[..., Any], example: Tensors) -> GraphModule:
    """`function` may change its arguments, and must then return their new values: the graph does not."""
    graph = trace_graph(_functionalize(trace_graph(function, example)), example)
    for node in graph.graph.find_nodes(op="call_function", target=aten.copy_.default):
        if node.args[0].op == "placeholder":
            graph.graph.erase_node(node)
    return simplify_graph(graph)


def simplify_graph(graph: GraphModule) -> GraphModule:
    for node in graph.graph.find_nodes(op="call_function", target=aten.detach.default):
        node.replace_all_uses_with(node.args[0])  # autograd has finished, so these only cost time
    graph.graph.eliminate_dead_code()
    graph.recompile()
    return graph


def _functionalize(graph: GraphModule) -> Callable[..., Any]:
    """Constants become arguments, or a value computed from constants alone would be mutated in place."""
    constants: list[Tensor] = []
    placeholder = graph.graph.find_nodes(op="placeholder")[-1]
    for node in graph.graph.find_nodes(op="get_attr"):
        constant = getattr(graph, node.target)
        if torch.is_tensor(constant):
            with graph.graph.inserting_after(placeholder):
                placeholder = graph.graph.placeholder(f"constant{len(constants)}")
            node.replace_all_uses_with(placeholder)
            graph.graph.erase_node(node)
            constants.append(constant)
    graph.recompile()
    return lambda *tensors: torch.func.functionalize(graph)(*tensors, *constants)
