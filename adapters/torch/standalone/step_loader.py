"""Loads each step's micro-batches in another process, from any position in the data."""

import contextlib
import itertools
import re
import zlib
from collections.abc import Generator, Iterator
from time import perf_counter
from typing import NamedTuple

import torch

from ...arrays import Array
from ...job import Job
from ...standalone.background import iterate_in_background
from ...standalone.console import print_line
from ...standalone.errors import TrainingError, convert_error, is_cuda_fork_error
from ..workload.batches import Batch
from ..workload.entry_points import is_used
from ..workload.loader import import_workload
from .epochs import Epochs
from .short_batches import ShortBatchFilter
from .split import iterate_with_private_states


class Position(NamedTuple):
    """The last batch that was read. Both numbers count from 1."""

    epoch: int = 1
    batch: int = 0
    checksum: int = 0  # of the epoch's batches up to this one
    first_checksum: int = 0  # of the first batch of epoch 1
    has_data_state: bool = False  # whether earlier epochs changed the state of `data()`


Item = tuple[Position, list[Array]]


class StepLoader:
    """Create it before the process starts threads or opens a device, which a forked process cannot use."""

    def __init__(self, job: Job, start: Position, epoch_count: int | None, accumulation_steps: int) -> None:
        self.job = job
        self.start = start
        self.epoch_count = epoch_count
        self.accumulation_steps = accumulation_steps
        self.wait_seconds = 0.0
        self.readers = contextlib.ExitStack()

    def __enter__(self) -> "StepLoader":
        try:
            self.remaining = self._seek_start()
        except BaseException:
            self.readers.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.readers.close()

    def __iter__(self) -> Iterator[tuple[Position, list[Batch]]]:
        """A step that is incomplete at the end of an epoch continues in the next."""
        micro_batches = []
        start_time = perf_counter()
        for position, arrays in self.remaining:
            if self.epoch_count and position.epoch > self.epoch_count:
                return
            micro_batches.append(_convert_to_tensors(arrays))
            if len(micro_batches) == self.accumulation_steps:
                self.wait_seconds += perf_counter() - start_time
                yield position, micro_batches
                micro_batches = []
                start_time = perf_counter()

    def _seek_start(self) -> Iterator[Item]:
        """Return the batches after `start`, by reading those before it again."""
        start = self.start
        first_epoch = 1 if start.has_data_state else start.epoch
        first_item, items = self._start_reader(first_epoch)
        self.example = _convert_to_tensors(first_item[1])
        if not start.batch:
            return itertools.chain([first_item], items)
        remaining = self._skip_batches(first_item, items)
        if not remaining and first_epoch > 1:
            # The data may have state that `DataState` does not reach.
            self.readers.close()
            remaining = self._skip_batches(*self._start_reader(1))
        if remaining:
            return remaining
        print_line(
            "data() gives other batches than before the checkpoint: it has changed, or has an unseeded "
            f"generator. Training continues after batch {start.batch} of epoch {start.epoch}."
        )
        self.readers.close()
        first_item, items = self._start_reader(first_epoch)
        return (item for item in itertools.chain([first_item], items) if item[0][:2] > start[:2])

    def _skip_batches(self, first_item: Item, items: Iterator[Item]) -> Iterator[Item] | None:
        """Return None unless the batches up to `start` are those that were trained on."""
        first_position = first_item[0]
        if first_position.epoch < self.start.epoch:
            if first_position.checksum != self.start.first_checksum:
                return None
            print_line(f"Reading epochs 1 to {self.start.epoch} again, to restore the state of data().")
        positions = (position for position, _ in itertools.chain([first_item], items))
        reached = next((position for position in positions if position[:2] >= self.start[:2]), None)
        return items if reached and reached[:3] == self.start[:3] else None

    def _start_reader(self, first_epoch: int) -> tuple[Item, Iterator[Item]]:
        items = self._read_items(first_epoch)
        self.readers.callback(items.close)
        return next(items), items

    def _read_items(self, first_epoch: int) -> Generator[Item, None, None]:
        """Continue in this process if the forked one turns out to need CUDA."""

        def produce_in_fork() -> Generator[Item, None, None]:
            torch.set_num_threads(1)  # OpenMP's threads do not survive a fork, and the cores are for the step
            return self._produce_items(first_epoch)

        last_position = Position()
        if not _depends_on_training(self.job):
            try:
                with contextlib.closing(iterate_in_background(produce_in_fork)) as items:
                    for last_position, arrays in items:
                        yield last_position, arrays
                return
            except TrainingError as error:
                if not is_cuda_fork_error(error):
                    raise
            print_line("Batches are loaded between steps, since a forked process cannot use CUDA.")
        for position, arrays in iterate_with_private_states(self._produce_items(first_epoch)):
            if position[:2] > last_position[:2]:
                yield position, arrays

    def _produce_items(self, first_epoch: int) -> Generator[Item, None, None]:
        """Yield the first batch, and then those from `start` on."""
        start = self.start
        first_checksum = start.first_checksum
        last_epoch = self.epoch_count and max(self.epoch_count, start.epoch)
        epochs = None
        has_data_state = False
        for epoch in itertools.islice(itertools.count(1), first_epoch - 1, last_epoch):
            batch_count = checksum = 0
            try:
                epochs = epochs or Epochs(self.job, ShortBatchFilter(self.job).accepts_batch)
                has_data_state = has_data_state or (epoch > first_epoch and epochs.has_state_changed())
                for batch in epochs.iterate_epoch(epoch):
                    batch_count += 1
                    arrays = [tensor.numpy() for tensor in batch]
                    for array in arrays:
                        checksum = zlib.crc32(array.data, checksum)
                    first_checksum = first_checksum or checksum
                    if (epoch, batch_count) == (first_epoch, 1) or (epoch, batch_count) >= start[:2]:
                        yield Position(epoch, batch_count, checksum, first_checksum, has_data_state), arrays
            except Exception as error:
                raise convert_error(
                    f"Stopped before batch {batch_count + 1} of epoch {epoch}", error
                ) from None
            if not batch_count:
                raise TrainingError(f"Epoch {epoch} of data() has no batch.")


def _depends_on_training(job: Job) -> bool:
    """Return whether `data()` may read a variable that the step changes. A fork would not see that."""
    names = (re.findall(r"\w+", description)[0] for description in job.spec.logging_variables)
    return any(is_used(import_workload(job), name, ("data",)) for name in names)


def _convert_to_tensors(arrays: list[Array]) -> Batch:
    """Copy them into aligned memory, since the rounding of some kernels depends on the alignment."""
    return [torch.from_numpy(array).clone() for array in arrays]
