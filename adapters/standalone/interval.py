"""Decides when a periodic task of training is due."""

import contextlib
from collections.abc import Iterator
from time import perf_counter


class Interval:
    def __init__(self, min_seconds: float, max_time_fraction: float, step_count: int | None = None) -> None:
        """With `step_count`, the task is due at each multiple of that, whatever time it takes."""
        self.min_seconds = min_seconds
        self.max_time_fraction = max_time_fraction
        self.step_count = step_count
        self.due_time = perf_counter() + min_seconds

    def is_due(self, step: int) -> bool:
        return step % self.step_count == 0 if self.step_count else perf_counter() >= self.due_time

    @contextlib.contextmanager
    def time_task(self) -> Iterator[None]:
        start_time = perf_counter()
        yield
        task_seconds = perf_counter() - start_time
        self.due_time = start_time + max(self.min_seconds, task_seconds / self.max_time_fraction)
