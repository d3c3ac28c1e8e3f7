"""Keeps a random train/test split fixed in every epoch, when `data()` makes it during iteration.

An iterator samples its split, its order and its augmentation from the same global generators, so one seed
per epoch would repeat all three. The split is the part that `test_data()` samples too. Each epoch therefore
starts from the seed, and a generator is reseeded at the last state that both functions pass through.
"""

import collections
import contextlib
import dis
import functools
import itertools
import os
import random
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from types import FrameType
from typing import Any, TypeVar

import numpy as np
import torch
from torch.utils.data import dataloader, sampler

from ...job import Job
from ...user_code import is_user_file
from ...workspace import Workspace
from ..workload.batches import TEST_SOURCE, Batch, iterate_batches
from ..workload.loader import import_workload, seed_generators

LOADER_FILES = (dataloader.__file__, sampler.__file__)  # they sample only an order and worker seeds
MAX_TEST_EPOCH_COUNT = 2  # limits the pass over test_data(), which may be endless, in training epochs


@dataclass(frozen=True)
class Generator:
    """A global random number generator."""

    get_state: Callable[[], Any]
    set_state: Callable[[Any], object]
    seed: Callable[[int], object]
    hash_state: Callable[[], int]


def _hash_numpy_state() -> int:
    _, key, *position = np.random.get_state()
    return hash((np.asarray(key).tobytes(), *position))


GENERATORS = (
    Generator(random.getstate, random.setstate, random.seed, lambda: hash(random.getstate())),
    Generator(np.random.get_state, np.random.set_state, np.random.seed, _hash_numpy_state),
    Generator(
        torch.get_rng_state,
        torch.set_rng_state,
        torch.default_generator.manual_seed,
        lambda: hash(torch.get_rng_state().numpy().tobytes()),
    ),
)
Item = TypeVar("Item")
States = dict[Generator, Any]
Observer = Callable[[bool], None]  # its argument: whether a DataLoader made the latest call


def derive_seed(seed: int, epoch: int) -> int:
    return int(np.random.SeedSequence([seed, epoch]).generate_state(1)[0])


def _get_states(generators: Iterable[Generator]) -> States:
    return {generator: generator.get_state() for generator in generators}


def _set_states(states: States) -> None:
    for generator, state in states.items():
        generator.set_state(state)


@contextlib.contextmanager
def _use_states(states: States) -> Iterator[None]:
    """Sample from `states`, and advance them in place. Then restore the states of any other pass."""
    outer_states = _get_states(states)
    _set_states(states)
    try:
        yield
    finally:
        states.update(_get_states(states))
        _set_states(outer_states)


def iterate_with_private_states(items: Iterator[Item]) -> collections.abc.Generator[Item, None, None]:
    """Keep the random numbers of `items` apart from those that are sampled between them."""
    states = _get_states(GENERATORS)
    while True:
        with _use_states(states):
            item = next(items, None)
        if item is None:
            return
        yield item


@contextlib.contextmanager
def _trace_calls(workspace: Workspace, observe: Observer) -> Iterator[None]:
    """Call `observe` before each call that the user's code or a DataLoader makes, and once at the end."""
    pid = os.getpid()
    previous_trace = sys.gettrace()
    is_in_loader = False
    is_traced = functools.cache(
        lambda filename: filename in LOADER_FILES or is_user_file(workspace, filename)
    )

    def trace_frame(frame: FrameType, event: str, _: object) -> Any:
        nonlocal is_in_loader
        code = frame.f_code
        if os.getpid() != pid:  # a forked DataLoader worker
            sys.settrace(None)
        elif event == "call":
            if not is_traced(code.co_filename):
                return None
            frame.f_trace = trace_frame
            frame.f_trace_lines = False
            frame.f_trace_opcodes = True
        elif event == "opcode" and dis.opname[code.co_code[frame.f_lasti]].startswith("CALL"):
            observe(is_in_loader)
            is_in_loader = code.co_filename in LOADER_FILES
        return trace_frame

    sys.settrace(trace_frame)
    try:
        yield
    finally:
        sys.settrace(previous_trace)
    observe(is_in_loader)


@dataclass
class StateLog:
    """By generator, the hashes of the states that it passed through."""

    latest: dict[Generator, int]
    sampled: dict[Generator, list[int]] = field(default_factory=dict)  # except by a DataLoader

    @classmethod
    def from_states(cls, states: States) -> "StateLog":
        with _use_states(states):
            return cls({generator: generator.hash_state() for generator in states})

    def record_states(self, is_in_loader: bool) -> None:
        for generator, previous_hash in self.latest.items():
            self.latest[generator] = state_hash = generator.hash_state()
            if state_hash != previous_hash and not is_in_loader:
                self.sampled.setdefault(generator, []).append(state_hash)


class DataPass:
    """One pass over a data source, on private generator states. It is traced up to its first batch."""

    def __init__(
        self, job: Job, read: Callable[[], Iterator[Batch]], states: States, observe: Observer
    ) -> None:
        self.states = states
        with _use_states(states), _trace_calls(job.workspace, observe):
            self.remaining = read()
            self.first_batch = next(self.remaining, None)

    def __iter__(self) -> Iterator[Batch]:
        batch = self.first_batch
        while batch is not None:
            yield batch
            with _use_states(self.states):
                batch = next(self.remaining, None)


class FixedSplit:
    """Epochs over an iterable `data`, which `data()` has just returned, for a file with `test_data()`."""

    def __init__(self, job: Job, data: Iterable[Any], read_batches: Callable[[Any], Iterator[Batch]]) -> None:
        self.job = job
        self.has_found_split = False
        workload = import_workload(job)
        data_states = _get_states(GENERATORS)
        seed_generators(job.config.seed)
        seeded_states = _get_states(GENERATORS)
        self.test_log = StateLog.from_states(seeded_states)

        def read_test_batches() -> Iterator[Batch]:
            batches = iterate_batches(
                workload.test_data(), TEST_SOURCE, job.spec.batch_size, job.spec.signature
            )
            return (batch for batch, _ in batches)

        self.test_pass = DataPass(job, read_test_batches, dict(seeded_states), self.test_log.record_states)
        _set_states(data_states)

        # An iterator is exhausted after one epoch, so data() is called again for each.
        is_iterator = isinstance(data, Iterator)
        self.read_batches = lambda: read_batches(workload.data() if is_iterator else data)
        start_states = seeded_states if is_iterator else data_states
        self.start_states = {generator: start_states[generator] for generator in self.test_log.sampled}
        # By generator, the hash of its state after the split. None: the split lasts for the whole epoch.
        self.split_ends: dict[Generator, int | None] = {}

    def iterate_epoch(self, number: int) -> Iterator[Batch]:
        if number == 1:
            return self._iterate_first_epoch()
        if not self.has_found_split:  # a resumed run starts at a later epoch
            collections.deque(self._iterate_first_epoch(), maxlen=0)
        seed = derive_seed(self.job.config.seed, number)
        seed_generators(seed)
        return self._iterate_later_epoch(seed)

    def _iterate_first_epoch(self) -> Iterator[Batch]:
        """Sample everything from the seed, as verification did, and find `split_ends`."""
        log = StateLog.from_states(self.start_states)
        data_pass = DataPass(self.job, self.read_batches, dict(self.start_states), log.record_states)
        batch_count = 0
        for batch in data_pass:
            batch_count += 1
            yield batch
        self.has_found_split = True
        input_count = self.job.spec.signature.input_count
        if _has_equal_inputs(data_pass.first_batch, self.test_pass.first_batch, input_count):
            return  # both functions synthesize the same examples, and split nothing
        for _ in itertools.islice(self.test_pass, MAX_TEST_EPOCH_COUNT * batch_count):
            pass
        data_end = StateLog.from_states(data_pass.states).latest
        test_end = StateLog.from_states(self.test_pass.states).latest
        for generator, state_hashes in log.sampled.items():
            test_hashes = set(self.test_log.sampled[generator])
            shared_hashes = [state_hash for state_hash in state_hashes if state_hash in test_hashes]
            if shared_hashes:
                has_advanced_after_first_batch = data_end[generator] != log.latest[generator]
                is_streamed = has_advanced_after_first_batch and data_end[generator] == test_end[generator]
                self.split_ends[generator] = None if is_streamed else shared_hashes[-1]

    def _iterate_later_epoch(self, seed: int) -> Iterator[Batch]:
        pending = {generator: end for generator, end in self.split_ends.items() if end is not None}

        def reseed_after_split(_: bool) -> None:
            for generator, split_end in list(pending.items()):
                if generator.hash_state() == split_end:
                    generator.seed(seed)
                    del pending[generator]

        states = {generator: self.start_states[generator] for generator in self.split_ends}
        return iter(DataPass(self.job, self.read_batches, states, reseed_after_split))


def _has_equal_inputs(batch: Batch | None, other: Batch | None, input_count: int) -> bool:
    return batch is not None and other is not None and all(map(torch.equal, batch[:input_count], other))
