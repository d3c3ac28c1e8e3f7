"""Compiles the captured PyTorch step: FX to MLIR to `.vmfb`."""

import functools
import io
from typing import Any

import torch
import torch._dynamo  # capture needs it; imported here, it counts as toolchain time
from iree.compiler import compile_str
from iree.compiler.extras.fx_importer import FxImporter
from torch.fx import Graph, Node

from ..errors import Unsupported
from ..job import Job
from ..torch.blockers import describe_operators, get_operator_name
from ..torch.capture import capture
from ..torch.passes.registry import apply_passes
from .compiler import TARGETS, compile_mlir

PASS_IDENTIFIERS = (
    "composed_batch_norm",
    "float32_bias",
    "iree_window_operators",
    "iree_general_convolution",
    "iree_decompositions",
    "iree_convolution_as_matmul",
    "unfused_attention",
)


def save_program(job: Job) -> None:
    with apply_passes(job, *PASS_IDENTIFIERS) as decompositions:
        module, _ = capture(job, "cpu", decompositions)
        try:
            operation = _import_graph(module.graph)
            job.graphs["torch.mlir"] = functools.partial(operation.get_asm, large_resource_limit=64)
            compile_mlir(job, _serialize_operation(operation), "torch")
        except Exception as error:
            if names := _find_unsupported_operators(module.graph):
                unsupported = describe_operators(job, names, decompositions)
                raise Unsupported(f"IREE's compiler cannot lower {unsupported}") from error
            raise


def _import_graph(graph: Graph) -> Any:
    importer = FxImporter()
    importer.import_stateless_graph(graph, func_name="main")
    return importer.module.operation


def _serialize_operation(operation: Any) -> bytes:
    buffer = io.BytesIO()
    operation.write_bytecode(buffer)
    return buffer.getvalue()


def _find_unsupported_operators(graph: Graph) -> set[str]:
    """Compile one call of each signature alone, since the compiler reports only the first failure."""
    calls = {
        _format_signature(node): node
        for node in graph.nodes
        if node.users and isinstance(node.target, torch._ops.OpOverload)
    }
    return {get_operator_name(node.target) for node in calls.values() if not _is_lowerable(node)}


def _format_signature(node: Node) -> str:
    return str((node.target, *map(_classify_argument, node.args), sorted(node.kwargs)))


def _classify_argument(value: Any) -> Any:
    if isinstance(value, Node):
        return getattr(value.meta.get("val"), "dtype", None)
    if isinstance(value, bool | str):
        return value
    return list if isinstance(value, list | tuple) else type(value)


def _is_lowerable(node: Node) -> bool:
    graph = Graph(node.graph.owning_module)
    inputs = {}
    for source in sorted(node.all_input_nodes, key=lambda source: source.op == "get_attr"):
        is_constant = source.op == "get_attr"
        inputs[source] = graph.node_copy(source) if is_constant else graph.placeholder(source.name)
        inputs[source].meta = source.meta
    call = graph.node_copy(node, inputs.__getitem__)
    if isinstance(node.meta.get("val"), list | tuple):
        graph.output(tuple(graph.node_copy(getitem, lambda _: call) for getitem in node.users))
    else:
        graph.output((call,))
    flags = [*TARGETS["cpu"].flags, "--compile-to=flow"]
    try:
        compile_str(_serialize_operation(_import_graph(graph)), input_type="torch", extra_args=flags)
    except Exception:
        return False
    return True
