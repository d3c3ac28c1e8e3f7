"""Detects whether iterating `data()` changes state that a later epoch could depend on."""

import pickle
import random
from collections.abc import Iterator
from multiprocessing.sharedctypes import SynchronizedBase
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset, Sampler

from ...job import Job
from .mutables import Contents, is_instance
from .snapshot import Snapshot

MAX_COUNTER_BYTES = 64  # a larger tensor holds examples, and the checksum of the batches covers those
GENERATOR_TYPES = (random.Random, np.random.Generator, np.random.RandomState, torch.Generator)


class DataState:
    def __init__(self, job: Job, data: Any) -> None:
        self.step_variables = job.spec.logging_variables  # which a checkpoint restores
        # Each epoch has a new iterator.
        sources = () if isinstance(data, Iterator) else tuple(_iterate_sources(data, set()))
        self.snapshot = Snapshot(job.workspace, {"data()": sources}, copies_tensors=False)
        objects = self.snapshot.list_objects()
        self.counters = [
            Contents(each)
            for each in objects
            if type(each) in (torch.Tensor, np.ndarray) and each.nbytes <= MAX_COUNTER_BYTES
        ]
        self.opaque = self.snapshot.opaque + [
            each for each in objects if is_instance(each, (*GENERATOR_TYPES, SynchronizedBase))
        ]
        self.opaque_state = self._serialize_opaque_objects()

    def has_changed(self) -> bool:
        """State that cannot be compared counts as changed."""
        return (
            self.opaque_state is None
            or self.opaque_state != self._serialize_opaque_objects()
            or any(counter.has_changed() for counter in self.counters)
            or any(change.description not in self.step_variables for change in self.snapshot.find_changes())
        )

    def _serialize_opaque_objects(self) -> list[bytes] | None:
        try:
            return [
                pickle.dumps(each.get_state().numpy() if isinstance(each, torch.Generator) else each)
                for each in self.opaque
            ]
        except (TypeError, RuntimeError, AttributeError, pickle.PicklingError):
            return None


def _iterate_sources(value: Any, visited_ids: set[int]) -> Iterator[Any]:
    """A snapshot does not search PyTorch's loaders, samplers and datasets, which may wrap the user's."""
    if id(value) in visited_ids:
        return
    visited_ids.add(id(value))
    yield value
    if is_instance(value, DataLoader | Dataset | Sampler):
        for name, attribute in vars(value).items():
            is_group = name == "datasets" and isinstance(attribute, list | tuple)  # as in a ConcatDataset
            for item in attribute if is_group else [attribute]:
                yield from _iterate_sources(item, visited_ids)
