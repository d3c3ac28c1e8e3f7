"""Chooses the size of a block: the calls that a worker times in one round."""

import math
from dataclasses import dataclass, replace

from adapters.worker.requests import TimeBlock

BLOCK_WARM_UP_S = 0.008
MIN_BLOCK_S = 0.02
MAX_BLOCK_S = 0.25
MAX_BLOCK_STEPS = 400  # from one state; a momentum that decays for much longer reaches denormals
# A backend that queues work issues one step while the previous one computes. A block's first step cannot, so
# a block is lengthened until the missing overlap is only this fraction of its duration.
MAX_MISSING_OVERLAP = 0.02
# Loading the state takes longer than a step of a large model, so blocks share a load for this many steps.
MAX_SHARED_LOAD_STEPS = 10


@dataclass(frozen=True)
class Calibration:
    """What a worker's warm-up measured."""

    steps_per_call: int
    call_s: float  # the duration of a steady call
    overlap_s: float  # the part of it that can overlap with the next call
    settling_calls: int  # the calls that are slow after a state is loaded
    graph_count: int  # compiled by the end of warm-up
    cycle_calls: int = 1  # with variable shapes, a block is a multiple of this, so that all have the same mix


def plan_block(calibration: Calibration, previous: TimeBlock | None = None) -> TimeBlock:
    """`previous` is the block that the worker timed last, if it has had no other request since."""
    duration_s = min(max(MIN_BLOCK_S, calibration.overlap_s / MAX_MISSING_OVERLAP), MAX_BLOCK_S)
    cycle_calls = calibration.cycle_calls
    max_cycles = MAX_BLOCK_STEPS // (calibration.steps_per_call * cycle_calls)
    call_count = cycle_calls * min(math.ceil(duration_s / (calibration.call_s * cycle_calls)), max_cycles)
    warm_up_calls = min(math.ceil(BLOCK_WARM_UP_S / calibration.call_s), call_count)
    if previous:
        # Even a long step needs warm-up: eager PyTorch's first one after another worker's block is slower.
        continuation = TimeBlock(warm_up_calls, call_count, first_call=_count_calls_since_load(previous))
        if _count_calls_since_load(continuation) * calibration.steps_per_call <= MAX_SHARED_LOAD_STEPS:
            return continuation
    return TimeBlock(warm_up_call_count=max(warm_up_calls, calibration.settling_calls), call_count=call_count)


def correct_calibration(calibration: Calibration, call_s: float) -> Calibration:
    """Rescale `calibration` to a block's `call_s` if that is under half of it: warm-up was then disturbed."""
    if call_s < calibration.call_s / 2:
        overlap_s = calibration.overlap_s * call_s / calibration.call_s
        return replace(calibration, call_s=call_s, overlap_s=overlap_s)
    return calibration


def _count_calls_since_load(block: TimeBlock) -> int:
    return block.first_call + block.warm_up_call_count + block.call_count
