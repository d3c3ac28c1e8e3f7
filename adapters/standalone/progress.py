"""Reports the progress of an adopted `train.py`, and writes its `--losses`."""

import datetime
import math
import sys
from time import perf_counter
from typing import SupportsFloat

from .console import is_terminal, print_line, print_status
from .options import Options
from .output_files import LossFile

READ_INTERVAL_SECONDS = 0.5  # reading a loss waits for the device
LOG_INTERVAL_SECONDS = 30
WARM_UP_STEP_COUNT = 2  # an eager step, and then the one that compiles


class Progress:
    def __init__(self, options: Options, step: int, loss: float) -> None:
        """`step` and `loss` are those of the checkpoint that is resumed."""
        self.options = options
        self.loss_file = LossFile(options.losses, step, loss) if options.losses else None
        self.step = step
        self.loss = loss
        self.unread_losses: list[SupportsFloat] = []
        self.read_time = self.log_time = -math.inf
        self.warm_step = step + WARM_UP_STEP_COUNT
        # The steps are timed from the end of `start_step`, and `data_seconds` is the loader's total by then.
        self.start_step, self.start_time, self.start_data_seconds = step, perf_counter(), 0.0

    def add_step(self, loss: SupportsFloat, epoch: int, data_seconds: float) -> None:
        """`data_seconds` is the total time that training has waited for batches."""
        self.step += 1
        self.unread_losses.append(loss)
        if self.step <= self.warm_step or perf_counter() >= self.read_time + READ_INTERVAL_SECONDS:
            self.read_losses()
            if is_terminal(sys.stdout):
                print_status(self._format_status(epoch))
            elif self.read_time >= self.log_time + LOG_INTERVAL_SECONDS:
                self.log_time = self.read_time
                print_line(self._format_status(epoch))
            if self.step <= self.warm_step:
                self.start_step, self.start_time = self.step, perf_counter()
                self.start_data_seconds = data_seconds

    def read_losses(self) -> None:
        losses, self.unread_losses = self.unread_losses, []
        if losses:
            self.loss = float(losses[-1])
            if self.loss_file:
                self.loss_file.append(map(float, losses))
        self.read_time = perf_counter()

    def print_summary(self, compiled_step_count: int, data_seconds: float) -> None:
        """Call `read_losses` first."""
        text = (
            f"{self.step} steps ({compiled_step_count} compiled in this process), last loss {self.loss:.4f}"
        )
        if self.step > self.start_step:
            data_seconds -= self.start_data_seconds
            step_seconds = (self.read_time - self.start_time - data_seconds) / (self.step - self.start_step)
            text += f", {1000 * step_seconds:.4g} ms a step, and {data_seconds:.1f} s in all waiting for data"
        print_line(text)

    def _format_status(self, epoch: int) -> str:
        epoch_count, step_count = self.options.epochs, self.options.steps
        parts = [
            f"epoch {epoch}/{epoch_count}" if epoch_count else f"epoch {epoch}",
            f"step {self.step}/{step_count}" if step_count else f"step {self.step}",
            f"loss {self.loss:.4f}",
        ]
        if self.step > self.warm_step:
            rate = (self.step - self.start_step) / (self.read_time - self.start_time)
            parts.append(f"{rate:.{0 if rate >= 100 else 2}f} steps/s")
            if step_count and not epoch_count:
                parts.append(f"{datetime.timedelta(seconds=round((step_count - self.step) / rate))} left")
        return ", ".join(parts)
