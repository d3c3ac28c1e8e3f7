"""Overwrites the optimizer's large tensors, where a pure step would write a second copy of each."""

import torch
from torch.fx import Node

from ..context import PassContext

MIN_BYTES = 2**18  # a smaller tensor stays in the cache either way


def update_in_place(context: PassContext) -> None:
    graph, spec = context.graph, context.spec
    if not context.config.is_training:
        return
    output = graph.output_node()
    results = list(output.args[0])
    inputs = graph.find_nodes(op="placeholder")
    updated_names = set(spec.updated_names)
    # An optimizer may keep a parameter's old tensor as a slot, and that must not be overwritten.
    result_storages = set(map(_identify_storage, results))
    if not result_storages.isdisjoint(map(_identify_storage, inputs)):
        return
    for index, (name, node) in enumerate(zip(spec.changing_names, inputs, strict=False)):
        if name in updated_names and node.meta["val"].nbytes >= MIN_BYTES:
            with graph.inserting_before(output):
                results[index] = graph.call_function(torch.ops.aten.copy_.default, (node, results[index]))
    output.args = (tuple(results),)


def _identify_storage(node: Node) -> int:
    return node.meta["val"].untyped_storage()._cdata
