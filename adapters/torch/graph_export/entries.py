"""Matches a call of an ATen operator with an entry of the operator table."""

from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Node

from ...operators.table import FIRST_RESULT_ONLY, INDEX_SIZES, has_entry

RENAMED_ARGUMENTS = {"self": "x", "input": "x"}
# These determine where or how a result is computed, and not its value.
IGNORED_ARGUMENTS = {
    *("layout", "device", "pin_memory", "memory_format", "non_blocking"),
    *("cudnn_enable", "cudnn_enabled", "half_to_float", "implicit"),
}
RESHAPES = ("view", "unsafe_view", "squeeze", "unsqueeze")
COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
# PyTorch converts the operands of these to the result's dtype, as it does for any pointwise operator.
PROMOTING_OPERATORS = ("cat", "sum", "mean", "cumsum", "floor_divide")
# PyTorch computes an operator whose name contains one of these in float32, whatever the input.
FLOAT32_FAMILIES = ("norm", "softmax", "pool")
BOOLEAN_EQUIVALENTS = {
    **dict.fromkeys(("add", "bitwise_or", "maximum"), "logical_or"),
    **dict.fromkeys(("mul", "bitwise_and", "minimum"), "logical_and"),
    "bitwise_not": "logical_not",
}
DTYPE_NAMES = {
    getattr(torch, name): name
    for name in ("bool", "uint8", "int8", "int16", "int32", "int64", "bfloat16", "float32")
}
INT32 = torch.iinfo(torch.int32)


@dataclass(frozen=True)
class Call:
    """A call in the operator table's terms. The table may have no such entry."""

    name: str
    arguments: dict[str, Any]


def convert_call(operator: Any, args: Any, kwargs: Any) -> Call:
    """Name the arguments of an ATen call, and omit each option that has its default value."""
    parameters = operator._schema.arguments
    values = dict(zip((parameter.name for parameter in parameters), args, strict=False)) | dict(kwargs)
    arguments = {
        RENAMED_ARGUMENTS.get(parameter.name, parameter.name): values[parameter.name]
        for parameter in parameters
        if parameter.name in values
        and parameter.name not in IGNORED_ARGUMENTS
        and not _is_default(parameter, values[parameter.name])
    }
    name = operator.overloadpacket.__name__.lstrip("_")
    if name == "div" and arguments.get("rounding_mode") == "floor":
        return Call("floor_divide", {"x": arguments["x"], "other": arguments["other"]})
    return Call(name, arguments)


def _is_default(parameter: Any, value: Any) -> bool:
    is_literal = value is None or isinstance(value, bool | int | float | str | list | tuple)
    return parameter.has_default_value() and is_literal and value == parameter.default_value


def canonicalize_call(call: Call, result: Any) -> Call:
    """Use the shape and dtype of the fake tensor `result` to reduce many calls to a few entries."""
    name, arguments = call.name, dict(call.arguments)
    if name == "alias":
        return Call("clone", arguments)
    if name == "expand":
        return Call("expand", {"x": arguments["x"], "size": list(result.shape)})
    if name in RESHAPES and "dtype" not in arguments:
        return Call("view", {"x": arguments["x"], "size": list(result.shape)})
    if name in (*PROMOTING_OPERATORS, "rand"):
        arguments.pop("dtype", None)
    if name == "cat":
        arguments["tensors"] = [tensor for tensor in arguments["tensors"] if tensor.meta["val"].numel()]
    if index_sizes := _get_index_sizes(name, arguments):
        arguments[INDEX_SIZES] = index_sizes
    if get_dtype(result) == torch.bool:
        name = BOOLEAN_EQUIVALENTS.get(name, name)
    return Call(name, arguments)


def get_dtype(value: Any) -> torch.dtype | None:
    return getattr(value, "dtype", None)


def _get_index_sizes(name: str, arguments: dict[str, Any]) -> list[int]:
    """Return, for each index operand of the call, the size of the dimension that it indexes."""
    if name == "one_hot":
        return [arguments.get("num_classes", -1)]
    if name == "embedding":
        return [_get_shape(arguments["weight"])[0]]
    if name in ("gather", "index_select", "scatter"):
        return [_get_shape(arguments["x"])[arguments["dim"]]]
    if name in ("nll_loss_forward", "nll_loss2d_forward"):
        return [_get_shape(arguments["x"])[:2][-1]]
    if name == "index":
        pairs = zip(_get_shape(arguments["x"]), arguments["indices"], strict=False)
        return [size for size, index in pairs if index is not None]
    return []


def _get_shape(node: Node) -> list[int]:
    return list(node.meta["val"].shape) or [1]


def _has_one_scatter_index(arguments: dict[str, Any]) -> bool:
    expected = _get_shape(arguments["x"])
    expected[arguments["dim"]] = 1
    return all(_get_shape(arguments[key]) == expected for key in ("index", "src") if key in arguments)


def _find_wide_scalar(node: Node, call: Call) -> int | None:
    """Return a Python number that eager combines with an int64 tensor, and that int32 cannot hold."""
    if call.name not in (*COMPARISONS, "floor_divide") and torch.Tag.pointwise not in node.target.tags:
        return None
    integers = [value for value in call.arguments.values() if type(value) is int]
    wide = [value for value in integers if not INT32.min <= value <= INT32.max]
    return wide[0] if wide and get_operand_dtype(node, call) == torch.int64 else None


def find_blocker(node: Node, call: Call) -> str | None:
    """Return a description of `call` if the operator table cannot run it."""
    operator_name = str(node.target.overloadpacket)
    result = node.meta.get("val")
    if torch.is_tensor(result) and not all(isinstance(size, int) for size in result.shape):
        return f"{operator_name}, whose shape depends on the data"
    if not has_entry(call.name, call.arguments):
        refused = [key for key in call.arguments if has_entry(call.name, call.arguments.keys() - {key})]
        return f"{operator_name} with {', '.join(refused)}" if refused else operator_name
    if call.name == "scatter" and not _has_one_scatter_index(call.arguments):
        return operator_name
    if scalar := _find_wide_scalar(node, call):
        return f"{operator_name} with {scalar}, which does not fit its 32-bit integers"
    if call.name in FIRST_RESULT_ONLY and any(getitem.args[1] and getitem.users for getitem in node.users):
        return f"the second result of {operator_name}"
    if torch.is_tensor(result) and result.dtype not in DTYPE_NAMES:
        return f"{operator_name} in {result.dtype}"
    return None


def get_operand_dtype(node: Node, call: Call) -> torch.dtype | None:
    """Return the dtype to which PyTorch converts the operands of `call`, if it converts them."""
    if call.name in COMPARISONS:
        operands = [
            value.meta["val"] if isinstance(value, Node) else value for value in call.arguments.values()
        ]
        common = torch.result_type(*operands)
        return torch.int32 if common == torch.bool else common
    if call.name in PROMOTING_OPERATORS or torch.Tag.pointwise in node.target.tags:
        # PyTorch computes in float32, and so sums the gradient of what it broadcasts in float32 too.
        result_dtype = node.meta["val"].dtype
        return torch.float32 if result_dtype == torch.bfloat16 else result_dtype
    has_bfloat16_input = any(source.meta["val"].dtype == torch.bfloat16 for source in node.all_input_nodes)
    is_float32_family = any(family in call.name for family in FLOAT32_FAMILIES)
    return torch.float32 if has_bfloat16_input and is_float32_family else None
