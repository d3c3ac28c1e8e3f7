"""Schedules a benchmark's processes: `plan.processes` for all but clear losers, and more within the budget.

The workers of one process index are timed together if they fit in memory, and otherwise in groups, or alone.
"""

import itertools
import random
import time
from collections import Counter, deque
from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Protocol

import pandas as pd

from bench.analysis.stopping import InterimRanking, TimedCell
from bench.config import LOSER_PROCESS_COUNT
from bench.progress import Progress
from bench.runner.cell import CellState
from bench.runner.plan import Plan
from bench.system import hardware, resource_limits
from bench.timing.rounds import MAX_DURATION_S, Participant, ParticipantResult, align_rounds, run_rounds
from bench.timing.statistics import is_noisy

MEMORY_HEADROOM = 3  # another worker starts only if this many of the largest so far would fit in memory
PAIR_MEMORY_HEADROOM = 2  # a cell is timed alone unless this many of its workers fit beside the baseline
DEVICE_CONTEXT_MB = 700  # the GPU memory that a process takes besides its tensors
MAX_RETRY_FRACTION = 0.25  # of the budget; what one worker group may spend on disturbed rounds
# Without `--budget`, the rounds of slow steps end after the first for each worker, but not before the second.
ROUNDS_PER_WORKER_S = 1.0
MIN_ROUNDS_S = 3.0
# Without `--budget`, this many consecutive noisy groups end the further processes. One may be transient.
MAX_NOISY_GROUP_COUNT = 2

WorkerGroup = dict[str, Participant]  # by backend name


class CellOwner(Protocol):
    """Holds the cells' states. `BenchmarkRunner` implements it."""

    @property
    def cells(self) -> Sequence[CellState]:
        """The current states, the baseline first."""

    @property
    def reference_memory_bytes(self) -> int:
        """The host memory that the reference allocates while it verifies a cell's first process."""

    def start_worker(self, backend_name: str, process_index: int, stack: ExitStack) -> Participant | None:
        """Return None if an error ended the cell. `stack` closes the worker."""

    def record_timing(self, backend_name: str, result: ParticipantResult) -> None: ...


class GroupScheduler:
    def __init__(self, plan: Plan, owner: CellOwner, save: Callable[[], None], progress: Progress) -> None:
        """`save` is called whenever the cells have new results."""
        self._plan = plan
        self._owner = owner
        self._save = save
        self._progress = progress
        self._baseline_name = owner.cells[0].name
        self._device = owner.cells[0].context.config.device
        self._order_rng = random.Random(plan.seed)
        self._remaining_budget_s = plan.budget
        self._process_costs_s: dict[str, float] = {}  # of each backend's last process
        self._start_counts: Counter[str] = Counter()  # a start that ends in a mismatch may give no samples
        self._noisy_group_count = 0  # the latest consecutive worker groups with too few undisturbed rounds

    def run(self) -> None:
        for process_index in range(self._plan.processes):
            self._run_process(self._list_unfinished_cells(), process_index)
            self._progress.finish_process(process_index)
        for process_index in itertools.count(self._plan.processes):
            names = self._select_further_cells()
            if not names:
                break
            start_time = time.monotonic()
            budget_before_s = self._remaining_budget_s
            with self._progress.suspend_estimate():
                self._run_process(names, process_index)
            self._remaining_budget_s = budget_before_s - (time.monotonic() - start_time)

    def _list_unfinished_cells(self) -> list[str]:
        cells = self._owner.cells
        stopped_names = list_stopped_cells(self._plan, cells)
        return [
            cell.name
            for cell in cells
            if cell.is_running
            and self._start_counts[cell.name] < self._plan.processes
            and cell.name not in stopped_names
        ]

    def _select_further_cells(self) -> list[str]:
        """Return the cells of the next process, the baseline first, or nothing if none needs it."""
        # A stopped cell that is no longer a clear loser gets its last process, whatever the budget.
        names = self._list_unfinished_cells()
        ranking = _rank_cells(self._owner.cells)
        if ranking is None:
            return names
        if self._plan.is_thorough:
            companions = [self._baseline_name]
            candidates = [name for name in ranking.list_imprecise_cells() if name != self._baseline_name]
        else:
            companions = [self._baseline_name, ranking.leader.name]
            is_machine_busy = self._noisy_group_count >= MAX_NOISY_GROUP_COUNT
            candidates = [] if is_machine_busy else ranking.list_undecided_cells()
        names += self._select_within_budget(candidates, companions)
        return list(dict.fromkeys([*companions, *names])) if names else []

    def _select_within_budget(self, candidates: list[str], companions: list[str]) -> list[str]:
        """Return the `candidates` for which the budget covers one process beside `companions`."""
        selected: list[str] = []
        for name in candidates:
            cost_s = sum(self._process_costs_s[member] for member in {*companions, *selected, name})
            if cost_s < self._remaining_budget_s:
                selected.append(name)
        return selected

    def _run_process(self, names: list[str], process_index: int) -> None:
        is_exclusive = self._device in hardware.EXCLUSIVE_DEVICES  # only one process can open the device
        for name in names if is_exclusive else self._run_groups(names, process_index):
            with ExitStack() as stack:
                self._time_group(self._start_worker(name, process_index, stack), process_index)
        self._save()

    def _run_groups(self, names: list[str], process_index: int) -> list[str]:
        """The baseline's worker is a member of every group. Return the cells that do not fit beside it."""
        with ExitStack() as baseline_stack:
            baseline: WorkerGroup = {}
            if self._baseline_name in names:
                baseline = self._start_worker(self._baseline_name, process_index, baseline_stack)
            others = [name for name in names if name != self._baseline_name]
            oversized = [
                name for name in others if baseline and not self._fits_beside_baseline(name, process_index)
            ]
            pending = deque(name for name in others if name not in oversized)
            while True:
                with ExitStack() as stack:
                    members: WorkerGroup = {}
                    while pending and (not members or self._fits_in_group(baseline | members, process_index)):
                        members |= self._start_worker(pending.popleft(), process_index, stack)
                    calibrated = self._time_group(baseline | members, process_index)
                baseline = {name: calibrated.get(name, participant) for name, participant in baseline.items()}
                if not pending:
                    return oversized

    def _fits_beside_baseline(self, name: str, process_index: int) -> bool:
        """Before its first process, a cell is assumed to be as large as the baseline."""
        pair = [cell for cell in self._owner.cells if cell.name in (self._baseline_name, name)]
        return self._has_free_memory([self._baseline_name], pair, PAIR_MEMORY_HEADROOM, process_index)

    def _fits_in_group(self, group: WorkerGroup, process_index: int) -> bool:
        return self._has_free_memory(group, self._owner.cells, MEMORY_HEADROOM, process_index)

    def _has_free_memory(
        self, resident_names: Collection[str], cells: Sequence[CellState], headroom: float, process_index: int
    ) -> bool:
        """Return whether `headroom` workers of the largest of `cells` fit beside the resident workers."""
        resident_mb = sum(_get_device_mb(cell) for cell in self._owner.cells if cell.name in resident_names)
        free_device_mb = hardware.get_device_memory_mb(self._device) - resident_mb
        if free_device_mb <= headroom * max(map(_get_device_mb, cells)):
            return False
        reserved_bytes = 0 if process_index else self._owner.reference_memory_bytes
        largest_worker_bytes = max(cell.metrics.peak_memory_mb for cell in cells) * 2**20
        return resource_limits.get_free_memory_bytes() - reserved_bytes > headroom * largest_worker_bytes

    def _start_worker(self, name: str, process_index: int, stack: ExitStack) -> WorkerGroup:
        """Return a group of one worker, or an empty group if an error ended the cell."""
        self._report_activity(f"{'starting' if process_index else 'building'} {name}", process_index)
        self._start_counts[name] += 1
        start_time = time.monotonic()
        with ExitStack() as on_failure:
            participant = self._owner.start_worker(name, process_index, on_failure)
            if participant is None:
                self._save()
                return {}
            stack.push(on_failure.pop_all())
        self._process_costs_s[name] = time.monotonic() - start_time
        return {name: participant}

    def _time_group(self, group: WorkerGroup, process_index: int) -> WorkerGroup:
        """Return the members that were timed, with the calibration that the rounds corrected."""
        self._report_activity("timing in rounds", process_index)
        states = {cell.name: cell for cell in self._owner.cells}
        cells = [states[name] for name in group if states[name].is_running]
        if not cells:
            return {}
        participants = [
            replace(
                group[cell.name],
                is_mismatch=cell.error is not None,
                is_optional=_can_stop_early(self._plan, cell) and not cell.backend.stock,
            )
            for cell in cells
        ]
        retry_budget_s = min(max(self._remaining_budget_s, 0), MAX_RETRY_FRACTION * self._plan.budget)
        max_duration_s = MAX_DURATION_S
        if not self._plan.is_thorough:
            max_duration_s = min(max(ROUNDS_PER_WORKER_S * len(cells), MIN_ROUNDS_S), MAX_DURATION_S)
            retry_budget_s = 0 if self._noisy_group_count else retry_budget_s
        start_time = time.monotonic()
        with self._progress.suspend_animation() as redraw:
            timing = run_rounds(
                participants,
                process_index=process_index,
                previous_samples=cells[0].samples,
                order_rng=self._order_rng,
                retry_budget_s=retry_budget_s,
                max_duration_s=max_duration_s,
                on_progress=redraw,
            )
        self._remaining_budget_s -= timing.retry_s
        samples = timing.participants[0].samples
        is_group_noisy = bool(samples) and is_noisy(pd.DataFrame(samples))
        self._noisy_group_count = self._noisy_group_count + 1 if is_group_noisy else 0
        cost_per_cell_s = (time.monotonic() - start_time - timing.retry_s) / len(cells)
        calibrated = {}
        for cell, result in zip(cells, timing.participants, strict=True):
            if self._baseline_name not in group:
                baseline_samples = states[self._baseline_name].samples
                result = replace(result, samples=align_rounds(result.samples, baseline_samples))
            self._owner.record_timing(cell.name, result)
            self._process_costs_s[cell.name] += cost_per_cell_s
            calibrated[cell.name] = replace(group[cell.name], calibration=result.calibration)
        return calibrated

    def _report_activity(self, activity: str, process_index: int) -> None:
        label = f"process {process_index + 1}"
        if process_index < self._plan.processes:
            self._progress.start_activity(f"{activity} ({label} of {self._plan.processes})", process_index)
        else:
            self._progress.start_activity(f"{activity} ({label}, for a narrower interval)")


def list_stopped_cells(plan: Plan, cells: Sequence[CellState]) -> set[str]:
    """Return the clear losers, which need fewer than `plan.processes`. `cells[0]` is the baseline."""
    names = {
        cell.name
        for cell in cells[1:]
        if _can_stop_early(plan, cell) and LOSER_PROCESS_COUNT <= cell.process_count < plan.processes
    }
    ranking = _rank_cells(cells) if names else None
    return names.intersection(ranking.list_clear_losers()) if ranking else set()


def _can_stop_early(plan: Plan, cell: CellState) -> bool:
    return not plan.is_thorough and cell.name not in plan.named_backends


def _rank_cells(cells: Sequence[CellState]) -> InterimRanking | None:
    """Return None unless the baseline, `cells[0]`, and a verified cell have samples."""
    timed_cells = [
        TimedCell(
            cell.name,
            pd.DataFrame(cell.samples),
            is_stock=cell.backend.stock,
            cold_start_s=cell.metrics.toolchain_s + cell.metrics.compile_s,
            warm_start_s=cell.warm_start_s or 0,
        )
        for cell in cells
        if cell.error is None and cell.samples
    ]
    if not (timed_cells and cells[0].is_running and cells[0].samples):
        return None
    return InterimRanking(timed_cells, pd.DataFrame(cells[0].samples))


def _get_device_mb(cell: CellState) -> float:
    return cell.metrics.peak_device_memory_mb + DEVICE_CONTEXT_MB
