"""Summary statistics of one benchmark: each backend's step time, speedup and ties."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass

import pandas as pd

from bench.config import PROCESS_COUNT
from bench.timing import statistics
from bench.timing.intervals import Speedup

SamplesByBackend = Mapping[str, pd.DataFrame]


@dataclass(frozen=True)
class BackendTiming:
    step_ms: float
    process_count: int
    is_noisy: bool
    tied_with: tuple[str, ...]
    speedup: Speedup | None  # over the baseline; None if they shared no round


@dataclass(frozen=True)
class PairSpeedup:
    """The speedup of `backend` over `other`, from the rounds that they shared."""

    backend: str
    other: str
    speedup: Speedup


@dataclass(frozen=True)
class TimingSummary:
    backends: dict[str, BackendTiming]
    pairs: list[PairSpeedup]  # in both directions, for every two backends that have a direct speedup


def summarize_timings(samples: SamplesByBackend, baseline: str) -> TimingSummary:
    speedups = _estimate_speedups(samples, baseline)
    step_times = _derive_step_times(samples, baseline, speedups)
    noisy_backends = {name for name, rows in samples.items() if statistics.is_noisy(rows)}

    pairs = []
    ties: dict[str, list[str]] = {name: [] for name in samples}
    for name, other in itertools.combinations(samples, 2):
        if direct_speedup := statistics.estimate_direct_speedup(samples[name], samples[other]):
            pairs.append(PairSpeedup(name, other, direct_speedup))
            pairs.append(PairSpeedup(other, name, direct_speedup.inverse))
            # A pair whose direct ratio contradicts the order of its step times is a tie.
            is_tie = direct_speedup.with_estimate(step_times[other] / step_times[name]).is_tie
        else:
            is_tie = _is_tie_through_baseline(speedups.get(name), speedups.get(other))
        if is_tie or name in noisy_backends or other in noisy_backends:
            ties[name].append(other)
            ties[other].append(name)

    backends = {
        name: BackendTiming(
            step_ms=step_times[name],
            process_count=rows.process.nunique(),
            is_noisy=name in noisy_backends,
            tied_with=tuple(ties[name]),
            speedup=speedups.get(name),
        )
        for name, rows in samples.items()
    }
    return TimingSummary(backends, pairs)


def estimate_step_times(samples: SamplesByBackend, baseline: str) -> dict[str, float]:
    """Return each backend's `step_ms`: the baseline's divided by its speedup, so that the two agree.

    A backend that shared no round with `baseline` has no speedup, and gets the median of its samples.
    """
    return _derive_step_times(samples, baseline, _estimate_speedups(samples, baseline))


def _estimate_speedups(samples: SamplesByBackend, baseline: str) -> dict[str, Speedup | None]:
    if baseline not in samples:
        return {}
    return {name: statistics.estimate_speedup(rows, samples[baseline]) for name, rows in samples.items()}


def _derive_step_times(
    samples: SamplesByBackend, baseline: str, speedups: Mapping[str, Speedup | None]
) -> dict[str, float]:
    baseline_ms = _estimate_baseline_ms(samples, baseline) if baseline in samples else math.nan
    step_times = {}
    for name, rows in samples.items():
        speedup = speedups.get(name)
        step_times[name] = baseline_ms / speedup.estimate if speedup else statistics.estimate_step_ms(rows)
    return step_times


def _estimate_baseline_ms(samples: SamplesByBackend, baseline: str) -> float:
    """Use the first PROCESS_COUNT processes of the first attempt, if any was undisturbed.

    Drift during further processes or a resumed run would otherwise change the times of cells not in them.
    """
    first_process = samples[baseline].process.min()
    shared_processes = set(range(first_process, first_process + PROCESS_COUNT))
    process_sets = [set(rows.process) for name, rows in samples.items() if name != baseline]
    if first_sets := [indices for indices in process_sets if first_process in indices]:
        shared_processes &= set.union(*first_sets)
    medians = statistics.compute_process_medians(samples[baseline])
    shared_medians = medians[medians.index.isin(shared_processes)]
    return float((medians if shared_medians.empty else shared_medians).median())


def _is_tie_through_baseline(speedup: Speedup | None, other: Speedup | None) -> bool:
    """Cells of different worker groups, or of a run and its resumption, share only the baseline."""
    return speedup is None or other is None or speedup.overlaps(other)
