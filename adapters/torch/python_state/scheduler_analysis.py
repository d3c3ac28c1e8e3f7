"""Tabulates a schedule only if it depends on the step count alone, and sets nothing but hyperparameters."""

import builtins
import contextlib
import logging
import pickle
import random
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from ...errors import BadWorkload
from ..eager import Eager
from ..update.optimizers import list_optimizers, list_parameters
from ..update.schedule import (
    Schedule,
    UnscheduledEntry,
    create_schedulers,
    has_scheduler,
    read_entries,
    tabulate_schedule,
)
from ..workload.batches import Batch
from ..workload.model_state import get_model_tensors
from ..workload.source_locations import locate_caller, locate_error
from .analysis import StateAnalysis
from .dataflow import Poison, PoisonEscape, replace_variables
from .mutables import Contents, Namespace
from .snapshot import Snapshot, Variable

MAX_POLLED_BYTES = 2**20  # a larger tensor is compared only at the end of the schedule
TRIAL_RATE = 1e-4  # replaces a rate of 0, at which whatever derives from the weights would be constant


class SchedulerDependency(BaseException):
    """No table can replace the scheduler. The user's `except Exception` lets this pass.

    The message completes "scheduler(), which ...".
    """


class SchedulerAnalysis:
    def __init__(self, eager: Eager, batches: Sequence[Batch]) -> None:
        """`eager` must be a new one with the default options, and cannot train afterwards."""
        self.eager = eager
        self.batches = batches
        self.workspace = eager.job.workspace
        self.optimizer = eager.update.optimizer
        self.members = list_optimizers(self.optimizer)
        self.unscheduled = read_entries(self.optimizer)
        self.tensor_ids = self._get_tensor_ids()
        self.writes: set[Variable] = set()  # of the scheduler, except to the entries of `param_groups`

    def tabulate(self, factory: Callable[..., Any], changed_by_data: Sequence[Variable]) -> Schedule | None:
        """Return None if `factory` has no effect. Raise `SchedulerDependency`."""
        initial = self.eager.take_snapshot()
        try:
            schedulers = self._create_schedulers(factory)
            self._record_writes(initial)
            if not (schedulers or self.writes or read_entries(self.optimizer) != self.unscheduled):
                return None
            vars(self.optimizer)["schedulers"] = schedulers  # so that snapshots find their references
            created = self.eager.take_snapshot(initial)
            steps = self._run_trial_steps()
            created.restore()
            changing = [*steps.first_changes, *steps.changes, *changed_by_data]
            schedule = self._run_schedulers(schedulers, created, changing)
            self._check_step_reads(steps, schedule)
            return schedule
        finally:
            initial.restore()

    def _create_schedulers(self, factory: Callable[..., Any]) -> list[Any]:
        tensors = get_model_tensors(self.eager.model)
        copies = {name: (Contents(tensor), tensor.requires_grad) for name, tensor in tensors.items()}
        unscheduled_members = [member for member in self.members if not has_scheduler(member)]
        schedulers = create_schedulers(factory, self.optimizer)
        if not schedulers and any(map(has_scheduler, unscheduled_members)):
            raise BadWorkload("scheduler() creates a scheduler and returns None. Return the scheduler")
        for name, (contents, requires_grad) in copies.items():
            if contents.has_changed() or tensors[name].requires_grad != requires_grad:
                raise SchedulerDependency(f"changes {name}")
        return schedulers

    def _run_trial_steps(self) -> StateAnalysis:
        for group in self.optimizer.param_groups:
            if group.get("lr") == 0:
                group["lr"] = TRIAL_RATE
        steps = StateAnalysis(self.eager, self.batches)
        steps.run_trial_steps()
        if step_state := steps.find_step_state():  # later steps may then use other variables than these do
            raise SchedulerDependency(f"may interact with {step_state[0]}")
        return steps

    def _run_schedulers(self, schedulers: list[Any], created: Snapshot, changing: list[Variable]) -> Schedule:
        """Poison whatever changes in the user's loop and not here, so that a read of it escapes."""
        generator_states = _serialize_generator_states()
        with contextlib.ExitStack() as stack:
            stack.enter_context(_suppress_output())
            for variable in [*changing, created.describe_time_functions()]:
                poison = Poison(self.workspace, variable.description)
                stack.enter_context(replace_variables([variable], poison))
            for member in self.members:
                poison = Poison(self.workspace, "the optimizer's state")
                stack.enter_context(patch.object(member, "state", poison))
            poisoned = set(created.find_changes())

            def record_writes() -> None:
                with torch._C.DisableTorchFunction():
                    self._record_writes(created, MAX_POLLED_BYTES)

            try:
                with _TensorGuard(self.eager):
                    schedule = tabulate_schedule(schedulers, self.optimizer, self.unscheduled, record_writes)
            except UnscheduledEntry as error:
                raise SchedulerDependency(str(error)) from error
            except (Exception, PoisonEscape) as error:
                self._check_error(error)
                raise
            if schedule.end_error:
                self._check_error(schedule.end_error)
            self._record_writes(created)
            self.writes -= poisoned
        if generator_states != _serialize_generator_states():
            raise SchedulerDependency("generates random numbers")
        return schedule

    def _check_error(self, error: BaseException) -> None:
        """Raise `SchedulerDependency` if a poison caused the scheduler's `error`."""
        if isinstance(error, PoisonEscape):
            raise SchedulerDependency(f"reads {error}") from error
        if Poison.__name__ in str(error):  # as in a TypeError
            location = locate_error(self.workspace, error)
            raise SchedulerDependency(f"reads a value that changes between steps ({location})") from error

    def _check_step_reads(self, steps: StateAnalysis, schedule: Schedule) -> None:
        if found := steps.find_step_reads(list(self.writes)):
            raise SchedulerDependency(f"changes what the step reads from {found[0]}")
        groups = [Namespace(group, has_attributes=False) for group in self.optimizer.param_groups]
        entries = {(each.group, each.key) for each in schedule.scheduled}
        variables = [
            Variable(f"param_groups[{index}][{key!r}]", ((groups[index], key),)) for index, key in entries
        ]
        if found := steps.find_model_reads(variables):
            raise SchedulerDependency(f"changes what the model or the loss reads from {found[0]}")

    def _record_writes(self, snapshot: Snapshot, max_bytes: float = float("inf")) -> None:
        if replaced := self.tensor_ids.items() ^ self._get_tensor_ids().items():
            raise SchedulerDependency(f"replaces {min(replaced)[0]}")
        group_ids = set(map(id, self.optimizer.param_groups))

        def is_tabulated(namespace: Namespace, key: Any) -> bool:
            target = namespace.target
            if key == "step" and isinstance(target, torch.optim.Optimizer):  # `LRScheduler` wraps it
                return getattr(target.step, "__wrapped__", None) is type(target).step
            return id(target) in group_ids

        for variable in snapshot.find_changes(max_bytes, ignored_ids=group_ids):
            references = tuple(each for each in variable.references if not is_tabulated(*each))
            if references or not variable.references:
                self.writes.add(Variable(variable.description, references))

    def _get_tensor_ids(self) -> dict[str, Any]:
        tensor_ids = {name: id(tensor) for name, tensor in get_model_tensors(self.eager.model).items()}
        return tensor_ids | {"the optimizer's parameters": tuple(map(id, list_parameters(self.optimizer)))}


class _TensorGuard(TorchFunctionMode):
    """Raises at any use of a parameter or a buffer, which includes `grad` and `requires_grad`."""

    def __init__(self, eager: Eager) -> None:
        super().__init__()
        self.workspace = eager.job.workspace
        self.names = {id(tensor): name for name, tensor in get_model_tensors(eager.model).items()}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        for value in (*args, *kwargs.values()):  # `tree_leaves` would double the time of a tensor `lr`
            for item in value if isinstance(value, (list, tuple)) else [value]:
                if id(item) in self.names:
                    raise SchedulerDependency(
                        f"uses {self.names[id(item)]} ({locate_caller(self.workspace)})"
                    )
        return func(*args, **kwargs)


def _serialize_generator_states() -> bytes:
    return pickle.dumps((random.getstate(), np.random.get_state(), torch.get_rng_state().tolist()))


@contextlib.contextmanager
def _suppress_output() -> Iterator[None]:
    """A scheduler that logs would write a line for each row of the table."""
    with (
        patch.object(builtins, "print", lambda *_, **__: None),
        patch.object(logging.Logger, "isEnabledFor", lambda *_: False),
    ):
        yield
