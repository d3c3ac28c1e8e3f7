"""Reduces a benchmark's samples and checks to the data that the charts show."""

import numpy as np
import pandas as pd

from bench.analysis.results import BenchmarkResult
from bench.storage.records import RANDOM_KIND, none_to_nan
from bench.timing import statistics

QUANTILES = {"p5": 0.05, "p25": 0.25, "p75": 0.75, "p95": 0.95}


def compute_distributions(result: BenchmarkResult) -> pd.DataFrame:
    """Return a row per verified cell, with its `step_ms` and the QUANTILES of its counted samples in ms."""
    rows = []
    for cell in result.cells:
        if not cell.is_verified or cell.backend not in result.samples:
            continue
        step_times = statistics.select_counted_samples(result.samples[cell.backend]).step_ms.to_numpy()
        quantiles = np.quantile(step_times, list(QUANTILES.values()))
        rows.append(
            {
                "backend": cell.backend,
                "blocks": len(step_times),
                "step_ms": none_to_nan(cell.step_ms),
                **dict(zip(QUANTILES, quantiles, strict=True)),
            }
        )
    return pd.DataFrame(rows)


def compute_check_errors(result: BenchmarkResult) -> pd.DataFrame:
    """Return the checks table, with each error's `share` of its tolerance and its `verdict`."""
    checks = result.read_frame("checks")
    shares = (checks.relative_error / checks.tolerance).fillna(np.inf).mask(checks.relative_error == 0, 0)
    verdict_columns = ["passed", "excused"]  # a verdict is the name of the first of these that is true
    conditions = [checks[column].eq(True) for column in verdict_columns]
    return checks.assign(share=shares, verdict=np.select(conditions, verdict_columns, "failed"))


def split_random_checks(errors: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the errors against float64, and the distances between distributions, which are not errors."""
    is_random = errors.kind == RANDOM_KIND
    return errors[~is_random], errors[is_random]


def select_worst_errors(errors: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    """Return the worst row of each group, worst first. A failure is worse than any waived error."""
    errors = errors.assign(is_failure=errors.verdict == "failed")
    worst_first = errors.sort_values(["is_failure", "share"], ascending=False)
    return worst_first.drop_duplicates(by).drop(columns="is_failure")
