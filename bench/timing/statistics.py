"""Estimates step times and speedups from timing samples. docs/method.md gives the reasons for each rule.

`samples` is one cell's table, with a row for each round and the columns `process`, `round`, `step_ms` and
`disturbed`. The process is the statistical sample. Each estimate is that of the median process, so that one
outlying process widens the interval and does not move the estimate.
"""

import math

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import ndtri as normal_quantile
from scipy.special import stdtrit as student_t_quantile

from bench.config import PROCESS_COUNT
from bench.timing.intervals import Speedup

MIN_ROUNDS = 5  # a process with fewer undisturbed rounds is discarded, unless none was disturbed
MEDIAN_VARIANCE_RATIO = math.pi / 2  # the variance of a normal sample's median, over that of its mean
CONFIDENCE_LEVEL = 0.95
# Sampling stops once an interval is narrow, which favours processes that agree by chance. So an interval that
# took more than PROCESS_COUNT processes has a higher level, which restores 95% coverage overall.
SEQUENTIAL_CONFIDENCE_LEVEL = 0.98
# The same holds for a loser that is stopped after two processes, so their interval is at least this wide.
MIN_TWO_PROCESS_HALF_WIDTH = math.log(1.1)
CHANGE_CONFIDENCE_LEVEL = 0.99  # two runs have dozens of cells, and one false positive fails a build


def is_noisy(samples: pd.DataFrame) -> bool:
    """Return whether too few of the processes in `samples` were undisturbed."""
    required_count = min(2, samples.process.nunique())
    return _select_undisturbed_samples(samples).process.nunique() < required_count


def select_counted_samples(samples: pd.DataFrame) -> pd.DataFrame:
    """Return the samples that estimates use: the undisturbed ones, or all if the cell is noisy."""
    return samples if is_noisy(samples) else _select_undisturbed_samples(samples)


def compute_process_medians(samples: pd.DataFrame) -> "pd.Series[float]":
    """Return the median `step_ms` of each process that counts, indexed by process."""
    return select_counted_samples(samples).groupby("process").step_ms.median()


def estimate_step_ms(samples: pd.DataFrame) -> float:
    return float(compute_process_medians(samples).median())


def normalize_samples(samples: pd.DataFrame, other: pd.DataFrame) -> pd.DataFrame:
    """Return `samples` with each `step_ms` divided by that of `other` in the same round."""
    pairs = _pair_by_round(samples, other)
    return pairs.assign(step_ms=pairs.step_ms / pairs.step_ms_other)


def detect_change(old: pd.DataFrame, new: pd.DataFrame) -> int:
    """Return 1 if the `new` samples are significantly slower than the `old`, -1 if faster, and otherwise 0.

    This is Student's two-sample t-test, with pooled variance, on the logarithms of the process medians.
    """
    old_logs = np.log(compute_process_medians(old).to_numpy())
    new_logs = np.log(compute_process_medians(new).to_numpy())
    old_count = len(old_logs)
    new_count = len(new_logs)
    if min(old_count, new_count) < 2:
        return 0
    degrees_of_freedom = old_count + new_count - 2
    pooled_variance = (old_logs.var() * old_count + new_logs.var() * new_count) / degrees_of_freedom
    standard_error = math.sqrt(pooled_variance / old_count + pooled_variance / new_count)
    critical_value = student_t_quantile(degrees_of_freedom, (1 + CHANGE_CONFIDENCE_LEVEL) / 2)
    difference = new_logs.mean() - old_logs.mean()
    return int(np.sign(difference)) if abs(difference) > critical_value * standard_error else 0


def estimate_speedup(samples: pd.DataFrame, other: pd.DataFrame) -> Speedup | None:
    """Return how many times faster `samples` are than `other`, or None if they share no round.

    Ratios are taken within a round, where both ran under the same conditions.
    """
    pairs = _pair_by_round(samples, other)
    return None if pairs.empty else _estimate_from_pairs(pairs)


def estimate_direct_speedup(samples: pd.DataFrame, other: pd.DataFrame) -> Speedup | None:
    """As `estimate_speedup`, but None also if worker groups kept the two cells apart in most processes."""
    required_count = min(PROCESS_COUNT, samples.process.nunique(), other.process.nunique())
    pairs = _pair_by_round(samples, other)
    return _estimate_from_pairs(pairs) if pairs.process.nunique() >= required_count else None


def _estimate_from_pairs(pairs: pd.DataFrame) -> Speedup:
    if not is_noisy(pairs):
        return _estimate_paired_speedup(_select_undisturbed_samples(pairs))
    # A disturbance slows backends unequally and consistently, so the interval must not show a winner.
    speedup = _estimate_paired_speedup(pairs)
    return Speedup(speedup.estimate, low=min(speedup.low, 1), high=max(speedup.high, 1))


def _pair_by_round(samples: pd.DataFrame, other: pd.DataFrame) -> pd.DataFrame:
    """Join the two tables on the round. The columns of `other` get the suffix `_other`."""
    pairs = samples.merge(other, on=["process", "round"], suffixes=("", "_other"))
    pairs["disturbed"] |= pairs.disturbed_other
    return pairs


def _select_undisturbed_samples(samples: pd.DataFrame) -> pd.DataFrame:
    """Return the undisturbed rounds of the processes that have enough of them."""
    is_undisturbed = ~samples.disturbed
    if is_undisturbed.all():
        return samples
    by_process = is_undisturbed.groupby(samples.process)
    has_enough_rounds = (by_process.transform("sum") >= MIN_ROUNDS) | by_process.transform("all")
    return samples[is_undisturbed & has_enough_rounds]


def _estimate_paired_speedup(pairs: pd.DataFrame) -> Speedup:
    log_ratios = np.log((pairs.step_ms_other / pairs.step_ms).to_numpy())
    processes = pairs.process.to_numpy()
    ratios_by_process = [log_ratios[processes == process] for process in np.unique(processes)]
    quartiles = np.array([np.quantile(ratios, (0.25, 0.5, 0.75)) for ratios in ratios_by_process])
    lower_quartiles, medians, upper_quartiles = quartiles.T
    estimate = math.exp(np.median(medians))
    if len(medians) < 2:
        return Speedup(estimate, low=math.nan, high=math.nan)
    half_width = _compute_half_width(
        medians,
        interquartile_ranges=upper_quartiles - lower_quartiles,
        round_counts=[len(ratios) for ratios in ratios_by_process],
    )
    # The interval is centred on the mean of the medians, so it may have to be extended to their median.
    low = math.exp(medians.mean() - half_width)
    high = math.exp(medians.mean() + half_width)
    return Speedup(estimate, low, high).with_estimate(estimate)


def _compute_half_width(
    medians: NDArray[np.float64], interquartile_ranges: NDArray[np.float64], round_counts: list[int]
) -> float:
    """Return the confidence interval's half-width in log space. Each argument has an element per process."""
    process_count = len(medians)
    probability = _get_quantile_probability(process_count)
    t_quantile = student_t_quantile(process_count - 1, probability)
    between_processes = t_quantile * medians.std(ddof=1) / math.sqrt(process_count)

    # A few processes can agree by chance, more closely than the scatter of their rounds justifies.
    standard_deviations = interquartile_ranges / (2 * normal_quantile(0.75))
    median_variances = MEDIAN_VARIANCE_RATIO * standard_deviations**2 / round_counts
    standard_error = math.sqrt(np.mean(median_variances) / process_count)
    within_processes = normal_quantile(probability) * standard_error
    half_width = float(max(between_processes, within_processes))
    if process_count < PROCESS_COUNT and half_width:  # it is 0 for the baseline itself
        return max(half_width, MIN_TWO_PROCESS_HALF_WIDTH)
    return half_width


def _get_quantile_probability(process_count: int) -> float:
    level = CONFIDENCE_LEVEL if process_count <= PROCESS_COUNT else SEQUENTIAL_CONFIDENCE_LEVEL
    return (1 + level) / 2
