"""Synthetic timing samples."""

import numpy as np
import pandas as pd


def create_samples(step_ms, disturbed=False):
    """Return a table of samples from `step_ms`, an array of processes × rounds."""
    process_indices, round_indices = np.indices(step_ms.shape).reshape(2, -1)
    return pd.DataFrame(
        {
            "process": process_indices,
            "round": round_indices,
            "step_ms": step_ms.ravel(),
            "disturbed": np.broadcast_to(disturbed, step_ms.shape).ravel(),
        }
    )


def simulate_step_times(rng, median_ms, process_count, *, process_sigma, round_sigma):
    """Return log-normal step times for 25 rounds of each process."""
    process_factors = rng.lognormal(0, process_sigma, (process_count, 1))
    return median_ms * process_factors * rng.lognormal(0, round_sigma, (process_count, 25))
