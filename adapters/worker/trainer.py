"""Runs one backend's `step` for warm-up, verification, learning and timed blocks."""

import collections
import functools
import itertools
import math
import re
import statistics
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from time import perf_counter
from typing import NamedTuple, TypeVar

import numpy as np

from ..arrays import Array, State, map_state, save_array_list, save_state
from ..backend import Backend, Tensor
from ..shapes.mix import Shape
from ..spec import RANDOM_KEY, format_slot_name
from . import replies
from .redaction import redact_profile
from .services import TrainerService

WINDOW_CALLS = 4
LONG_CALL_SECONDS = 0.1  # calls that take longer have a window of half as many
MAX_WINDOW_RATIO = 1.2  # of the median durations of two consecutive windows
SLOW_CALL_RATIO = 2.0  # a call this many times longer than a steady one is compiling or filling caches
MAX_WARM_UP_CALLS = 64  # on a noisy machine the windows may never agree
PROFILED_CALLS = 3
MAX_SAMPLED_ELEMENTS = 2**16  # of each tensor, for the norm of a random trial's update
# A result that takes this much longer to reach the host than a ready tensor does was not ready.
MAX_FETCH_DELAY_SECONDS = 5e-4

Item = TypeVar("Item")
Arguments = list[Tensor]  # of one call to `Backend.step`, on the device


class Step(NamedTuple):
    batch_index: int
    hyperparameters: list[float]


class Measurement(NamedTuple):
    seconds: float
    dispatch_seconds: float  # the part of `seconds` before the wait for the device
    compilation_count: int
    results: Sequence[Tensor]  # of the last call

    @property
    def overlap_seconds(self) -> float:
        return min(self.dispatch_seconds, self.seconds - self.dispatch_seconds)


def _get_window_size(durations: list[float]) -> int:
    return WINDOW_CALLS // 2 if min(durations, default=0) > LONG_CALL_SECONDS else WINDOW_CALLS


def _get_last_window(measurements: list[Measurement]) -> list[Measurement]:
    return measurements[-_get_window_size([call.seconds for call in measurements]) :]


def is_steady(durations: list[float]) -> bool:
    window_size = _get_window_size(durations)
    if len(durations) < 2 * window_size:
        return False
    earlier = durations[-2 * window_size : -window_size]
    later = durations[-window_size:]
    median = statistics.median(later)
    has_slow_call = max(earlier + later) > SLOW_CALL_RATIO * median
    return statistics.median(earlier) <= MAX_WINDOW_RATIO * median and not has_slow_call


def _is_warm(measurements: list[Measurement]) -> bool:
    is_compiling = any(call.compilation_count for call in _get_last_window(measurements))
    has_settled = is_steady([call.seconds for call in measurements]) and not is_compiling
    return has_settled or len(measurements) == MAX_WARM_UP_CALLS


def _take_cyclically(items: Iterable[Item], first: int, count: int) -> list[Item]:
    return list(itertools.islice(itertools.cycle(items), first, first + count))


def _time_fetch(fetch: Callable[[Tensor], Array], tensor: Tensor) -> tuple[float, Array]:
    start_time = perf_counter()
    array = fetch(tensor)
    return perf_counter() - start_time, array


def _compute_checksum(arrays: Iterable[Array]) -> replies.Checksum:
    checksum = 0
    for array in arrays:
        checksum = zlib.crc32(array.ravel().data, checksum)
    return replies.Checksum(checksum)


def _estimate_squared_distance(start: Array, end: Array) -> float:
    stride = math.ceil(start.size / MAX_SAMPLED_ELEMENTS) | 1  # an even one may meet few of the columns
    differences = np.subtract(end.ravel()[::stride], start.ravel()[::stride], dtype=np.float32)
    return stride * float(np.square(differences, dtype=np.float64).sum())


class Trainer(TrainerService):
    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.job = backend.job
        self.steps_per_call = backend.steps_per_call
        # Later compilations count only if a step causes them, and not `load` or `fetch`.
        self.graph_count = backend.compilations()
        self.random_key: State = {}
        self.ready_fetch_seconds: dict[tuple[int, ...], float] = {}  # by the shape of the result
        self.trained_step_count = 0  # by `train_steps`, since a state was loaded
        spec = self.job.spec
        batch_indices = spec.shapes.timed_steps if spec.shapes else range(spec.batch_count)
        step_count = math.ceil(len(batch_indices) / self.steps_per_call) * self.steps_per_call
        steps = [
            Step(batch, self.job.get_hyperparameters(index))
            for index, batch in enumerate(_take_cyclically(batch_indices, 0, step_count))
        ]
        self.calls = [self._load_arguments(call) for call in self.split_into_calls(steps)]
        self.cycle_shapes = (
            [spec.shapes.step_shapes[index] for index in batch_indices] if spec.shapes else [()]
        )
        self.relative_durations = [1.0]  # of the calls of a cycle, as multiples of their mean

    def warm_up(self) -> replies.WarmUpResult:
        """The shapes take turns, and each call is compared only with those of its shape."""
        self.load_state()
        calls = self._group_calls_by_shape()
        measurements: dict[Shape, list[Measurement]] = {shape: [] for shape in calls}
        while shapes := [shape for shape in calls if not _is_warm(measurements[shape])]:
            for shape in shapes:
                next_calls = _take_cyclically(calls[shape], len(measurements[shape]), 1)
                # The results are released at once, since they would add to the peak memory.
                measurements[shape].append(self._time_calls(next_calls)[0]._replace(results=()))
        windows = {shape: _get_last_window(history) for shape, history in measurements.items()}
        medians = {shape: statistics.median(call.seconds for call in windows[shape]) for shape in calls}
        call_seconds = statistics.fmean(medians[shape] for shape in self.cycle_shapes)
        self.relative_durations = [medians[shape] / call_seconds for shape in self.cycle_shapes]
        return replies.WarmUpResult(
            steps_per_call=self.steps_per_call,
            call_seconds=call_seconds,
            overlap_seconds=max(
                call.overlap_seconds for shape in self.cycle_shapes for call in windows[shape]
            ),
            unsteady_seconds=sum(
                call.seconds
                for shape, history in measurements.items()
                for call in history
                if call.seconds > SLOW_CALL_RATIO * medians[shape]
            ),
            graph_count=self.graph_count,
            cycle_call_count=len(self.cycle_shapes),
        )

    def count_settling_calls(self, call_seconds: float) -> replies.SettlingCalls:
        self.load_state()
        for index, factor in enumerate(_take_cyclically(self.relative_durations, 0, 2 * WINDOW_CALLS)):
            if (
                self._time_calls(self._get_calls(index, 1))[0].seconds
                <= SLOW_CALL_RATIO * factor * call_seconds
            ):
                return replies.SettlingCalls(index)
        return replies.SettlingCalls(2 * WINDOW_CALLS)

    def get_peak_memory(self) -> replies.PeakMemory:
        # The peak in `getrusage` is inherited from the host across fork and exec.
        host_kb = int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])
        device_bytes = self.backend.peak_device_bytes() or 0
        return replies.PeakMemory(host_mb=host_kb / 2**10, device_mb=device_bytes / 2**20)

    def observe_step(self) -> replies.GraphBreaks:
        calls = self._group_calls_by_shape().values()
        steps = [functools.partial(self._run_untimed, shape_calls[:1]) for shape_calls in calls]
        return replies.GraphBreaks(max(map(self.backend.observe, steps)))

    def profile_steps(self) -> None:
        directory = self.job.workspace.output_directory / "profile"
        directory.mkdir(exist_ok=True)
        calls = self._get_calls(0, PROFILED_CALLS * len(self.cycle_shapes))
        self.backend.profile(lambda: self._run_untimed(calls), directory)
        redact_profile(directory, self.job.workspace)

    def reset_state(self) -> None:
        self.load_state()

    def load_state(self, state_file: Path | None = None, key: str | None = None) -> None:
        """Continue from `state_file`, or else from the job's initial state."""
        self.trained_step_count = 0
        self.backend.replace_state(map_state(state_file) if state_file else self.job.initial_state, key)
        self.backend.wait()

    def save_state(self, state_file: Path, key: str) -> None:
        self.backend.save_python_state(key)
        save_state(state_file, self.iterate_state())

    def unload_state(self) -> None:
        self.backend.unload()

    def compute_state_checksum(self) -> replies.Checksum:
        return _compute_checksum(array for _, array in self.iterate_state())

    def record_steps(
        self, batch_indices: list[int], first_probe: int, results_files: list[Path]
    ) -> replies.Checksum:
        step_results = self.run_steps(
            [Step(batch, self.job.get_probe(probe)) for probe, batch in enumerate(batch_indices, first_probe)]
        )
        for file, results in zip(results_files, step_results, strict=False):
            save_array_list(file, results)
        return _compute_checksum(itertools.chain(*step_results))

    def train_steps(self, batch_indices: list[int]) -> replies.LossCurve:
        numbered_batches = enumerate(batch_indices, self.trained_step_count)
        steps = [Step(batch, self.job.get_hyperparameters(index)) for index, batch in numbered_batches]
        self.trained_step_count += len(steps)
        return replies.LossCurve(self._compute_losses(steps))

    def sample_random_steps(self, trial_count: int, batch_index: int) -> replies.RandomSamples:
        return replies.RandomSamples([self._run_random_trial(batch_index) for _ in range(trial_count)])

    def time_block(
        self, warm_up_call_count: int, call_count: int, first_call: int = 0
    ) -> replies.BlockResult:
        if not first_call:
            self.load_state()
        if warm_up_call_count:
            self._time_calls(self._get_calls(first_call, warm_up_call_count))
        measurement, result = self._time_calls(self._get_calls(first_call + warm_up_call_count, call_count))
        if self.job.config.is_training:
            kind, invalid = "loss", result[~np.isfinite(result)]
        else:  # an output may be infinite, as a masked score is
            kind, invalid = "output", result[np.isnan(result)]
        divergence = f"the {kind} became {invalid[0]}" if invalid.size else None
        return replies.BlockResult(measurement.seconds, divergence, self.graph_count)

    def split_into_calls(self, steps: Sequence[Item]) -> list[Sequence[Item]]:
        size = self.steps_per_call
        return [steps[first : first + size] for first in range(0, len(steps), size)]

    def put_batches(self, batches: Sequence[list[Array]]) -> Arguments:
        """Return the arguments of one call, from each step's inputs. The last is repeated as padding."""
        if self.steps_per_call == 1:
            return self.backend.put_inputs(batches[0])
        padding = itertools.repeat(batches[-1], self.steps_per_call - len(batches))
        columns = [np.stack(column) for column in zip(*batches, *padding, strict=True)]
        return [*self.backend.put_inputs(columns), self.backend.put(np.array(len(batches)))]

    def _compute_losses(self, steps: list[Step]) -> list[float]:
        return [loss.item() for call in self.split_into_calls(steps) for (loss,) in self.run_steps(call)]

    def _run_random_trial(self, batch_index: int) -> replies.RandomSample:
        """Only the random key carries over from the previous trial."""
        start = self.job.initial_state
        self.backend.replace_state(start | self.random_key)
        first_loss, second_loss = self._compute_losses(
            [Step(batch_index, self.job.get_probe(index)) for index in (0, 1)]
        )
        end = self.backend.state()
        if self.job.has_random_key:
            self.random_key = {RANDOM_KEY: self.backend.fetch(end[RANDOM_KEY]).copy()}
        squared_norms: dict[str, float] = collections.defaultdict(float)
        for parameter, slots in self.job.spec.trained.items():
            slot_names = {slot: format_slot_name(parameter, slot) for slot in slots}
            for kind, name in {"the weights": parameter, **slot_names}.items():
                squared_norms[kind] += _estimate_squared_distance(start[name], self.backend.fetch(end[name]))
        norms = {kind: square**0.5 for kind, square in squared_norms.items()}
        return replies.RandomSample(first_loss, loss_change=second_loss - first_loss, update_norms=norms)

    def iterate_state(self) -> Iterator[tuple[str, Array]]:
        """Fetch one tensor at a time, since `fetch` may copy it."""
        return ((name, self.backend.fetch(tensor)) for name, tensor in self.backend.state().items())

    def _load_arguments(self, steps: Sequence[Step]) -> Arguments:
        return self.put_batches([self.job.load_inputs(*step) for step in steps])

    def run_steps(self, steps: Sequence[Step]) -> list[list[Array]]:
        """Make one call, and return the results of each of its steps."""
        measurement = self._run_calls([self._load_arguments(steps)])
        results = [self.backend.fetch(tensor) for tensor in measurement.results]
        if self.steps_per_call == 1:
            return [results]
        return [[stacked[step] for stacked in results] for step in range(len(steps))]

    def _get_calls(self, first: int, count: int) -> list[Arguments]:
        return _take_cyclically(self.calls, first, count)

    def _group_calls_by_shape(self) -> dict[Shape, list[Arguments]]:
        """Return calls of each shape that is verified or timed."""
        shapes = self.job.spec.shapes
        if shapes is None:
            return {(): self.calls}
        hyperparameters = self.job.get_hyperparameters(0)
        steps = {shapes.step_shapes[step]: step for step in [*shapes.sampled_steps, *shapes.timed_steps]}
        return {shape: [self._load_arguments([Step(step, hyperparameters)])] for shape, step in steps.items()}

    def _time_calls(self, calls: list[Arguments]) -> tuple[Measurement, Array]:
        """Time `calls` until the last one's first result is ready, even if `wait` returns earlier.

        Also return that result.
        """
        measurement = self._run_calls(calls)
        fetch_seconds, result = _time_fetch(self.backend.fetch, measurement.results[0])
        if result.shape not in self.ready_fetch_seconds:
            ready_tensor = self.backend.put(result.copy())
            self.backend.wait()
            self.ready_fetch_seconds[result.shape] = _time_fetch(self.backend.fetch, ready_tensor)[0]
        ready_seconds = self.ready_fetch_seconds[result.shape]
        delay_seconds = fetch_seconds - ready_seconds
        if delay_seconds > MAX_FETCH_DELAY_SECONDS + ready_seconds:
            measurement = measurement._replace(seconds=measurement.seconds + delay_seconds)
        return measurement, result

    def _run_untimed(self, calls: list[Arguments]) -> None:
        self._run_calls(calls)

    def _run_calls(self, calls: list[Arguments]) -> Measurement:
        step, wait = self.backend.step, self.backend.wait
        wait()
        compilations_before = self.backend.compilations()
        start_time = perf_counter()
        for arguments in calls:
            results = step(arguments)
        dispatched_time = perf_counter()
        wait()
        seconds = perf_counter() - start_time
        compilation_count = self.backend.compilations() - compilations_before
        self.graph_count += compilation_count
        return Measurement(seconds, dispatched_time - start_time, compilation_count, results)
