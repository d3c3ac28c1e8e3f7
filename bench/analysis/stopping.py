"""Decides from a benchmark's samples so far which cells need more processes.

docs/method.md gives the reasons for each rule.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from bench.analysis.recommendations import compute_lead_s
from bench.config import DEFAULT_STEPS, LEADER_MARGIN, LOSER_PROCESS_COUNT
from bench.timing import statistics
from bench.timing.intervals import Speedup

JOB_STEP_COUNTS = (1_000, 10_000, DEFAULT_STEPS)  # jobs for which a start-up can outweigh a faster step
MAX_REDUCIBLE_MARGIN = 0.15  # from ±15% after three processes, LEADER_MARGIN takes about a dozen


@dataclass(frozen=True, eq=False)
class TimedCell:
    """A verified cell that has samples."""

    name: str
    samples: pd.DataFrame
    is_stock: bool
    cold_start_s: float
    warm_start_s: float


class InterimRanking:
    def __init__(self, cells: Sequence[TimedCell], baseline_samples: pd.DataFrame) -> None:
        """`cells` must not be empty, and each must share a round with the baseline."""
        self._baseline_step_s = statistics.estimate_step_ms(baseline_samples) / 1000
        self._speedups = {
            cell: speedup
            for cell in cells
            if (speedup := statistics.estimate_speedup(cell.samples, baseline_samples))
        }
        self._pair_speedups: dict[tuple[TimedCell, TimedCell], Speedup] = {}
        self._cells = sorted(self._speedups, key=lambda cell: -self._speedups[cell].estimate)
        self._best_stock = next((cell for cell in self._cells if cell.is_stock), None)
        self.leader = self._cells[0]

    def list_clear_losers(self) -> list[str]:
        """Return the cells that have LOSER_PROCESS_COUNT processes, and cannot change the answer."""
        return [
            cell.name
            for cell in self._cells[1:]
            if cell.samples.process.nunique() == LOSER_PROCESS_COUNT
            and cell is not self._best_stock
            and not statistics.is_noisy(cell.samples)
            and self._speedups[cell].high < self._speedups[self.leader].estimate
            and self._is_clearly_slower(cell)
            and not self._matters_for_short_job(cell)
        ]

    def list_imprecise_cells(self) -> list[str]:
        """Return the cells that are noisy or have a wide interval over the baseline, the fastest first."""
        return [
            cell.name
            for cell in self._cells
            if statistics.is_noisy(cell.samples) or not self._speedups[cell].is_precise
        ]

    def list_undecided_cells(self) -> list[str]:
        """Return the cells that need another process beside the leader, by priority.

        The leader's speedup over each cell must be within LEADER_MARGIN, or else exceed the margin. That over
        the best stock cell must be within it in either case, unless it is over MAX_REDUCIBLE_MARGIN.
        """
        noisy_cells = [cell for cell in self._cells if statistics.is_noisy(cell.samples)]
        undecided_cells = [
            cell
            for cell in sorted(self._cells[1:], key=lambda cell: cell is not self._best_stock)
            if self._needs_narrower_interval(cell)
        ]
        return [cell.name for cell in dict.fromkeys([*noisy_cells, *undecided_cells])]

    def _needs_narrower_interval(self, cell: TimedCell) -> bool:
        margin = math.expm1(self._compare_cells(self.leader, cell).half_width)
        if self._is_clearly_slower(cell):
            return cell is self._best_stock and LEADER_MARGIN < margin <= MAX_REDUCIBLE_MARGIN
        return margin > LEADER_MARGIN

    def _is_clearly_slower(self, cell: TimedCell) -> bool:
        # Stopping as soon as the interval excluded 1 would tell equal backends apart too often.
        return self._compare_cells(self.leader, cell).low > 1 + LEADER_MARGIN

    def _matters_for_short_job(self, cell: TimedCell) -> bool:
        """Return whether `cell` would be recommended for a job, or be tied only because of its interval."""
        cold_starts_s = {other: other.cold_start_s for other in self._cells}
        warm_starts_s = {other: other.warm_start_s for other in self._cells}
        for starts_s, step_count in itertools.product((cold_starts_s, warm_starts_s), JOB_STEP_COUNTS):
            baseline_s = step_count * self._baseline_step_s
            stepping_s = {other: baseline_s / self._speedups[other].estimate for other in self._cells}
            totals_s = {other: starts_s[other] + stepping_s[other] for other in self._cells}
            best = min(totals_s, key=totals_s.__getitem__)
            if best is cell:
                return True
            speedup = self._compare_cells(best, cell)
            min_lead_s, estimated_lead_s = (
                compute_lead_s(starts_s[best], starts_s[cell], stepping_s[best], ratio)
                for ratio in (speedup.low, speedup.estimate)
            )
            if min_lead_s <= 0 < estimated_lead_s:
                return True
        return False

    def _compare_cells(self, cell: TimedCell, other: TimedCell) -> Speedup:
        """Return the speedup of `cell` over `other` that decides whether they are tied."""
        if (cell, other) not in self._pair_speedups:
            indirect = self._speedups[cell].divide(self._speedups[other])
            direct = statistics.estimate_direct_speedup(cell.samples, other.samples)
            self._pair_speedups[cell, other] = direct.with_estimate(indirect.estimate) if direct else indirect
        return self._pair_speedups[cell, other]
