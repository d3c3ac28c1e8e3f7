"""Verifies a program with its random layers on: from one state and batch, it must vary as eager PyTorch does.

docs/method.md gives the reasons for each rule.
"""

import math

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.stats import ks_2samp

from adapters.verification.verdict import TOLERANCES
from adapters.worker.requests import SampleRandomSteps
from bench.storage.records import RANDOM_KIND
from bench.verification.result import VerificationResult
from bench.workers.process import Worker

FIRST_PROCESS_TRIALS = 64
LATER_PROCESS_TRIALS = 16  # later processes run the same program, and this many reveal a frozen mask
EAGER_TRIALS = 128
TRIALS_PER_REQUEST = 4  # so that a slow step does not reach the timeout
FALSE_POSITIVE_RATE = 1e-6  # for each statistic and direction
LOSS_ROUNDING = 1e-5  # as a fraction of the loss; a smaller difference between two trials is not variation
SPREAD_TOLERANCE = 0.25  # relative, between two spreads
UPDATE_TOLERANCE = 0.02  # relative, between two update norms; added to the precision's tolerance
NOTE = "It was verified against float64 with its random layers made deterministic, and timed with them on"

# The columns of a table of random samples. Each further column holds the norm of one kind of update.
FIRST_LOSS = "first loss"
LOSS_CHANGE = "change"


def collect_random_samples(worker: Worker, trial_count: int, batch_index: int = 0) -> pd.DataFrame:
    """Return a row for each trial: two steps on one batch, from the initial state."""
    rows = [
        {FIRST_LOSS: sample.first_loss, LOSS_CHANGE: sample.loss_change} | sample.update_norms
        for _ in range(trial_count // TRIALS_PER_REQUEST)
        for sample in worker.send(SampleRandomSteps(TRIALS_PER_REQUEST, batch_index)).samples
    ]
    return pd.DataFrame(rows)


def verify_random_samples(
    backend_samples: pd.DataFrame, eager_samples: pd.DataFrame, precision: str
) -> VerificationResult:
    """Return a check for each statistic. Its error is the Kolmogorov-Smirnov distance between the samples."""
    distances = _compute_distances(backend_samples, eager_samples, TOLERANCES[precision].relative)
    # The asymptotic critical value of the one-sided, two-sample test.
    inverse_sample_size = 1 / len(backend_samples) + 1 / len(eager_samples)
    max_distance = math.sqrt(-math.log(FALSE_POSITIVE_RATE) / 2 * inverse_sample_size)
    checks = pd.DataFrame({"tensor": distances.keys(), "relative_error": distances.values()})
    passed = checks.relative_error <= max_distance
    checks = checks.assign(step=1, kind=RANDOM_KIND, tolerance=max_distance, passed=passed, waived=False)
    if passed.all():
        return VerificationResult(checks, mismatch_reason=None)
    cause = _describe_failure(checks.tensor[~passed].iloc[0], backend_samples)
    return VerificationResult(checks, mismatch_reason=f"step 1, with random layers on: {cause}")


def _compute_distances(backend: pd.DataFrame, eager: pd.DataFrame, tolerance: float) -> dict[str, float]:
    """Return the distance of each statistic, by its stored name. `tolerance` is that of the precision."""
    rounding = LOSS_ROUNDING * float(eager[FIRST_LOSS].abs().median())

    def compare_spreads(column: str) -> float:
        backend_gaps = np.abs(np.diff(backend[column].to_numpy()))
        eager_gaps = np.abs(np.diff(eager[column].to_numpy()))
        return _compute_ks_distance(backend_gaps, eager_gaps, SPREAD_TOLERANCE, absolute_tolerance=rounding)

    def compare_values(column: str, relative_tolerance: float) -> float:
        return _compute_ks_distance(backend[column].to_numpy(), eager[column].to_numpy(), relative_tolerance)

    distances = {
        "spread of the loss": compare_spreads(FIRST_LOSS),
        # A loop that samples once for all its steps shows only in the change from one step to the next.
        "spread of the change in the loss": compare_spreads(LOSS_CHANGE),
        "loss": compare_values(FIRST_LOSS, tolerance),
    }
    for column in eager.columns.drop([FIRST_LOSS, LOSS_CHANGE]):
        distances[f"update of {column}"] = compare_values(column, UPDATE_TOLERANCE + tolerance)
    return distances


def _compute_ks_distance(
    backend: NDArray[np.float64],
    eager: NDArray[np.float64],
    relative_tolerance: float,
    absolute_tolerance: float = 0,
) -> float:
    """Return the Kolmogorov-Smirnov distance that remains when each value may move by the tolerances."""
    if not np.isfinite(backend).all():
        return 1.0
    one_sided_distances = []
    for lower, upper in ((backend, eager), (eager, backend)):
        shifted = lower + relative_tolerance * np.abs(lower) + absolute_tolerance
        test = ks_2samp(shifted, upper, alternative="greater", method="asymp")
        one_sided_distances.append(float(test.statistic))
    return max(one_sided_distances)


def _describe_failure(statistic: str, backend_samples: pd.DataFrame) -> str:
    if not np.isfinite(backend_samples.to_numpy()).all():
        return "the loss or the update is not finite"
    if backend_samples[FIRST_LOSS].nunique() == 1:
        return "the loss never varies: their mask is frozen or missing"
    return f"the {statistic} is not distributed as in eager PyTorch"
