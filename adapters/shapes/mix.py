"""The shapes in a workload's data, and the steps that represent them in verification and timing."""

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import Any

from ..errors import Unsupported

MAX_SHAPE_COUNT = 16  # of the steps, on a backend without dynamic shapes
SPREAD_COUNT = 5  # beyond that limit, the quantiles of the shapes' sizes that are verified
MAX_CYCLE_STEPS = 12
# A shorter cycle is used if it matches the data's cumulative frequencies and mean size this closely.
MAX_FREQUENCY_ERROR = 0.5 / MAX_CYCLE_STEPS
MAX_SIZE_ERROR = 0.01

Shape = tuple[tuple[int, ...], ...]  # of each tensor of a micro-batch, or of all the micro-batches of a step


def get_shape(tensors: Iterable[Any]) -> Shape:
    return tuple(tuple(tensor.shape) for tensor in tensors)


@dataclass(frozen=True)
class ShapeMix:
    """Shapes are numbered in the order of their first occurrence."""

    batch_shapes: list[list[list[int]]]  # the distinct shapes of the micro-batches
    steps: list[list[int]]  # for each step that was read, the index in `batch_shapes` of each micro-batch

    @cached_property
    def step_shapes(self) -> list[Shape]:
        """The shape of each step that was read."""
        return [sum(map(self.get_batch_shape, step), ()) for step in self.steps]

    @cached_property
    def first_steps(self) -> list[int]:
        """The first step of each distinct shape. A shape's index is its position in this list."""
        return sorted(map(self.step_shapes.index, set(self.step_shapes)))

    @cached_property
    def first_batches(self) -> list[int]:
        """The first micro-batch of each of `batch_shapes`."""
        indices = [index for step in self.steps for index in step]
        return [indices.index(index) for index in range(len(self.batch_shapes))]

    @property
    def count(self) -> int:
        return len(self.first_steps)

    @cached_property
    def step_sizes(self) -> list[int]:
        """The number of elements in each step's tensors, which is the estimate of its cost."""
        return [sum(map(math.prod, shape)) for shape in self.step_shapes]

    @cached_property
    def sampled_steps(self) -> list[int]:
        """A step of each shape. Beyond `MAX_SHAPE_COUNT`, each dimension's extremes and a spread of sizes."""
        if self.count <= MAX_SHAPE_COUNT:
            return self.first_steps
        ordered = sorted(self.first_steps, key=self._get_sort_key)
        steps = {ordered[index * (self.count - 1) // (SPREAD_COUNT - 1)] for index in range(SPREAD_COUNT)}
        for sizes in zip(*(itertools.chain(*shape) for shape in self.batch_shapes), strict=True):
            for extreme in (min(sizes), max(sizes)) if len(set(sizes)) > 1 else ():
                steps.add(self.first_batches[sizes.index(extreme)] // len(self.steps[0]))
        return sorted(steps)

    @cached_property
    def timed_steps(self) -> list[int]:
        """The cycle of steps that a block repeats: the shortest that has the frequencies of all the steps."""
        *short_cycles, longest_cycle = map(self._sample_strata, range(1, MAX_CYCLE_STEPS + 1))
        candidates = filter(self._has_matching_frequencies, short_cycles)
        return sorted(min([*candidates, longest_cycle], key=self._compute_size_error))

    def get_batch_shape(self, index: int) -> Shape:
        return tuple(map(tuple, self.batch_shapes[index]))

    def list_equal_steps(self, step: int) -> list[int]:
        """Return the steps that have the shape of `step`, starting with it."""
        indices = [*range(step, len(self.steps)), *range(step)]
        return [index for index in indices if self.step_shapes[index] == self.step_shapes[step]]

    def enforce_limit(self, preamble: str = "") -> None:
        if self.count > MAX_SHAPE_COUNT:
            combinations = " (combinations of their micro-batches' shapes)" if len(self.steps[0]) > 1 else ""
            raise Unsupported(
                f"{preamble}the first {len(self.steps)} steps have {self.count} shapes{combinations}, and "
                f"this backend needs a program for each, of which the limit is {MAX_SHAPE_COUNT}. "
                "Pad to fewer lengths, with pad_to_multiple_of or bucketing"
            )

    def _get_sort_key(self, step: int) -> tuple[int, Shape]:
        return self.step_sizes[step], self.step_shapes[step]

    def _sample_strata(self, length: int) -> list[int]:
        """Split the steps by size into `length` equal strata, and return the one nearest each one's mean."""
        step_count = len(self.steps)
        ordered = sorted(list(range(step_count)) * length, key=lambda step: (self._get_sort_key(step), step))
        cycle = []
        for start in range(0, len(ordered), step_count):
            stratum = ordered[start : start + step_count]
            mean_size = self._compute_mean_size(stratum)
            distances = [abs(self.step_sizes[step] - mean_size) for step in stratum]
            min_distance = min(distances)
            nearest = list(itertools.compress(stratum, (each == min_distance for each in distances)))
            cycle.append(nearest[len(nearest) // 2])
        return cycle

    def _has_matching_frequencies(self, cycle: list[int]) -> bool:
        cycle_shapes = [self.step_shapes[step] for step in cycle]
        differences = (
            cycle_shapes.count(shape) / len(cycle) - self.step_shapes.count(shape) / len(self.steps)
            for _, shape in sorted(map(self._get_sort_key, self.first_steps))
        )
        return all(abs(error) <= MAX_FREQUENCY_ERROR for error in itertools.accumulate(differences))

    def _compute_size_error(self, cycle: list[int]) -> float:
        """Errors up to `MAX_SIZE_ERROR` are equal, so that the shortest such cycle is the minimum."""
        return max(abs(self._compute_mean_size(cycle) / fmean(self.step_sizes) - 1), MAX_SIZE_ERROR)

    def _compute_mean_size(self, steps: list[int]) -> float:
        return fmean(self.step_sizes[step] for step in steps)


def find_shape_mix(micro_batches: Sequence[Sequence[Any]], accumulation_steps: int) -> ShapeMix | None:
    """Return None if all `micro_batches` have one shape."""
    indices_by_shape: dict[Shape, int] = {}
    indices = [
        indices_by_shape.setdefault(get_shape(batch), len(indices_by_shape)) for batch in micro_batches
    ]
    if len(indices_by_shape) == 1:
        return None
    return ShapeMix(
        batch_shapes=[[list(sizes) for sizes in shape] for shape in indices_by_shape],
        steps=[
            indices[start : start + accumulation_steps]
            for start in range(0, len(indices), accumulation_steps)
        ],
    )
