"""Times workers in rounds of one block each, in shuffled order, and repeats disturbed rounds."""

import itertools
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from adapters.errors import CellError
from adapters.worker.requests import TimeBlock
from bench.timing import noise
from bench.timing.blocks import Calibration, correct_calibration, plan_block
from bench.timing.statistics import MIN_ROUNDS
from bench.workers.process import Worker

TARGET_ROUNDS = 25
MAX_DURATION_S = 12.0  # slow steps get fewer rounds, down to MIN_ROUNDS
MAX_LEADER_RATIO = 1.25  # a participant is slow if it exceeds this multiple of the fastest in 3 of 4 rounds


@dataclass(frozen=True)
class Participant:
    worker: Worker
    calibration: Calibration
    is_mismatch: bool = False  # it failed verification, so a loss that is not finite is no further error
    is_optional: bool = False  # if it is slow, it leaves the rounds after MIN_ROUNDS undisturbed ones


@dataclass(frozen=True)
class Sample:
    """One timed block. Each field is named after its stored column."""

    process: int
    round: int
    steps: int
    step_ms: float
    disturbed: bool


@dataclass(frozen=True)
class ParticipantResult:
    samples: list[Sample]  # empty if there is an error
    recompile_count: int
    error: CellError | None  # if there is one, the worker has been closed
    calibration: Calibration  # for timing the same worker again


@dataclass(frozen=True)
class RoundsResult:
    participants: list[ParticipantResult]
    retry_s: float  # the part of the retry budget that disturbed rounds used


@dataclass(frozen=True)
class _Block:
    steps: int
    step_ms: float


class _BlockTimer:
    """The state of one participant during `run_rounds`."""

    def __init__(self, participant: Participant) -> None:
        self.worker = participant.worker
        self.is_mismatch = participant.is_mismatch
        self.is_optional = participant.is_optional
        self.calibration = participant.calibration
        self.last_request: TimeBlock | None = None
        self.recompile_count = 0
        self.error: CellError | None = None

    def time_block(self) -> _Block:
        request = self.last_request = plan_block(self.calibration, self.last_request)
        reply = self.worker.send(request)
        if reply.divergence and not self.is_mismatch:
            raise CellError(f"{reply.divergence} while it was timed, so the time means nothing")
        self.calibration = correct_calibration(self.calibration, call_s=reply.seconds / request.call_count)
        self.recompile_count = max(self.recompile_count, reply.graph_count - self.calibration.graph_count)
        steps = request.call_count * self.calibration.steps_per_call
        return _Block(steps, step_ms=1000 * reply.seconds / steps)


@dataclass(frozen=True)
class _Window:
    """Consecutive rounds that last long enough to detect a disturbance."""

    rounds: list[dict[_BlockTimer, _Block]]
    duration_s: float
    has_foreign_load: bool


def run_rounds(
    participants: Sequence[Participant],
    *,
    process_index: int,
    previous_samples: Sequence[Sample],
    order_rng: random.Random,
    retry_budget_s: float,
    max_duration_s: float = MAX_DURATION_S,
    on_progress: Callable[[], None] = lambda: None,
) -> RoundsResult:
    """Time `participants`, and return their results in the same order. An error excludes only that one.

    The first participant is the baseline for drift detection, and is in every round. `previous_samples` are
    those that its cell already has. Disturbed rounds are repeated until they have taken `retry_budget_s`.
    `on_progress` is called between windows, when nothing is being measured.
    """
    timers = [_BlockTimer(participant) for participant in participants]
    previous_ms = [sample.step_ms for sample in previous_samples]
    windows: list[_Window] = []
    disturbed_flags: list[bool] = []
    undisturbed_windows: list[_Window] = []
    disturbed_s = 0.0
    while active_timers := _select_active_timers(timers):
        on_progress()
        slow_timers = _find_slow_timers(active_timers, undisturbed_windows)
        windows.append(
            _time_window([timer for timer in active_timers if timer not in slow_timers], order_rng)
        )
        # Every window is classified again, since the new one changes the quartile that defines drift.
        disturbed_flags = _detect_disturbances(windows, timers[0], previous_ms)
        disturbed_s = sum(window.duration_s for window in itertools.compress(windows, disturbed_flags))
        undisturbed_windows = [
            window for window, is_disturbed in zip(windows, disturbed_flags, strict=True) if not is_disturbed
        ]
        counted_windows = windows if disturbed_s >= retry_budget_s else undisturbed_windows
        if _has_enough_rounds(counted_windows, _select_active_timers(timers), max_duration_s):
            break

    # Round numbers continue after those of earlier worker groups.
    first_round = sum(sample.process == process_index for sample in previous_samples)
    rounds = [
        (blocks, is_disturbed)
        for window, is_disturbed in zip(windows, disturbed_flags, strict=True)
        for blocks in window.rounds
    ]
    results = []
    for timer in timers:
        samples = [
            Sample(process_index, round_index, blocks[timer].steps, blocks[timer].step_ms, is_disturbed)
            for round_index, (blocks, is_disturbed) in enumerate(rounds, start=first_round)
            if timer.error is None and timer in blocks
        ]
        results.append(ParticipantResult(samples, timer.recompile_count, timer.error, timer.calibration))
    return RoundsResult(results, retry_s=min(disturbed_s, retry_budget_s))


def align_rounds(samples: Sequence[Sample], baseline_samples: Sequence[Sample]) -> list[Sample]:
    """Renumber one process that was timed without the baseline, so that their undisturbed rounds pair up."""
    processes = {sample.process for sample in samples}
    partners = [sample for sample in baseline_samples if sample.process in processes]
    partner_rounds = [sample.round for sample in sorted(partners, key=lambda sample: sample.disturbed)]
    round_indices = itertools.chain(partner_rounds, itertools.count(len(partners)))
    return [
        replace(sample, round=next(round_indices))
        for sample in sorted(samples, key=lambda sample: sample.disturbed)
    ]


def _select_active_timers(timers: list[_BlockTimer]) -> list[_BlockTimer]:
    return [timer for timer in timers if timer.error is None]


def _find_slow_timers(timers: list[_BlockTimer], windows: list[_Window]) -> list[_BlockTimer]:
    """Return the optional timers that need no more rounds. `timers[0]` is never among them."""
    rounds = [blocks for window in windows for blocks in window.rounds]
    median_ms = {
        timer: np.median(step_times)
        for timer in timers
        if not timer.is_mismatch and (step_times := _list_step_times(windows, timer))
    }
    if not median_ms:
        return []
    leader = min(median_ms, key=median_ms.__getitem__)
    slow_timers = []
    for timer in timers[1:]:
        shared_rounds = [blocks for blocks in rounds if timer in blocks and leader in blocks]
        ratios = [blocks[timer].step_ms / blocks[leader].step_ms for blocks in shared_rounds]
        if timer.is_optional and len(ratios) >= MIN_ROUNDS and np.quantile(ratios, 0.25) > MAX_LEADER_RATIO:
            slow_timers.append(timer)
    return slow_timers


def _list_step_times(windows: Sequence[_Window], timer: _BlockTimer) -> list[float]:
    return [blocks[timer].step_ms for window in windows for blocks in window.rounds if timer in blocks]


def _time_window(timers: list[_BlockTimer], order_rng: random.Random) -> _Window:
    thread_count = timers[0].worker.context.config.threads
    monitor = noise.LoadMonitor((timer.worker.pid for timer in timers), thread_count)
    rounds = []
    while timers and monitor.elapsed_s < noise.MIN_WINDOW_S:
        rounds.append(_time_round(timers, order_rng))
        timers = _select_active_timers(timers)
    return _Window(rounds, monitor.elapsed_s, monitor.has_foreign_load())


def _time_round(timers: list[_BlockTimer], order_rng: random.Random) -> dict[_BlockTimer, _Block]:
    blocks = {}
    for timer in order_rng.sample(timers, len(timers)):
        try:
            blocks[timer] = timer.time_block()
        except CellError as error:
            timer.error = error
            timer.worker.close()
    return blocks


def _detect_disturbances(
    windows: list[_Window], baseline: _BlockTimer, previous_ms: list[float]
) -> list[bool]:
    windows_ms = [_list_step_times([window], baseline) for window in windows]
    drift_flags = noise.detect_drift(windows_ms, previous_ms)
    return [
        window.has_foreign_load or has_drift for window, has_drift in zip(windows, drift_flags, strict=True)
    ]


def _has_enough_rounds(windows: list[_Window], timers: list[_BlockTimer], max_duration_s: float) -> bool:
    round_count = sum(len(window.rounds) for window in windows)
    # The rounds of a timer that has left can turn out to be disturbed.
    if any(len(_list_step_times(windows, timer)) < min(round_count, MIN_ROUNDS) for timer in timers):
        return False
    duration_s = sum(window.duration_s for window in windows)
    return round_count >= TARGET_ROUNDS or (round_count >= MIN_ROUNDS and duration_s > max_duration_s)
