"""Reads the batches of `data()` that a benchmark uses."""

import itertools
import statistics
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from types import ModuleType
from typing import Any, TypeVar

import numpy as np
from torch.utils.data import DataLoader

from ...errors import BadWorkload
from ...job import Job
from ...step.batch_signature import BatchSignature
from ..python_state.snapshot import Snapshot, Variable
from ..workload import batches as reader
from ..workload.batches import TRAINING_SOURCE, Batch, SignedBatch
from ..workload.entry_points import is_used
from ..workload.loader import import_workload, seed_generators
from ..workload.loss_probes import record_model_inputs, resolve_values

DEFAULT_BATCH_SIZE = 32
VARIABLE_SHAPE_STEP_COUNT = 400  # read to find the shapes, if the batches may differ
LOOKAHEAD_COUNT = 12  # batches of an iterator that decide whether it can be cut to another batch size

Item = TypeVar("Item")


@dataclass(frozen=True)
class WorkloadData:
    batches: list[Batch]  # full micro-batches only; in inference, without their targets
    signature: BatchSignature
    batch_size: int  # the mean, if it varies
    changed_variables: list[Variable]  # while the batches after the first were read


def read_data(
    job: Job,
    requested_batch_size: int | None,
    accumulation_steps: int,
    min_step_count: int,
    max_step_count: int,
) -> WorkloadData:
    workload = import_workload(job)
    seed_generators(job.config.seed)
    data = workload.data()
    snapshots: list[Snapshot] = []

    def take_snapshot_after_first(items: Iterable[Item]) -> Iterator[Item]:
        for item in items:
            if not snapshots:
                snapshots.append(Snapshot(job.workspace, {}))
            yield item

    min_count = min_step_count * accumulation_steps
    batch_size = _choose_batch_size(workload, data, requested_batch_size)
    prebatched_size = None
    if reader.is_collated(data) or reader.is_in_memory(data) or not isinstance(data, Iterable):
        remaining = reader.iterate_batches(data, TRAINING_SOURCE, batch_size, drop_last=True)
        remaining = take_snapshot_after_first(remaining)
    else:
        groups = take_snapshot_after_first(reader.iterate_groups(data, TRAINING_SOURCE))
        first_groups = reader.take_batches(groups, 1, max(min_count, LOOKAHEAD_COUNT))
        prebatched_size = _find_prebatched_size(workload, first_groups, requested_batch_size, batch_size)
        groups = itertools.chain(first_groups, groups)
        if prebatched_size:
            remaining = reader.drop_short_batch(groups)
        else:
            remaining = reader.cut_batches(groups, TRAINING_SOURCE, batch_size, drop_last=True)

    batches = reader.take_batches(remaining, min_count, min_count)
    shapes = {tuple(tensor.shape for tensor in batch) for batch, _ in batches}
    if len(shapes) > 1 or reader.has_collate_function(data):  # which may pad data that is sorted by length
        max_step_count = max(max_step_count, VARIABLE_SHAPE_STEP_COUNT)
    remaining = itertools.chain(batches, remaining)
    batches = reader.take_batches(remaining, min_count, max_step_count * accumulation_steps)
    if not batches:
        raise BadWorkload(_describe_shortage(workload, batch_size))
    if len(batches) < accumulation_steps:
        raise BadWorkload(
            f"data() has {len(batches)} full batches, and ACCUMULATION_STEPS is {accumulation_steps}"
        )
    del batches[len(batches) - len(batches) % accumulation_steps :]
    changed_variables = snapshots[0].find_changes()

    tensors, signature = _resolve_inputs(job, batches)
    signature = replace(signature, is_prebatched=bool(prebatched_size))
    return WorkloadData(tensors, signature, prebatched_size or batch_size, changed_variables)


def _resolve_inputs(job: Job, batches: list[SignedBatch]) -> tuple[list[Batch], BatchSignature]:
    """Return the tensors that a step takes, and their signature in a form that can be saved."""
    tensors = [batch for batch, _ in batches]
    signature = resolve_values(job, batches) if batches[0][1].tree else batches[0][1]
    if job.config.is_training or signature.is_model_call:
        return tensors, signature
    if signature.tree:
        return _resolve_inputs(job, record_model_inputs(job, tensors, signature))
    return [batch[: signature.input_count] for batch in tensors], signature


def _choose_batch_size(workload: ModuleType, data: Any, requested_size: int | None) -> int:
    loader_size = getattr(data.batch_sampler, "batch_size", None) if isinstance(data, DataLoader) else None
    batch_size = requested_size or getattr(workload, "BATCH_SIZE", loader_size or DEFAULT_BATCH_SIZE)
    if not isinstance(batch_size, int | np.integer) or batch_size < 1:
        raise BadWorkload(f"BATCH_SIZE must be an integer of at least 1, not {batch_size!r}")
    return int(batch_size)


def _find_prebatched_size(
    workload: ModuleType, groups: list[SignedBatch], requested_size: int | None, batch_size: int
) -> int | None:
    """Return the batch size of an iterator whose `groups` are used as they come, or None to cut them."""
    if not groups:
        return None
    batches = [batch for batch, _ in reader.drop_short_batch(iter(groups))]
    shapes = reader.get_example_shapes(batches[0])
    ragged_batch = next((batch for batch, _ in groups if reader.get_example_shapes(batch) != shapes), None)
    has_rows = all(reader.count_rows(batch) is not None for batch in batches)
    tree = groups[0][1].tree
    if not (tree or ragged_batch):
        return None

    # The first dimension need not be the batch's, so a BATCH_SIZE that the file itself reads comes first.
    file_size = _choose_batch_size(workload, None, None) if hasattr(workload, "BATCH_SIZE") else None
    is_file_size_used = file_size is not None and is_used(workload, "BATCH_SIZE")
    row_counts = [next((len(tensor) for tensor in batch if tensor.ndim), 1) for batch in batches]
    size = mean_row_count = max(round(statistics.mean(row_counts)), 1)
    is_dimension = all(file_size in tensor.shape for batch in batches for tensor in batch if tensor.ndim)
    if file_size and (is_dimension or (is_file_size_used and not has_rows)):
        size = file_size
    required_size = requested_size or (None if is_file_size_used else file_size)
    if required_size in (None, size):
        return size
    if ragged_batch:
        raise BadWorkload(reader.describe_ragged_batches(batches[0], ragged_batch, batch_size))
    if size != mean_row_count or not has_rows:
        raise BadWorkload(
            f"the batches of data() cannot be cut again to a batch size of {batch_size}, since their tensors "
            "have no common batch dimension 0. Return a DataLoader with a batch_size, or leave it unset"
        )
    return None


def _describe_shortage(workload: ModuleType, batch_size: int) -> str:
    examples = reader.iterate_batches(workload.data(), TRAINING_SOURCE, 1)
    example_count = sum(1 for _ in itertools.islice(examples, batch_size))
    return f"data() has {example_count} examples, fewer than one batch of {batch_size}"
