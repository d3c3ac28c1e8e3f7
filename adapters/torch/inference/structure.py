"""Describes the model's arguments and its output, so that a predictor can mirror them without the model."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any
from unittest.mock import patch

from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from ...arrays import Array
from ...errors import Unsupported
from ...inference.arguments import CallSignature, TensorType, list_leaves, name_arguments
from ...inference.outputs import OutputNode
from ...step.batch_tree import is_literal
from ..workload.objective import Objective
from ..workload.outputs import get_output_children, list_output_tensors

POSITIONAL_KINDS = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


def describe_call(objective: Objective, batch: Sequence[Array]) -> CallSignature:
    with patch.object(objective.functions, "entry", lambda *args, **kwargs: (args, kwargs)):
        args, kwargs = objective.call_model(batch)
    parameters = inspect.signature(objective.functions.model.forward).parameters.values()
    names = [parameter.name for parameter in parameters if parameter.kind in POSITIONAL_KINDS]
    arrays, constants = list_leaves(name_arguments(names, args, kwargs))
    return CallSignature(
        parameters=names,
        defaults={each.name: repr(each.default) for each in parameters if is_literal(each.default)},
        inputs={path: describe_array(array) for path, array in arrays.items()},
        constants=constants,
    )


def find_vocabulary_sizes(objective: Objective, inputs: dict[str, Tensor]) -> dict[str, int]:
    """Return the size of the smallest embedding that each of `inputs`, or a view of all of it, indexes."""
    sizes: dict[str, int] = {}

    class EmbeddingRecorder(TorchFunctionMode):
        def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            if func is nn.functional.embedding and isinstance(args[1], nn.Parameter):
                indices, weight = args[:2]
                for path, tensor in inputs.items():
                    is_whole_view = (indices.data_ptr(), indices.numel()) == (
                        tensor.data_ptr(),
                        tensor.numel(),
                    )
                    if (
                        is_whole_view and 0 not in indices.stride() and not tensor._version
                    ):  # nor changed in place
                        sizes[path] = min(len(weight), sizes.get(path, len(weight)))
            return func(*args, **kwargs or {})

    with EmbeddingRecorder():
        objective.call_model(list(inputs.values()))
    return sizes


def describe_array(array: Array) -> TensorType:
    return TensorType(array.dtype.name, array.ndim)


def describe_output(output: Any) -> tuple[OutputNode, list[str]]:
    """Also return the paths of the values that are not tensors, and that a predictor replaces with None."""
    columns = {id(tensor): column for column, tensor in enumerate(list_output_tensors(output))}
    omitted_paths = []

    def describe_node(value: Any, path: str) -> OutputNode:
        if isinstance(value, Tensor):
            return OutputNode("tensor", columns[id(value)])
        children = get_output_children(value, is_root=value is output)
        if children is None:
            omitted_paths.extend([] if value is None else [path])
            return OutputNode("omitted")
        if not all(map(is_literal, children)):
            raise Unsupported(f"the keys of {path} must be strings, numbers or tuples of those")
        kind = _classify_container(value)
        if kind == "namedtuple":
            children = dict(zip(value.__match_args__, value, strict=True))
        has_attributes = kind in ("namedtuple", "object")
        return OutputNode(
            kind,
            children={
                repr(key): describe_node(child, f"{path}.{key}" if has_attributes else f"{path}[{key!r}]")
                for key, child in children.items()
            },
        )

    return describe_node(output, "output"), omitted_paths


def _classify_container(value: Any) -> str:
    if isinstance(value, Mapping):
        return "record" if any(hasattr(value, str(key)) for key in value.keys() - dir(dict)) else "dict"
    if isinstance(value, tuple):  # the result of `torch.max` has fields, and no `_fields`
        return "namedtuple" if hasattr(value, "__match_args__") else "tuple"
    return "list" if isinstance(value, list) else "object"
