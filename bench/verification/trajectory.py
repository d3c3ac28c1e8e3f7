"""Runs a backend through the verified steps, and saves one state at a time."""

import itertools
import math
from collections.abc import Iterator
from pathlib import Path

from adapters.spec import Spec
from adapters.worker.requests import ComputeStateChecksum, LoadState, RecordSteps, SaveState
from bench.workers.process import Worker

STEP_COUNT = 10
MIN_CALLS = 2  # so that the state passes from one call to the next


class Trajectory:
    """Steps are numbered from 1. Step N uses probe N - 1, and leads to state N, whose key is `str(N)`."""

    def __init__(self, worker: Worker, steps_per_call: int) -> None:
        self.worker = worker
        self.is_loop = steps_per_call > 1
        call_count = max(math.ceil(STEP_COUNT / steps_per_call), MIN_CALLS)
        self.batches = dict(enumerate(_choose_batches(worker.context.spec, call_count * steps_per_call), 1))
        self.calls = list(itertools.batched(self.batches, steps_per_call))
        self.initial_file = worker.context.workspace.get_state_file(worker.context.config)
        self.checksums: tuple[int, ...] = ()  # of the last complete run

    def compute_checksums(self) -> tuple[int, ...]:
        """Run all steps, and save nothing."""
        for _ in self._run_calls(directory=None):
            pass
        return self.checksums

    def iterate_states(self, directory: Path) -> Iterator[Path]:
        """Yield the file of each step's state, which the next may overwrite. The results are saved too."""
        state_file = directory / "current.state"
        if not self.is_loop:
            for step in self._run_calls(directory):
                yield self._save_state(step, state_file)
            return
        # A call of several steps hides the states between them, so those steps are rerun one at a time. Every
        # result, and the state at the end of each call, remains that of the full-length call.
        end_files = [
            self._save_state(step, directory / f"{step}.state") for step in self._run_calls(directory)
        ]
        start_files = [self.initial_file, *end_files[:-1]]
        for steps, start_file, end_file in zip(self.calls, start_files, end_files, strict=True):
            self.worker.send(LoadState(start_file, key=str(steps[0] - 1)))
            for step in steps[:-1]:
                self.worker.send(RecordSteps([self.batches[step]], first_probe=step - 1, results_files=[]))
                yield self._save_state(step, state_file)
            yield end_file

    def recreate_state(self, step: int, directory: Path) -> Path:
        """Run the steps up to `step` again, and return the file of its state."""
        files = itertools.chain([self.initial_file], self.iterate_states(directory))
        return next(itertools.islice(files, step, None))

    def _run_calls(self, directory: Path | None) -> Iterator[int]:
        """Run freely from the initial state, and yield the last step of each call."""
        self.worker.send(LoadState(self.initial_file, key="0"))
        checksums = []
        for steps in self.calls:
            files = [get_results_file(directory, step) for step in steps] if directory else []
            request = RecordSteps([self.batches[step] for step in steps], steps[0] - 1, files)
            checksums.append(self.worker.send(request).value)
            yield steps[-1]
        self.checksums = (*checksums, self.worker.send(ComputeStateChecksum()).value)

    def _save_state(self, step: int, file: Path) -> Path:
        self.worker.send(SaveState(file, key=str(step)))
        return file


def get_results_file(directory: Path, step: int) -> Path:
    return directory / f"results{step}.npz"


def _choose_batches(spec: Spec, step_count: int) -> list[int]:
    """With variable shapes, go through them forward and backward, so that each meets two probes or more."""
    if spec.shapes is None:
        return [index % spec.batch_count for index in range(step_count)]
    batches = [itertools.cycle(spec.shapes.list_equal_steps(step)) for step in spec.shapes.sampled_steps]
    order = [*batches, *reversed(batches)]
    return [next(order[index % len(order)]) for index in range(max(step_count, len(order)))]
