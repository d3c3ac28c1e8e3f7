"""Reads of a tensor's value into Python, such as `loss.item()`. A trace skips those that only feed logs."""

import contextlib
import math
from collections.abc import Callable, Container, Iterator
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from ...workspace import Workspace
from ..workload.source_locations import locate_caller
from .dataflow import Poison, PoisonEscape
from .snapshot import find_user_modules

READ_METHODS = (Tensor.item, Tensor.tolist, Tensor.numpy, Tensor.__float__)


class _ValuePoison(Poison):
    def __setitem__(self, *_: Any) -> None:
        raise PoisonEscape  # the array that `numpy()` returns shares the tensor's memory


class ScalarReadMode(TorchFunctionMode):
    """Returns poison for the reads at `skipped_locations`, and lists the locations of all reads."""

    def __init__(self, workspace: Workspace, skipped_locations: Container[str]) -> None:
        super().__init__()
        self.workspace = workspace
        self.skipped_locations = skipped_locations
        self.locations: list[str] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in READ_METHODS:
            location = locate_caller(self.workspace)
            self.locations.append(location)
            if location in self.skipped_locations:
                return self.skip_conversion() if func is Tensor.__float__ else _ValuePoison(self.workspace)
        return func(*args, **kwargs or {})

    def skip_conversion(self) -> float:
        return math.nan  # `__float__` must return a float


class _ScalarReadProbe(ScalarReadMode):
    def skip_conversion(self) -> float:
        raise PoisonEscape  # a NaN would pass through a branch unnoticed


@contextlib.contextmanager
def _redirect_float_to_item(workspace: Workspace) -> Iterator[None]:
    """In the user's modules, `float(tensor)` becomes `tensor.item()`, which can return poison."""

    def convert_to_float(value: Any = 0.0) -> Any:
        value = value.item() if torch.is_tensor(value) else value
        return value if isinstance(value, Poison) else float(value)

    with contextlib.ExitStack() as stack:
        for module in find_user_modules(workspace).values():
            stack.enter_context(patch.object(module, "float", convert_to_float, create=True))
        yield


def find_logging_reads(
    workspace: Workspace, locations: list[str], reset: Callable[[], None], run: Callable[[], list[Tensor]]
) -> list[str]:
    """Return those of the `locations` whose reads the results of `run` do not depend on."""
    logging_locations = []
    reset()
    expected = run()
    for location in locations:
        reset()
        with contextlib.suppress(Exception, PoisonEscape):
            with _ScalarReadProbe(workspace, [location]), _redirect_float_to_item(workspace):
                results = run()
            torch.testing.assert_close(results, expected, equal_nan=True)
            logging_locations.append(location)
    reset()
    return logging_locations
