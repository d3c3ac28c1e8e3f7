"""Runs the workload's scheduler ahead of the steps, and tabulates the hyperparameters that it sets."""

import contextlib
import inspect
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook

from ...arrays import Array
from ...errors import BadWorkload
from ...step.options import Hyperparameter
from .optimizers import Optimizer, list_optimizers

MAX_STEP_COUNT = 100_000
MAX_GROUP_STEP_COUNT = 3_200_000  # a scheduler's time is proportional to the number of groups
CHUNK_FRACTION = 0.1  # the length of a chunk of steps, relative to all those before it
MIN_RATE = -1e-12  # a rate that decays to 0 may be rounded to below it
IMMUTABLE_TYPES = frozenset({float, int, bool, str, type(None)})

Key = tuple[int, str, int | None]  # the first three fields of a Hyperparameter
Entry = tuple[int, str]  # the index of a group, and a key in it


class UnscheduledEntry(Exception):
    """The scheduler changes an entry of `param_groups` that a float cannot represent."""

    def __init__(self, group: int, key: str) -> None:
        super().__init__(f"changes param_groups[{group}][{key!r}], which is not a float at every step")


@dataclass(frozen=True)
class Schedule:
    scheduled: list[Hyperparameter]
    initialized: list[Hyperparameter]
    table: Array  # a row for each step, and a column for each of `scheduled`
    end_error: Exception | None  # what ends the schedule after the last row, if it is finite


def has_scheduler(optimizer: torch.optim.Optimizer) -> bool:
    """Return whether an `LRScheduler` was created for `optimizer`."""
    return hasattr(optimizer.step, "_wrapped_by_lr_sched")


def create_schedulers(factory: Callable[..., Any], optimizer: Optimizer) -> list[Any]:
    """Return objects with a method `step()`."""
    schedulers = []
    for member in list_optimizers(optimizer):
        scheduler = factory(member)
        if scheduler is not None:
            _validate_scheduler(scheduler)
            schedulers.append(scheduler)
            member._opt_called = True  # or a scheduler warns that it is stepped before its optimizer
    return schedulers


def iterate_rows(schedulers: Sequence[Any], optimizer: Optimizer, read: Callable[[], Any]) -> Iterator[Any]:
    """Raise where the user's loop must have ended: at an invalid rate, or an error of the scheduler."""
    groups = optimizer.param_groups
    while True:
        validate_rates(groups)
        row = read()
        for scheduler in schedulers:
            scheduler.step()
        yield row


def validate_rates(groups: Sequence[dict[str, Any]]) -> None:
    for group in groups:
        rate = group.get("lr")
        if rate is not None and (isinstance(rate, complex) or not MIN_RATE <= rate < math.inf):
            raise ValueError(f"the scheduler sets the learning rate to {rate}")


def read_entries(optimizer: Optimizer) -> dict[Entry, Any]:
    """Return immutable copies of the entries of `param_groups`, other than the parameters."""
    groups = optimizer.param_groups
    entries = [(index, key) for index, group in enumerate(groups) for key in group if key != "params"]
    return dict(zip(entries, _read_values(groups), strict=True))


def tabulate_schedule(
    schedulers: Sequence[Any],
    optimizer: Optimizer,
    unscheduled: dict[Entry, Any],
    after_chunk: Callable[[], None],
) -> Schedule:
    """`unscheduled` has the entries from before `schedulers` were created. Raise `UnscheduledEntry`.

    `optimizer` is left at the end of the schedule, so it must not be one that trains.
    """
    groups = optimizer.param_groups
    first_entries = read_entries(optimizer)
    if removed := unscheduled.keys() - first_entries.keys():
        raise UnscheduledEntry(*min(removed))

    def read_row() -> list[Any]:
        row = _read_values(groups)
        if len(row) != len(first_entries):
            raise UnscheduledEntry(*min(read_entries(optimizer).keys() ^ first_entries.keys()))
        return row

    step_count = min(MAX_STEP_COUNT, MAX_GROUP_STEP_COUNT // len(groups))
    rows = itertools.islice(iterate_rows(schedulers, optimizer, read_row), step_count)
    columns: dict[Entry, list[Any]] = {}  # only of the entries that change
    row_count = 0
    end_error = None
    with register_optimizer_step_pre_hook(_refuse_optimizer_step):
        while row_count < step_count and not end_error:
            chunk, end_error = _read_chunk(rows, math.ceil((row_count + 1) * CHUNK_FRACTION))
            if end_error and not (row_count or chunk):
                raise end_error
            for (entry, first), values in zip(first_entries.items(), zip(*chunk, strict=True), strict=False):
                if entry not in columns and values.count(first) < len(values):
                    columns[entry] = [first] * row_count
                if entry in columns:
                    columns[entry] += values
            row_count += len(chunk)
            after_chunk()

    scheduled, initialized, table_columns = [], [], []
    for entry, first in first_entries.items():
        for key, column in _split_column(entry, columns.get(entry, [first]), unscheduled):
            hyperparameter = Hyperparameter(*key, low=float(column.min()), high=float(column.max()))
            if hyperparameter.key == "lr" or hyperparameter.low != hyperparameter.high:
                scheduled.append(hyperparameter)
                table_columns.append(np.broadcast_to(column, row_count))
            else:
                initialized.append(hyperparameter)
    return Schedule(
        scheduled, initialized, np.array(table_columns).reshape(-1, row_count).T.copy(), end_error
    )


def _validate_scheduler(scheduler: Any) -> None:
    with contextlib.suppress(AttributeError, TypeError):
        inspect.signature(scheduler.step).bind()
        if not isinstance(scheduler, torch.optim.Optimizer):
            return
    raise BadWorkload(
        "scheduler() must return a scheduler whose step() needs no metric or other argument, "
        f"not {type(scheduler).__name__}"
    )


def _refuse_optimizer_step(*_: Any) -> None:
    raise BadWorkload("the scheduler calls the optimizer's step(), which has already run. Remove that call")


def _read_chunk(rows: Iterator[Any], count: int) -> tuple[list[Any], Exception | None]:
    chunk: list[Any] = []
    try:
        chunk.extend(itertools.islice(rows, count))
    except (BadWorkload, UnscheduledEntry):
        raise
    except Exception as error:
        return chunk, error
    return chunk, None


def _read_values(groups: Sequence[dict[str, Any]]) -> list[Any]:
    return [
        value if type(value) in IMMUTABLE_TYPES else _copy_value(value)
        for group in groups
        for key, value in group.items()
        if key != "params"
    ]


def _copy_value(value: Any) -> Any:
    if isinstance(value, (tuple, list)):
        return tuple([item if type(item) in IMMUTABLE_TYPES else _copy_value(item) for item in value])
    if isinstance(value, (np.generic, np.ndarray, torch.Tensor)) and math.prod(value.shape) == 1:
        return value.item()
    return f"object {id(value)}"


def _split_column(
    entry: Entry, values: list[Any], unscheduled: dict[Entry, Any]
) -> Iterator[tuple[Key, Array]]:
    """Yield the values of each number in `entry` that is a rate, or that the scheduler sets."""
    first = values[0]
    is_rate = entry[1] == "lr" and first is not None
    is_new = entry not in unscheduled
    previous = unscheduled.get(entry)
    columns: list[tuple[int | None, Any, Any]] = [(None, values, previous)]
    if isinstance(first, tuple) and not is_new:
        if any(not isinstance(value, tuple) or len(value) != len(first) for value in [previous, *values]):
            raise UnscheduledEntry(*entry)
        columns = list(zip(itertools.count(), zip(*values, strict=True), unscheduled[entry]))
    for element, column, previous_value in columns:
        if not (is_rate or is_new) and column.count(previous_value) == len(column):
            continue
        types = set(map(type, column))
        # An optimizer may need an int, as Muon for `ns_steps`. A new constant is one such as `initial_lr`.
        accepts_floats = float in types or is_rate or (is_new and len(column) == 1)
        if not (types <= {float, int} and accepts_floats and np.isfinite(column).all()):
            raise UnscheduledEntry(*entry)
        yield (*entry, element), np.array(column, np.float64)
