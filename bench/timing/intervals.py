"""A speedup with its confidence interval. `bench show` imports this module, so it must not import SciPy."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import geometric_mean

from bench.config import SPEEDUP_MARGIN


@dataclass(frozen=True)
class Speedup:
    """A ratio of step times, and the bounds of its 95% confidence interval, which are NaN for one process."""

    estimate: float
    low: float
    high: float

    @property
    def inverse(self) -> "Speedup":
        return Speedup(estimate=1 / self.estimate, low=1 / self.high, high=1 / self.low)

    @property
    def is_tie(self) -> bool:
        """Whether the interval includes 1, or is NaN."""
        return not (self.low > 1 or self.high < 1)

    @property
    def is_precise(self) -> bool:
        return not (math.isnan(self.low) or is_wide(self.low, self.high))

    @property
    def half_width(self) -> float:
        """Of the interval, in log space."""
        return math.log(self.high / self.low) / 2

    def divide(self, other: "Speedup") -> "Speedup":
        """Return the speedup over `other`, which has the same baseline, in the extremes of both intervals."""
        return Speedup(self.estimate / other.estimate, low=self.low / other.high, high=self.high / other.low)

    def with_estimate(self, estimate: float) -> "Speedup":
        """Return a speedup of `estimate`, with the interval extended to include it. A NaN bound stays NaN."""
        return Speedup(estimate, low=min(self.low, estimate), high=max(self.high, estimate))

    def overlaps(self, other: "Speedup") -> bool:
        """Return whether the two intervals intersect, or either is NaN."""
        return not (self.low > other.high or other.low > self.high)


def compute_geometric_mean(speedups: Sequence[Speedup]) -> Speedup:
    """The speedups are from separate benchmarks, so the margins of their logarithms add in quadrature."""
    estimate = geometric_mean(speedup.estimate for speedup in speedups)
    lower_margin = math.hypot(*(math.log(speedup.estimate / speedup.low) for speedup in speedups))
    upper_margin = math.hypot(*(math.log(speedup.high / speedup.estimate) for speedup in speedups))
    count = len(speedups)
    return Speedup(
        estimate, estimate / math.exp(lower_margin / count), estimate * math.exp(upper_margin / count)
    )


def is_wide(low: float, high: float) -> bool:
    """Return whether the interval extends more than SPEEDUP_MARGIN to each side of its geometric centre."""
    return math.sqrt(high / low) > 1 + SPEEDUP_MARGIN
