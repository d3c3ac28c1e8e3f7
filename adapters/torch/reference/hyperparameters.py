"""Tabulates the schedule, and chooses the verified steps' hyperparameters from it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import torch

from ...arrays import Array, State
from ...job import Job
from ...step.options import StepOptions
from ..eager import Eager
from ..python_state.scheduler_analysis import SchedulerAnalysis, SchedulerDependency
from ..python_state.side_effects import describe_function
from ..python_state.snapshot import Snapshot, Variable
from ..update.optimizers import list_parameters
from ..workload.batches import Batch, clone_batch
from ..workload.entry_points import is_used
from ..workload.loader import import_workload

EMPTY_TABLE = np.empty((1, 0))
PROBE_COUNT = 10
# Of a group's highest rate. At a lower one, most of an update would be the rounding of the weights.
MIN_RATE_FRACTION = 0.05
MIN_RANGE_FRACTION = 0.25  # of its range, by which each scheduled value differs between some two probes
# As multiples of the gradient's norm, which changes from step to step. None is the workload's MAX_GRAD_NORM.
CLIPPING_FACTORS = (0.1, 1e4, None)


def plan_schedule(
    job: Job,
    options: StepOptions,
    create_eager: Callable[[StepOptions], Eager],
    micro_batches: list[Batch],
    changed_by_data: Sequence[Variable],
) -> tuple[StepOptions, Array]:
    """Return `options` with the hyperparameters that `scheduler()` sets, and their values at each step."""
    workload = import_workload(job)
    factory = getattr(workload, "scheduler", None)
    if not (callable(factory) and job.config.is_training):
        return options, EMPTY_TABLE
    if is_used(workload, "scheduler") and _calls_scheduler(job, create_eager, micro_batches[0]):
        return options, EMPTY_TABLE
    analysis = SchedulerAnalysis(create_eager(StepOptions()), micro_batches)
    try:
        schedule = analysis.tabulate(factory, changed_by_data)
    except SchedulerDependency as dependency:
        code = getattr(factory, "__code__", None)  # a class or a partial has none
        name = describe_function(job.workspace, code) if code else "scheduler()"
        blocker = f"{name}, which {dependency}"
        return replace(options, scheduler_blockers=[blocker]), EMPTY_TABLE
    if schedule is None:
        return options, EMPTY_TABLE
    return replace(options, scheduled=schedule.scheduled, initialized=schedule.initialized), schedule.table


def _calls_scheduler(job: Job, create_eager: Callable[[StepOptions], Eager], batch: Batch) -> bool:
    """The source cannot tell: a reference may be in a method that never runs, as in a LightningModule."""
    workload = import_workload(job)
    if is_used(workload, "scheduler", ("data", "test_data")):
        return True
    initial_globals = Snapshot(job.workspace, {})
    with patch.object(workload, "scheduler", wraps=workload.scheduler) as scheduler:
        create_eager(StepOptions()).step(clone_batch(batch))
    initial_globals.restore()
    return scheduler.called


def choose_analysis_row(options: StepOptions, table: Array) -> Array:
    """Return an early row with substantial rates, since at a rate of 0 most state is constant.

    It differs from the first row, so that a copy of the previous step's value shows as state.
    """
    substantial_counts = (_normalize_rates(options, table) >= MIN_RATE_FRACTION).sum(axis=1)
    rows = table[substantial_counts == substantial_counts.max()]
    row: Array = rows[(rows != table[0]).sum(axis=1).argmax()]
    return row


def choose_probes(eager: Eager, state: State, inputs: Batch, table: Array) -> list[list[float]]:
    """Return points across the schedule `table`, from its highest rate on, with clipping on and off."""
    options = eager.options
    if not options.has_hyperparameters:
        return []
    probes = [options.build_hyperparameters(row.tolist()) for row in table[_choose_positions(options, table)]]
    if options.max_grad_norm is not None:
        gradient_norm = _measure_gradient_norm(eager, state, inputs) or options.max_grad_norm
        for index, probe in enumerate(probes):
            if factor := CLIPPING_FACTORS[index % len(CLIPPING_FACTORS)]:
                probe[-1] = factor * gradient_norm
    return probes


def _measure_gradient_norm(eager: Eager, state: State, inputs: Batch) -> float:
    eager.load(state)
    inputs = clone_batch(inputs)
    inputs[-1][-1] = math.inf
    eager.step(inputs)
    gradients = [tensor.grad for tensor in list_parameters(eager.update.optimizer) if tensor.grad is not None]
    return float(torch.nn.utils.get_total_norm(gradients))


def _choose_positions(options: StepOptions, table: Array) -> list[int]:
    """Return the highest rate, positions as unlike each other as possible, and the lowest rate."""
    if not options.scheduled:
        return [0] * PROBE_COUNT
    rates = _normalize_rates(options, table)
    mean_rates = rates.sum(axis=1) / max(rates.shape[1], 1)
    ranges = np.ptp(table, axis=0)
    points = table / np.where(ranges > 0, ranges, 1)
    positions = [int(mean_rates.argmax())]
    for values in points.T[ranges > 0]:  # each value must differ, even if only where every rate is low
        if np.ptp(values[positions]) < MIN_RANGE_FRACTION and len(positions) < PROBE_COUNT - 1:
            differs = np.abs(values - values[positions[0]]) >= MIN_RANGE_FRACTION
            positions.append(int(np.where(differs, mean_rates, -1).argmax()))
    # Even spacing could meet a cyclic schedule at one phase, so take the farthest point each time.
    is_candidate = rates.max(axis=1, initial=0) >= min(MIN_RATE_FRACTION, rates.max(initial=0))
    distances = np.where(is_candidate, np.inf, -1)
    repeated = (position for position in positions if is_candidate[position])
    for index in range(PROBE_COUNT - 1):
        if index == len(positions):
            # If there are few distinct points, they repeat, with other clipping.
            positions.append(int(distances.argmax()) if distances.max() > 0 else next(repeated))
        distances = np.minimum(distances, np.abs(points - points[positions[index]]).max(axis=1))
    # The lowest rate may be 0, by which a backend must not divide.
    return [*positions, int(mean_rates.argmin())]


def _normalize_rates(options: StepOptions, table: Array) -> Array:
    """Return the columns of the learning rates, each as a fraction of its peak."""
    rates = table[:, [index for index, each in enumerate(options.scheduled) if each.key == "lr"]]
    peaks = rates.max(axis=0)
    return rates / np.where(peaks > 0, peaks, 1)
