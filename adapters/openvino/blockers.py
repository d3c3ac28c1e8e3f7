"""Refuses a graph that OpenVINO 2026.5 would convert without an error, and then compute incorrectly."""

from collections.abc import Iterable

import torch
from torch.fx import GraphModule, Interpreter, Node

from ..errors import Unsupported
from ..job import Job
from .runtime import MAX_EXACT_INTEGER

aten = torch.ops.aten
MAX_LOCATION_COUNT = 4  # for each description
EMBEDDING_BAGS = (aten._embedding_bag.default, aten._embedding_bag_forward_only.default)
PADDING_INDEX_POSITION = 8  # among their arguments; it is -1 or omitted for none


def describe_nodes(nodes: Iterable[tuple[str, Node]]) -> str:
    """Return each description with the user's lines of its nodes."""
    locations: dict[str, dict[str, None]] = {}
    for description, node in nodes:
        locations.setdefault(description, {})[node.stack_trace] = None
    return "; ".join(
        f"{description} at {' and '.join(list(lines)[:MAX_LOCATION_COUNT])}"
        for description, lines in sorted(locations.items())
    )


def refuse_mistranslated_calls(module: GraphModule) -> None:
    calls = [node for node in module.graph.nodes if isinstance(node.target, torch._ops.OpOverload)]
    blockers = [(f"{node.target} {cause}", node) for node in calls if (cause := _find_mistranslation(node))]
    if blockers:
        raise Unsupported(f"OpenVINO does not reproduce {describe_nodes(blockers)}")


def _find_mistranslation(node: Node) -> str | None:
    if node.target in EMBEDDING_BAGS and node.args[PADDING_INDEX_POSITION:] not in ((), (-1,)):
        return "with padding_idx"
    if node.target is aten.as_strided.default:
        source = node.args[0].meta["val"]
        if source.storage_offset() or not source.is_contiguous():
            return "of a slice or a permutation"
    return None


def refuse_inexact_integers(job: Job, module: GraphModule) -> None:
    """Evaluate, for each batch that was read, the integers that depend on no floating-point weight."""
    nodes = _select_integer_subgraph(module)
    if not nodes:
        return
    interpreter = Interpreter(module)
    inputs = module.graph.find_nodes(op="placeholder")
    for index in _list_batch_indices(job):
        interpreter.env = dict(zip(inputs, map(torch.from_numpy, job.load_batch(index)), strict=True))
        for node in nodes:
            if node.op != "placeholder":
                interpreter.env[node] = interpreter.run_node(node)
            values = interpreter.env[node]
            if _is_integer(node) and values.numel():
                extreme = max(int(values.max()), int(values.min()), key=abs)
                if abs(extreme) > MAX_EXACT_INTEGER:
                    is_call = node.op == "call_function"
                    source = f"{node.target} at {node.stack_trace}" if is_call else "an input or a constant"
                    raise Unsupported(
                        f"batch {index + 1} of data(): OpenVINO's integers are exact only up to "
                        f"{MAX_EXACT_INTEGER}, and {source} has {extreme}"
                    )


def _list_batch_indices(job: Job) -> Iterable[int]:
    """In the view for one shape, they count from its first step."""
    shapes = job.spec.shapes
    if shapes is None or job.shape_index is None:
        return range(job.spec.step_count)
    first = shapes.first_steps[job.shape_index]
    return [step - first for step in shapes.list_equal_steps(first)]


def _select_integer_subgraph(module: GraphModule) -> list[Node]:
    """Return the integer nodes that depend on no floating-point weight, and all that they depend on."""
    candidates: dict[Node, None] = {}
    for node in module.graph.nodes:
        is_weight = node.op == "get_attr" and not _has_dtype(node, torch.bool) and not _is_integer(node)
        if node.users and not is_weight and all(source in candidates for source in node.all_input_nodes):
            candidates[node] = None
    required = set(filter(_is_integer, candidates))
    for node in reversed(candidates):
        if node in required:
            required.update(node.all_input_nodes)
    return [node for node in candidates if node in required]


def _is_integer(node: Node) -> bool:
    return _has_dtype(node, torch.int32, torch.int64)


def _has_dtype(node: Node, *dtypes: torch.dtype) -> bool:
    return getattr(node.meta.get("val"), "dtype", None) in dtypes
