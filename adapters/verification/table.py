"""A table as NumPy columns, since an adopted directory has no pandas."""

import collections
import math
import statistics
from collections.abc import Sequence
from dataclasses import fields
from typing import Any

import numpy as np

from ..arrays import Array
from ..worker.replies import TensorDistance

Table = dict[str, Array]


def tabulate_distances(distances_by_step: dict[int, list[TensorDistance]]) -> Table:
    """Return the fields of `TensorDistance`, `step`, and a `discontinuity` of 0."""
    rows = [distance for distances in distances_by_step.values() for distance in distances]
    table = {
        field.name: np.array([getattr(row, field.name) for row in rows]) for field in fields(TensorDistance)
    }
    steps = [step for step, distances in distances_by_step.items() for _ in distances]
    return table | {"step": np.array(steps), "discontinuity": np.zeros(len(rows))}


def select_rows(table: Table, mask: Array) -> Table:
    return {name: column[mask] for name, column in table.items()}


def map_keys(keys: Array, values_by_key: dict[str, float]) -> Array:
    """Return the value of each of `keys`, or NaN if it has none."""
    return np.array([values_by_key.get(key, math.nan) for key in keys.tolist()])


def compute_group_medians(keys: Array, values: Array) -> dict[str, float]:
    """Return the median of `values` by key. NaN is skipped."""
    groups = collections.defaultdict(list)
    for key, value in zip(keys.tolist(), values.tolist(), strict=True):
        if not math.isnan(value):
            groups[key].append(value)
    return {key: statistics.median(group) for key, group in groups.items()}


def compute_group_sums(keys: Sequence[Any], values: Array) -> Array:
    """Return for each row the sum of `values` over the rows with its key. NaN is skipped."""
    indices: dict[Any, int] = {}
    groups = np.array([indices.setdefault(key, len(indices)) for key in keys])
    return np.bincount(groups, weights=np.where(np.isnan(values), 0, values))[groups]
