"""Reads `param_groups` at each step. Some entries are inputs of a program, and the others are constants."""

import copy
import math
import sys
from collections.abc import Callable, Collection
from typing import Any

import numpy as np
import torch

from ...arrays import Array
from ...step.options import Hyperparameter
from ..update.eager import write_hyperparameters
from ..update.optimizers import Optimizer, list_parameters
from ..update.slots import is_number

PEAK_RATE_KEYS = ("lr", "initial_lr", "max_lr")
FALLBACK_RATE = 1e-3  # for the check, if the learning rate is 0 and nothing tells a later one
SECOND_PROBE_FACTOR = 0.75


def copy_groups(optimizer: Optimizer) -> list[dict[str, Any]]:
    return [
        {key: copy.copy(value) if isinstance(value, list | dict) else value for key, value in group.items()}
        for group in optimizer.param_groups
    ]


def find_variable_keys(optimizer: Optimizer) -> set[str]:
    """Return the keys that are likely to change: a scheduler's rate, and any tensor."""
    groups = optimizer.param_groups
    keys = {key for group in groups for key, value in group.items() if torch.is_tensor(value)}
    return keys | {"lr" for group in groups if "initial_lr" in group}


def choose_inputs(optimizer: Optimizer, keys: Collection[str]) -> list[Hyperparameter]:
    """Return the numbers under `keys`, each with the range in which the update takes its present branches.

    `optimizer` is stepped, so it must be a copy.
    """
    inputs = []
    for index, group in enumerate(optimizer.param_groups):
        for key in sorted(group.keys() & keys):
            is_sequence = isinstance(group[key], tuple | list)
            items: Any = list(enumerate(group[key])) if is_sequence else [(None, group[key])]
            if all(is_number(value) or torch.is_tensor(value) for _, value in items):
                inputs += [Hyperparameter(index, key, at, float(value), float(value)) for at, value in items]
    numbers = [_RecordingFloat(each.low) for each in inputs]
    write_hyperparameters(optimizer, inputs, numbers)
    for _ in range(2 if inputs else 0):  # the first step may create the optimizer's state, on other branches
        for parameter in list_parameters(optimizer):
            parameter.grad = torch.ones_like(parameter) if parameter.requires_grad else None
        optimizer.step()
    return [
        Hyperparameter(each.group, each.key, each.element, *number.find_range())
        for each, number in zip(inputs, numbers, strict=True)
    ]


def create_probe_table(optimizer: Optimizer, inputs: list[Hyperparameter]) -> Array:
    """Return two rows of values for the check. A rate is at its peak, since a warm-up may start from 0."""
    columns = []
    for each in inputs:
        group = optimizer.param_groups[each.group]
        value = float(group[each.key] if each.element is None else group[each.key][each.element])
        if each.key == "lr":
            value = max(float(group.get(key, 0)) for key in PEAK_RATE_KEYS) or FALLBACK_RATE
        columns.append(np.clip([value, SECOND_PROBE_FACTOR * value], each.low, each.high))
    return np.stack(columns, axis=1) if columns else np.empty((1, 0))


class HyperparameterReader:
    def __init__(self, optimizer: Optimizer, inputs: list[Hyperparameter]) -> None:
        self.optimizer = optimizer
        self.saved_groups = copy_groups(optimizer)
        self.inputs = [(each.group, each.key, each.element, each.low, each.high) for each in inputs]

    def read_values(self) -> list[float] | None:
        """Return the inputs' values, or None if the program was built for other settings."""
        groups = self.optimizer.param_groups
        saved_groups = self.saved_groups
        values = []
        try:
            for index, key, element, low, high in self.inputs:
                entry = saved_groups[index][key] = groups[index][key]
                value = float(entry if element is None else entry[element])
                if not low <= value <= high:
                    return None
                values.append(value)
            return values if groups == saved_groups else None
        except (LookupError, TypeError, RuntimeError):  # the last is from comparing two different parameters
            return None

    def find_changed_keys(self) -> set[str]:
        return {
            key
            for group, saved in zip(self.optimizer.param_groups, self.saved_groups, strict=False)
            for key in (group.keys() & saved.keys()) - {"params"}
            if torch.is_tensor(group[key]) or group[key] != saved[key]
        }


def _record_comparison(compare: Callable[[float, Any], bool]) -> Callable[["_RecordingFloat", Any], bool]:
    def compare_and_record(self: "_RecordingFloat", other: Any) -> bool:
        if isinstance(other, int | float):
            self.thresholds.add(float(other))
        return compare(self, other)

    return compare_and_record


class _RecordingFloat(float):
    """Records the numbers that it is compared with: a trace has one side of `momentum != 0`."""

    def __init__(self, _: float) -> None:
        self.thresholds: set[float] = set()

    __lt__ = _record_comparison(float.__lt__)
    __le__ = _record_comparison(float.__le__)
    __gt__ = _record_comparison(float.__gt__)
    __ge__ = _record_comparison(float.__ge__)
    __eq__ = _record_comparison(float.__eq__)
    __ne__ = _record_comparison(float.__ne__)
    __hash__ = float.__hash__

    def __bool__(self) -> bool:
        return self != 0

    def find_range(self) -> tuple[float, float]:
        value = float(self)
        if value in self.thresholds:
            return value, value
        low = max((each for each in self.thresholds if each < value), default=-math.inf)
        high = min((each for each in self.thresholds if each > value), default=math.inf)
        # The neighbour of 0 is subnormal, and importing MegEngine makes the processor treat that as 0.
        smallest = sys.float_info.min
        return (
            math.nextafter(low, value) if low else smallest,
            math.nextafter(high, value) if high else -smallest,
        )
