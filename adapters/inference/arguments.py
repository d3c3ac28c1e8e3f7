"""Turns the arguments of a call of the model into the program's inputs."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..arrays import Array
from ..bounds import InvalidBatch
from ..step.batch_tree import CONTAINER, TENSOR, VALUE, flatten_tree

# By the kind of an input's dtype. A Boolean mask and an additive one differ in meaning.
CONVERTIBLE_KINDS = {"f": "fiu", "i": "iub", "u": "iub", "b": "iub"}


@dataclass(frozen=True)
class TensorType:
    dtype: str
    rank: int


@dataclass(frozen=True)
class CallSignature:
    """The call that was verified. A path is a parameter's name, or an expression such as `batch['ids']`."""

    parameters: list[str]  # those of `forward` that can be positional
    defaults: dict[str, str]  # the `repr` of each parameter's default that is a literal
    inputs: dict[str, TensorType]  # by path, in the order of the program's inputs
    constants: dict[str, str | None]  # the `repr` of each other value by path; None if nothing reads it

    def convert_arguments(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[list[Array], Any]:
        """Return the inputs, and the device of the first if it is a torch tensor, or else None."""
        arguments = name_arguments(self.parameters, args, kwargs)
        tensors = {name: arguments.pop(name) for name in self.inputs if name in arguments}  # may be lists
        nested_tensors, literals = list_leaves(arguments)
        tensors |= nested_tensors
        if tensors.keys() != self.inputs.keys():
            raise TypeError(f"the predictor takes the tensors {list(self.inputs)}, and got {list(tensors)}")
        self._validate_constants(literals)
        values = [tensors[path] for path in self.inputs]
        arrays = [convert_input(path, tensors[path], expected) for path, expected in self.inputs.items()]
        return arrays, values[0].device if is_torch_tensor(values[0]) else None

    def _validate_constants(self, literals: dict[str, str | None]) -> None:
        for path in literals | self.constants:
            if path not in self.constants and path not in self.defaults:
                raise TypeError(f"the predictor was built without the argument {path}")
            expected = self.constants.get(path, self.defaults.get(path))
            if expected is not None and literals.get(path, self.defaults.get(path)) != expected:
                raise TypeError(f"the predictor was built for {path}={expected}, and must be called so")


def name_arguments(
    parameters: Sequence[str], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> dict[str, Any]:
    names = [*parameters, *(f"args[{index}]" for index in range(len(args) - len(parameters)))]
    arguments = dict(zip(names, args, strict=False))
    if repeated_names := arguments.keys() & kwargs.keys():
        raise TypeError(f"the predictor got multiple values for the argument {min(repeated_names)}")
    return arguments | dict(kwargs)


def list_leaves(arguments: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, str | None]]:
    """Return the tensors in `arguments` by path, and the `repr` of each other leaf that is a literal."""
    tensors, literals = {}, {}
    for name, value in arguments.items():
        columns, tree = flatten_tree(value, _get_tensor_kind, name)
        for node in tree.walk():
            if node.kind == VALUE:
                literals[node.path] = node.literal
            elif node.kind != CONTAINER:
                tensors[node.path] = columns[node.column]
    return tensors, literals


def convert_input(path: str, value: Any, expected: TensorType) -> Array:
    """Floats are rounded to the input's dtype. Any other conversion must preserve every value."""
    if is_torch_tensor(value):
        value = value.detach().cpu()
        value = value.float() if value.is_floating_point() and value.element_size() < 4 else value
    array = np.asarray(value)
    dtype = np.dtype(expected.dtype)
    if array.ndim != expected.rank:
        raise InvalidBatch(f"{path} must have {expected.rank} dimensions, and its shape is {array.shape}")
    if array.dtype.kind not in CONVERTIBLE_KINDS[dtype.kind]:
        raise InvalidBatch(f"{path} must be {dtype}, and it is {array.dtype}")
    with np.errstate(over="ignore"):
        converted = np.require(array, dtype, ["C_CONTIGUOUS", "WRITEABLE"])  # as torch.from_numpy needs
    if array.dtype != dtype:
        is_changed = np.isinf(converted) != np.isinf(array) if array.dtype.kind == "f" else converted != array
        if is_changed.any():
            raise InvalidBatch(f"{path} must be {dtype}, which cannot represent {array[is_changed][0]}")
    return converted


def is_torch_tensor(value: Any) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def _get_tensor_kind(value: Any) -> str | None:
    return TENSOR if isinstance(value, np.ndarray | np.generic) or is_torch_tensor(value) else None
