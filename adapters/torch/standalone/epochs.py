"""Epochs over a workload's `data()`, for an adopted directory. Each has a seed, so any can be first."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, IterableDataset

from ...job import Job
from ..python_state.data_state import DataState
from ..workload import batches
from ..workload.batches import TRAINING_SOURCE, Batch, BatchFilter, SignedBatch
from ..workload.loader import import_workload, seed_generators
from .split import FixedSplit, derive_seed


class Epochs:
    def __init__(self, job: Job, accepts_short_batch: BatchFilter) -> None:
        self.job = job
        self.accepts_short_batch = accepts_short_batch
        self.workload = import_workload(job)
        seed_generators(job.config.seed)  # so that a random split is the one that was verified
        data = self.workload.data()
        if batches.is_map_style(data) and not batches.is_in_memory(data):
            data = DataLoader(data, batch_size=job.spec.batch_size, shuffle=True)
        if isinstance(data, DataLoader):
            data.pin_memory = False  # a forked process cannot use CUDA, and the batches are copied anyway
        self.data = data
        # A map-style dataset has been split by now. Any other source may be split in each iteration.
        is_map_style = isinstance(data, DataLoader) and not isinstance(data.dataset, IterableDataset)
        is_split = is_map_style or batches.is_in_memory(data)
        has_test_data = callable(getattr(self.workload, "test_data", None))
        self.split = FixedSplit(job, data, self._read_batches) if has_test_data and not is_split else None
        self.state = None if batches.is_in_memory(data) else DataState(job, data)

    def has_state_changed(self) -> bool:
        """Return whether the next epoch may differ from what a new `Epochs` would give for it."""
        return bool(self.state and self.state.has_changed())

    def iterate_epoch(self, number: int) -> Iterator[Batch]:
        """`number` counts from 1, and increases from call to call."""
        if self.split:
            return self.split.iterate_epoch(number)
        if batches.is_in_memory(self.data):
            shuffled = batches.filter_short_batch(self._shuffle_rows(number), self.accepts_short_batch)
            return (batch for batch, _ in shuffled)
        if number > 1:
            seed_generators(derive_seed(self.job.config.seed, number))
            if isinstance(self.data, Iterator):  # it is exhausted
                self.data = self.workload.data()
        return self._read_batches(self.data)

    def _read_batches(self, data: Any) -> Iterator[Batch]:
        spec = self.job.spec
        signed_batches = batches.iterate_batches(
            data,
            TRAINING_SOURCE,
            spec.batch_size,
            spec.signature,
            accepts_short_batch=self.accepts_short_batch,
        )
        return (batch for batch, _ in signed_batches)

    def _shuffle_rows(self, number: int) -> Iterator[SignedBatch]:
        columns, signature = self._columns
        batch_size = self.job.spec.batch_size
        order = np.random.default_rng([self.job.config.seed, number]).permutation(len(columns[0]))
        for start in range(0, len(order), batch_size):
            indices = order[start : start + batch_size]
            rows = [column[indices] for column in columns]
            yield batches.convert_columns(rows, signature, TRAINING_SOURCE), self.job.spec.signature

    @functools.cached_property
    def _columns(self) -> tuple[list[Any], Any]:
        columns, signature = batches.split_columns(self.data, TRAINING_SOURCE, is_whole_dataset=True)
        batches.validate_structure(self.job.spec.signature, signature, TRAINING_SOURCE)
        return [column if torch.is_tensor(column) else np.asarray(column) for column in columns], signature
