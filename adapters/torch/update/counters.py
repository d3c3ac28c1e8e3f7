"""Computes once what an optimizer computes for each parameter from equal scalars, such as step counts."""

from collections.abc import Hashable, Sequence

import torch
from torch.fx import GraphModule, Node, map_arg

from ...job import Job


def merge_counters(graph: GraphModule, job: Job, names: Sequence[str]) -> None:
    """`names` are the first inputs of `graph`, and its first outputs are their new values.

    Scalar slots that start equal, and that the graph updates alike, stay equal. So one stands for all.
    """
    inputs = graph.graph.find_nodes(op="placeholder")
    (outputs,) = graph.graph.output_node().args
    slot_names = set(job.spec.updated_names) - job.spec.trained.keys()
    new_values = {}
    keys: dict[Node, Hashable] = {}
    for name, node, output in zip(names, inputs, outputs, strict=False):
        if name in slot_names and not job.initial_state[name].ndim:
            new_values[node] = output
            keys[node] = (job.initial_state[name].dtype, job.initial_state[name].item())
    if not keys:
        return
    while True:
        representatives = _find_representatives(graph, keys)
        refined: dict[Node, Hashable] = {
            node: (key, representatives[new_values[node]]) for node, key in keys.items()
        }
        if len(set(refined.values())) == len(set(keys.values())):
            break
        keys = refined
    # Each slot keeps the arithmetic that updates it: a `.mge` file cannot return one tensor under two names.
    retained = {graph.graph.output_node()}
    for node in reversed(graph.graph.nodes):
        if _is_scalar_arithmetic(node) and retained & node.users.keys():
            retained.add(node)
    for node, representative in representatives.items():
        if node is not representative:
            node.replace_all_uses_with(representative, lambda user: user not in retained)
    graph.graph.eliminate_dead_code()
    graph.recompile()


def _find_representatives(graph: GraphModule, input_keys: dict[Node, Hashable]) -> dict[Node, Node]:
    """Map each node to the first with the same value, if inputs with the same key are equal."""
    first_nodes: dict[Hashable, Node] = {}
    representatives: dict[Node, Node] = {}
    for node in graph.graph.nodes:
        key = input_keys.get(node, node)
        if _is_scalar_arithmetic(node):
            key = str((node.target, map_arg((node.args, node.kwargs), representatives.__getitem__)))
        representatives[node] = first_nodes.setdefault(key, node)
    return representatives


def _is_scalar_arithmetic(node: Node) -> bool:
    tags = getattr(node.target, "tags", ())
    is_pure = torch.Tag.pointwise in tags and torch.Tag.nondeterministic_seeded not in tags
    return is_pure and getattr(node.meta["val"], "ndim", None) == 0
