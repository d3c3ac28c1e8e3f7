"""The order of a benchmark's cells, its fastest backends, and whether a run succeeded."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import pandas as pd

from bench.config import CRASH_STATUSES
from bench.storage.keys import BENCHMARK_COLUMNS
from bench.storage.records import CellRecord, none_to_nan
from bench.timing.intervals import is_wide

FAULT_STATUSES = ("mismatch", *CRASH_STATUSES)


@dataclass(frozen=True)
class RankingSummary:
    is_noisy: bool  # if so, there are no leaders
    leaders: list[str]
    baseline: str | None
    tied_with_baseline: list[str]  # except those whose tie `leaders` already shows
    wide_interval_count: int
    stopped_count: int = 0  # of the cells that were stopped early
    uncertain_backends: list[str] = field(default_factory=list)  # see `split_ties`


def align_step_times(frame: pd.DataFrame) -> pd.DataFrame:
    """Set `step_ms` to the baseline's over `speedup`. Earlier releases stored two independent estimates."""
    group_keys = [frame[name] for name in ["run_id", *BENCHMARK_COLUMNS]]
    baseline_rows_ms = frame.step_ms.where(frame.backend == frame.baseline)
    baseline_ms = baseline_rows_ms.groupby(group_keys, dropna=False).transform("first")
    return frame.assign(step_ms=(baseline_ms / frame.speedup).fillna(frame.step_ms))


def rank_frame(frame: pd.DataFrame) -> pd.DataFrame:
    """Return the verified cells, fastest first, followed by the others in their original order."""
    is_verified = frame.status == "verified"
    verified = frame[is_verified].sort_values(["speedup", "step_ms"], ascending=[False, True])
    return pd.concat([verified, frame[~is_verified]])


def select_timed(frame: pd.DataFrame) -> pd.DataFrame:
    """Return the verified cells that have a speedup, fastest first."""
    return rank_frame(frame[(frame.status == "verified") & frame.speedup.notna()])


def is_success(frame: pd.DataFrame) -> bool:
    return bool((frame.status == "verified").any() and not frame.status.isin(FAULT_STATUSES).any())


def split_ties[T](ranked: Sequence[T], is_tied: Callable[[T], bool]) -> tuple[list[T], list[T]]:
    """Return the tied items at the start of `ranked`, and the *uncertain* ones: those after an untied item.

    Intervals differ in width, so one list of all the tied items could omit one that is faster than others.
    """
    tied = list(itertools.takewhile(is_tied, ranked))
    return tied, list(filter(is_tied, ranked[len(tied) :]))


def find_leaders(cells: Sequence[CellRecord]) -> list[str]:
    """Return the fastest backend and all that may be as fast, or nothing if the machine was busy.

    `cells` must be ranked, as `BenchmarkResult.cells` is.
    """
    candidates = _select_candidates(cells)
    if not candidates or any(cell.noisy for cell in candidates):
        return []
    fastest, *others = candidates
    return [fastest.backend, *(cell.backend for cell in others if _is_tied(fastest, cell.backend))]


def summarize_ranking(cells: Sequence[CellRecord]) -> RankingSummary | None:
    """Return the leaders and ties of the ranked `cells`, or None if fewer than two can be compared."""
    candidates = _select_candidates(cells)
    if len(candidates) < 2:
        return None
    backends = [cell.backend for cell in candidates]
    leaders, uncertain_backends = split_ties(backends, find_leaders(candidates).__contains__)
    baseline = candidates[0].baseline
    tied_with_baseline = _find_baseline_ties(candidates)
    if baseline in leaders:
        tied_with_baseline = [backend for backend in tied_with_baseline if backend not in leaders]
    return RankingSummary(
        is_noisy=any(cell.noisy for cell in candidates),
        leaders=leaders,
        baseline=baseline,
        tied_with_baseline=tied_with_baseline,
        wide_interval_count=sum(
            is_wide(none_to_nan(cell.speedup_low), none_to_nan(cell.speedup_high)) for cell in candidates
        ),
        stopped_count=sum(bool(cell.stopped_early) for cell in candidates),
        uncertain_backends=uncertain_backends,
    )


def _find_baseline_ties(candidates: Sequence[CellRecord]) -> list[str]:
    """Return the backends on each side of the baseline, up to the first that is not tied with it."""
    others = [cell for cell in candidates if cell.backend != cell.baseline]
    faster_count = sum(none_to_nan(cell.speedup) > 1 for cell in others)
    faster, slower = (
        split_ties(side, lambda cell: _is_tied(cell, cell.baseline))[0]
        for side in (others[:faster_count][::-1], others[faster_count:])
    )
    return [cell.backend for cell in [*reversed(faster), *slower]]


def _select_candidates(cells: Sequence[CellRecord]) -> list[CellRecord]:
    """Return the cells that can lead. The first release stored no ties, so its runs have none."""
    return [
        cell for cell in cells if cell.is_verified and cell.speedup is not None and cell.tied_with is not None
    ]


def _is_tied(cell: CellRecord, backend: str | None) -> bool:
    return backend in (cell.tied_with or ())
