"""Live progress on a terminal, and plain lines on any other stream."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from typing import Self

from rich.console import Console, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

FIRST_PROCESS_WEIGHT = 3  # the first process compiles and trains, whereas later ones load the program
REFRESH_INTERVAL_S = 0.5
MIN_ESTIMATE_S = 5


class TerminalProgress:
    """Implements `bench.progress.Progress`. Work is measured as the sum of the stages' weights."""

    def __init__(self, console: Console) -> None:
        self.console = console
        self.subject = ""
        self._activity = ""
        self._stages_per_process = 0
        self._total_weight = 0
        self._completed_weight = 0
        self._finished_process_weight = 0
        self._running_weight = 0
        self._start_time = self._stage_start_time = time.monotonic()
        self._is_estimating = True
        self._live = Live(console=console, auto_refresh=False, transient=True, get_renderable=self._render)
        self._animation_lock = threading.Lock()
        self._closed = threading.Event()

    def __enter__(self) -> Self:
        if self.console.is_interactive:
            self._live.start()
            threading.Thread(target=self._animate, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()
        if self.console.is_interactive:
            self._live.stop()

    def print_message(self, message: RenderableType) -> None:
        self.console.print(message, soft_wrap=isinstance(message, str))

    def start_estimate(self, benchmark_count: int, process_count: int, cell_count: int) -> None:
        self._stages_per_process = cell_count + 1
        process_weights = FIRST_PROCESS_WEIGHT + process_count - 1
        self._total_weight = benchmark_count * self._stages_per_process * process_weights
        self._start_time = time.monotonic()

    def stop_estimate(self, subject: str) -> None:
        """Show `subject` without an estimate, for work that runs on another machine."""
        self.subject = subject
        self._total_weight = 0
        self._is_estimating = False

    def start_activity(self, activity: str, process_index: int | None = None) -> None:
        self._completed_weight += self._running_weight
        self._running_weight = 0 if process_index is None else _get_stage_weight(process_index)
        self._activity = f"{self.subject}: {activity}"
        self._stage_start_time = time.monotonic()
        if not self.console.is_interactive:
            estimate = self._format_estimate()
            self.print_message(f"{self._activity}, {estimate}" if estimate else self._activity)

    def finish_process(self, process_index: int) -> None:
        self._finished_process_weight += self._stages_per_process * _get_stage_weight(process_index)
        self._completed_weight = self._finished_process_weight
        self._running_weight = 0

    @contextlib.contextmanager
    def suspend_estimate(self) -> Iterator[None]:
        suspend_time = time.monotonic()
        self._is_estimating = False
        yield
        self._start_time += time.monotonic() - suspend_time
        self._stage_start_time = time.monotonic()
        self._is_estimating = True

    @contextlib.contextmanager
    def suspend_animation(self) -> Iterator[Callable[[], None]]:
        with self._animation_lock:
            yield self._refresh

    def _refresh(self) -> None:
        if self._live.is_started:
            self._live.refresh()

    def _animate(self) -> None:
        while not self._closed.wait(REFRESH_INTERVAL_S):
            with self._animation_lock:
                self._refresh()

    def _format_estimate(self) -> str:
        if not (self._completed_weight and self._is_estimating):
            return ""
        completed_s = self._stage_start_time - self._start_time
        total_s = completed_s * self._total_weight / self._completed_weight
        elapsed_s = time.monotonic() - self._start_time
        remaining_s = max(total_s - elapsed_s, MIN_ESTIMATE_S)
        if remaining_s > 90:
            return f"about {remaining_s / 60:.0f} min left"
        return f"about {5 * round(remaining_s / 5)} s left"

    def _render(self) -> RenderableType:
        stage_s = time.monotonic() - self._stage_start_time
        line = Table.grid(padding=(0, 1))
        line.add_row(
            ProgressBar(self._total_weight or None, self._completed_weight, width=16),
            Text(f"{self._activity} {stage_s:.0f} s", no_wrap=True, overflow="ellipsis"),
            Text(self._format_estimate(), style="cyan"),
        )
        return line


def _get_stage_weight(process_index: int) -> int:
    return FIRST_PROCESS_WEIGHT if process_index == 0 else 1
