"""The result of comparing a backend with the reference."""

from dataclasses import dataclass

import numpy as np
import pandas as pd


@dataclass(frozen=True)
class VerificationResult:
    # A row for each step and tensor. Its columns include the stored ones: `step`, `tensor`, `kind`,
    # `relative_error`, `tolerance`, `passed` and `waived`.
    checks: pd.DataFrame
    mismatch_reason: str | None  # None if every row passed or is waived
    checksums: tuple[int, ...] = ()  # of the verified calls' results, and of the final state


def compute_update_error(checks: pd.DataFrame) -> float:
    """Return the largest relative error, excluding waived steps and unresolved updates that passed."""
    counted = checks[~checks.waived & (checks.is_resolved | ~checks.passed)]
    return float(counted.relative_error.fillna(np.inf).max())
