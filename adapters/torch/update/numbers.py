"""Lets an optimizer that computes with Python's numbers be traced, with scalar tensors in their place."""

import contextlib
import functools
import math
import operator
from collections.abc import Callable, Iterable, Iterator
from types import ModuleType
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

MATH_FUNCTIONS = ("sqrt", "exp", "expm1", "log", "log1p", "sin", "cos", "tanh", "pow")
COMPARISONS = {name: getattr(operator, name) for name in ("lt", "le", "gt", "ge", "eq", "ne")}
# By operator, the keyword that scales its second operand. A tensor there would be read into Python.
SCALE_KEYWORDS = {"add": "alpha", "sub": "alpha", "addcmul": "value", "addcdiv": "value"}
FOREACH_PREFIX = "_foreach_"
# Where the tensor's method of the same name would reject an argument.
FOREACH_FUNCTIONS: dict[str, Any] = {
    "maximum": Tensor.clamp_min,
    "maximum_": Tensor.clamp_min_,
    "minimum": Tensor.clamp_max,
    "minimum_": Tensor.clamp_max_,
    "norm": torch.linalg.vector_norm,
    "pow": operator.pow,
}


class NumberMode(TorchFunctionMode):
    """A *number* is a scalar tensor that stands for a Python number. `item()` returns one."""

    def __init__(self) -> None:
        super().__init__()
        self.ranges: dict[Tensor, tuple[float, float] | None] = {}  # by number; None if unknown
        self.logarithms: dict[Tensor, Tensor] = {}  # of the tensors that are powers of a constant

    def add_number(self, tensor: Tensor, value_range: tuple[float, float] | None = None) -> Tensor:
        self.ranges[tensor] = value_range
        return tensor

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = dict(kwargs or {})
        name = getattr(func, "__name__", "")
        if func is Tensor.item:
            return self.add_number(args[0].reshape(()).clone() if args[0].ndim else args[0].clone())
        if func is torch.tensor and torch.is_tensor(args[0]):
            return args[0].to(**kwargs).clone()
        if (outcome := self._compare_range(name.strip("_"), args)) is not None:
            return outcome
        tensors = [value for value in (*args, *kwargs.values()) if torch.is_tensor(value)]
        if tensors and all(tensor in self.ranges for tensor in tensors):
            if name.startswith("__i") or (name.endswith("_") and not name.endswith("__")):
                args = (args[0].clone(), *args[1:])  # `rate *= 2` does not change the number in the group
            result = self._call_function(func, name, args, kwargs)
            is_new = torch.is_tensor(result) and not result.ndim and result not in self.ranges
            return self.add_number(result) if is_new else result
        return self._call_function(func, name, args, kwargs)

    def _compare_range(self, name: str, args: Any) -> bool | None:
        """Decide a test such as `momentum != 0`, if it has one outcome in the whole schedule."""
        if name == "bool":
            name, args = "ne", (args[0], 0)
        if name not in COMPARISONS or not torch.is_tensor(args[0]) or torch.is_tensor(args[1]):
            return None
        if not (value_range := self.ranges.get(args[0])):
            return None
        low, high = value_range
        nearest = min(max(args[1], low), high)
        outcomes = {COMPARISONS[name](value, args[1]) for value in (low, nearest, high)}
        return outcomes.pop() if len(outcomes) == 1 else None

    def _call_function(self, func: Any, name: str, args: Any, kwargs: Any) -> Any:
        # Python takes `1 - beta ** step` in float64. In float32 that expression would lose three digits.
        if name == "__rpow__" and not torch.is_tensor(args[1]) and args[1] > 0:
            logarithm = args[0] * math.log(args[1])
            power = logarithm.exp()
            self.logarithms[power] = logarithm
            return power
        if name == "__rsub__" and args[0] in self.logarithms and args[1] == 1:
            return -self.logarithms[args[0]].expm1()
        keyword = SCALE_KEYWORDS.get(name.removesuffix("_"))
        if keyword and torch.is_tensor(kwargs.get(keyword)):
            args = (args[0], args[1] * kwargs.pop(keyword), *args[2:])
        return func(*args, **kwargs)


def _run_per_tensor(name: str, *args: Any, **kwargs: Any) -> list[Tensor]:
    """Act as `torch._foreach_NAME`. No operator table has those, and some accept only Python's numbers."""
    function = FOREACH_FUNCTIONS.get(name) or getattr(Tensor, name)
    count = max(len(value) for value in args if isinstance(value, list | tuple))
    results = []
    for index in range(count):
        operands = [value[index] if isinstance(value, list | tuple) else value for value in args]
        scale = {"value": operands.pop()} if name.startswith("addc") and len(args) == 4 else {}
        results.append(function(*operands, **kwargs, **scale))
    return results


class _FloatType(type):
    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, float)

    def __call__(cls, value: Any = 0.0) -> Any:
        return value.item() if torch.is_tensor(value) else float(value)


class _Float(metaclass=_FloatType):
    """Replaces `float`, which must return a real one."""


def _extend_to_tensors(function: Callable[..., Any], replacement: Callable[..., Any]) -> Callable[..., Any]:
    def call_function(*args: Any, **kwargs: Any) -> Any:
        has_scalar = any(torch.is_tensor(value) and not value.ndim for value in args)
        return replacement(*args) if has_scalar else function(*args, **kwargs)

    return call_function


def _select_extremum(clamp: Callable[..., Tensor], *values: Any) -> Tensor:
    return functools.reduce(clamp, sorted(values, key=torch.is_tensor, reverse=True))


@contextlib.contextmanager
def accept_scalar_tensors(modules: Iterable[ModuleType]) -> Iterator[None]:
    """Make `torch._foreach_*`, and in `modules` `float`, `min`, `max` and `math`, take scalar tensors."""
    replacements: dict[Any, Any] = {
        getattr(math, name): _extend_to_tensors(
            getattr(math, name), operator.pow if name == "pow" else getattr(torch, name)
        )
        for name in MATH_FUNCTIONS
    }
    traced_math = ModuleType("math")
    vars(traced_math).update(
        vars(math), **{name: replacements[getattr(math, name)] for name in MATH_FUNCTIONS}
    )
    replacements[math] = traced_math
    replacements_by_id = {id(original): replacement for original, replacement in replacements.items()}
    builtins = {
        "float": _Float,
        "min": _extend_to_tensors(min, functools.partial(_select_extremum, torch.clamp_max)),
        "max": _extend_to_tensors(max, functools.partial(_select_extremum, torch.clamp_min)),
    }
    with contextlib.ExitStack() as stack:
        for name in [name for name in vars(torch) if name.startswith(FOREACH_PREFIX)]:
            run_per_tensor = functools.partial(_run_per_tensor, name.removeprefix(FOREACH_PREFIX))
            stack.enter_context(patch.object(torch, name, run_per_tensor))
        for module in modules:
            namespace = vars(module)
            changes = {name: value for name, value in builtins.items() if name not in namespace}
            for name, value in namespace.items():
                if id(value) in replacements_by_id:
                    changes[name] = replacements_by_id[id(value)]
            for name, value in changes.items():
                stack.enter_context(patch.object(module, name, value, create=True))
        yield
