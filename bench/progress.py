"""The interface through which lower layers report progress. `reporting/progress.py` implements it."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Protocol


class Progress(Protocol):
    """A run is benchmarks × processes × stages. A stage starts one cell, or times one worker group."""

    subject: str  # the prefix of each activity, such as a benchmark's title

    def print_message(self, message: str) -> None: ...

    def start_estimate(self, benchmark_count: int, process_count: int, cell_count: int) -> None:
        """Start estimating the remaining time. `cell_count` is that of the largest benchmark."""

    def start_activity(self, activity: str, process_index: int | None = None) -> None:
        """Show `activity`. With `process_index`, it is one of the stages that the estimate counts."""

    def finish_process(self, process_index: int) -> None:
        """Correct the estimate for skipped stages and for additional worker groups."""

    def suspend_estimate(self) -> AbstractContextManager[None]:
        """Exclude work whose duration the stages do not predict."""

    def suspend_animation(self) -> AbstractContextManager[Callable[[], None]]:
        """Redraw only when the yielded function is called, so that drawing takes no core from timed code."""
