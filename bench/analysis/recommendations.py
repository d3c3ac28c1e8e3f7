"""Finds the backend that finishes a number of steps first, start-up included.

docs/recommendations.md has the rules.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, StrEnum, auto

from bench.analysis.ranking import split_ties
from bench.analysis.results import BenchmarkResult
from bench.storage.records import CellRecord, none_to_nan

# A start-up time is one sample. Between two whole runs 95% of them changed by less than this factor squared.
START_UNCERTAINTY_FACTOR = 1.2


class Start(StrEnum):
    COLD = "cold"
    WARM = "warm"


class Overtaking(StrEnum):
    """Why a backend has no break-even step count. The values appear in JSON and CSV."""

    NEVER = "never"
    TOO_CLOSE = "too close to call"


@dataclass(frozen=True, eq=False)
class Option:
    """The estimate for one backend. The field names are keys of the JSON output."""

    backend: str
    framework: str
    start_s: float
    step_s: float
    total_s: float
    saved_s: float  # relative to the baseline
    overtakes_after: int | Overtaking | None  # in steps; None for the baseline itself
    workarounds: tuple[str, ...]

    def estimate_total_s(self, steps: float) -> float:
        return self.start_s + steps * self.step_s


@dataclass(frozen=True)
class Recommendation:
    steps: int
    start: Start
    baseline: Option
    options: list[Option]  # the verified backends, by ascending `total_s`
    tied_options: list[Option]  # the next ones, as long as `best` is not significantly faster
    is_partial: bool = False  # `--quick` left out some backends
    uncertain_options: Sequence[Option] = ()  # later ones that `best` is not significantly faster than

    @property
    def best(self) -> Option:
        return self.options[0]

    @property
    def is_switch_recommended(self) -> bool:
        return self.baseline not in [self.best, *self.tied_options, *self.uncertain_options]


class NoRecommendationCause(Enum):
    NOTHING_VERIFIED = auto()
    BASELINE_NOT_TIMED = auto()
    NOISY = auto()
    TOO_FEW_PROCESSES = auto()


@dataclass(frozen=True)
class NoRecommendation:
    cause: NoRecommendationCause
    backend: str | None = None  # for BASELINE_NOT_TIMED and TOO_FEW_PROCESSES


def find_obstacle(result: BenchmarkResult, start: Start = Start.COLD) -> NoRecommendation | None:
    """Return why `result` has no recommendation, whatever the number of steps."""
    verified_cells = [cell for cell in result.cells if cell.is_verified]
    if not verified_cells:
        return NoRecommendation(NoRecommendationCause.NOTHING_VERIFIED)
    baseline = result.cells_by_backend.get(result.baseline or "")
    if baseline is None or not _get_step_s(baseline) > 0:
        return NoRecommendation(NoRecommendationCause.BASELINE_NOT_TIMED, result.baseline)
    cells = [baseline, *verified_cells]
    if any(cell.noisy for cell in cells):
        return NoRecommendation(NoRecommendationCause.NOISY)
    for cell in cells:
        if not _has_estimates(cell, start):
            return NoRecommendation(NoRecommendationCause.TOO_FEW_PROCESSES, cell.backend)
    return None


def recommend_backend(result: BenchmarkResult, steps: int, start: Start) -> Recommendation | NoRecommendation:
    if obstacle := find_obstacle(result, start):
        return obstacle
    baseline = result.cells_by_backend[str(result.baseline)]
    verified_cells = [cell for cell in result.cells if cell.is_verified]
    options_by_backend = {
        cell.backend: _build_option(cell, baseline, steps, start) for cell in [baseline, *verified_cells]
    }
    options = [options_by_backend[cell.backend] for cell in verified_cells]
    options.sort(key=lambda option: option.total_s)
    best, *others = options
    tied, uncertain = split_ties(others, lambda other: _estimate_min_lead_s(result, best, other, steps) <= 0)
    return Recommendation(
        steps=steps,
        start=start,
        baseline=options_by_backend[baseline.backend],
        options=options,
        tied_options=tied,
        uncertain_options=uncertain,
        is_partial=bool(result.omitted_backends),
    )


def _get_step_s(cell: CellRecord) -> float:
    return none_to_nan(cell.step_ms) / 1000


def _get_start_s(cell: CellRecord, start: Start) -> float:
    return none_to_nan(cell.cold_start_s if start == Start.COLD else cell.warm_start_s)


def _has_estimates(cell: CellRecord, start: Start) -> bool:
    # A start-up time may be 0.
    values = (cell.speedup, cell.speedup_low, 1 + _get_start_s(cell, start))
    return all(0 < none_to_nan(value) < math.inf for value in values)


def _build_option(cell: CellRecord, baseline: CellRecord, steps: int, start: Start) -> Option:
    start_s = _get_start_s(cell, start)
    step_s = _get_step_s(cell)
    extra_start_s = start_s - _get_start_s(baseline, start)
    saved_step_s = _get_step_s(baseline) - step_s
    is_baseline = cell is baseline
    return Option(
        backend=cell.backend,
        framework=cell.framework or "",
        start_s=start_s,
        step_s=step_s,
        total_s=start_s + steps * step_s,
        saved_s=steps * saved_step_s - extra_start_s,
        overtakes_after=None if is_baseline else _compute_break_even(cell, extra_start_s, saved_step_s),
        workarounds=cell.workarounds,
    )


def _compute_break_even(cell: CellRecord, extra_start_s: float, saved_step_s: float) -> int | Overtaking:
    if none_to_nan(cell.speedup_high) < 1:
        return Overtaking.NEVER
    if none_to_nan(cell.speedup_low) > 1 and saved_step_s > 0:
        return max(math.ceil(extra_start_s / saved_step_s), 0)
    return Overtaking.TOO_CLOSE


def _estimate_min_lead_s(result: BenchmarkResult, best: Option, other: Option, steps: int) -> float:
    """Return the lead of `best` over `other` in the worst case of both start-up times and of the speedup."""
    min_speedup = result.get_speedup(best.backend, other.backend).low
    return compute_lead_s(best.start_s, other.start_s, steps * best.step_s, min_speedup)


def compute_lead_s(start_s: float, other_start_s: float, stepping_s: float, speedup: float) -> float:
    """Return the lead of a backend whose steps take `stepping_s` in all, in the worst case of both starts."""
    step_lead_s = stepping_s * (speedup - 1) if speedup > 0 else -math.inf
    return other_start_s / START_UNCERTAINTY_FACTOR - start_s * START_UNCERTAINTY_FACTOR + step_lead_s
