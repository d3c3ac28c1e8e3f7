"""What a workload adds to the plain step: accumulation, clipping and a schedule."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Hyperparameter:
    """A number in one of the optimizer's `param_groups` that the scheduler sets."""

    group: int
    key: str
    element: int | None  # its index in a tuple, such as `betas`
    low: float  # the range of its values in the tabulated schedule
    high: float


@dataclass(frozen=True)
class StepOptions:
    """A step's hyperparameters are one vector: the values of `scheduled`, and then any `max_grad_norm`."""

    accumulation_steps: int = 1
    max_grad_norm: float | None = None
    scheduled: list[Hyperparameter] = field(default_factory=list)
    initialized: list[Hyperparameter] = field(default_factory=list)  # set once, such as `initial_lr`
    unapplied_constants: list[str] = field(default_factory=list)  # since the user's step reads them
    scheduler_blockers: list[str] = field(default_factory=list)  # why no table can replace the scheduler

    @property
    def runs_scheduler(self) -> bool:
        """Whether the scheduler itself runs after each update."""
        return bool(self.scheduler_blockers)

    @property
    def has_hyperparameters(self) -> bool:
        return bool(self.scheduled) or self.max_grad_norm is not None

    def build_hyperparameters(self, scheduled_values: list[float]) -> list[float]:
        return scheduled_values if self.max_grad_norm is None else [*scheduled_values, self.max_grad_norm]


def is_schedule_end(error: Exception) -> bool:
    """Return whether `error` is that of a `OneCycleLR` that is stepped past its `total_steps`."""
    return isinstance(error, ValueError) and "Tried to step" in str(error)
