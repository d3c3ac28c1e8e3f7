"""The values that a comparison of two runs consists of. Unlike `comparison`, this imports no SciPy."""

from collections import Counter
from dataclasses import dataclass, field
from enum import Enum, IntEnum, StrEnum, auto

from bench.analysis.versions import VersionChange
from bench.storage.keys import BenchmarkKey, CellKey, MachineKey


class Side(StrEnum):
    OLD = auto()
    NEW = auto()


class ChangeKind(StrEnum):
    """In the order in which changes are listed."""

    WRONG = auto()  # from `verified` to `mismatch`
    BROKEN = auto()  # from `verified` to any other status
    SLOWER = auto()
    INCONCLUSIVE = auto()  # a large slowdown that is not significant
    FASTER = auto()
    FIXED = auto()  # to `verified`
    CHANGED = auto()  # between two statuses other than `verified`

    @property
    def is_regression(self) -> bool:
        return self in (ChangeKind.WRONG, ChangeKind.BROKEN, ChangeKind.SLOWER)

    @property
    def is_improvement(self) -> bool:
        return self in (ChangeKind.FASTER, ChangeKind.FIXED)


@dataclass(frozen=True)
class StatusChange:
    kind: ChangeKind
    cell: CellKey
    old_status: str
    new_status: str
    reason: str  # of the new status


@dataclass(frozen=True)
class TimeChange:
    kind: ChangeKind
    cell: CellKey
    old_ms: float
    new_ms: float
    is_workload_edited: bool

    @property
    def ratio(self) -> float:
        return self.new_ms / self.old_ms


Change = StatusChange | TimeChange


class NoChange(Enum):
    """Why no change is reported for a cell that is verified in both runs."""

    WITHIN_THRESHOLD = auto()
    NOT_SIGNIFICANT = auto()
    NOT_COMPARABLE = auto()


@dataclass(frozen=True)
class SameStatus:
    """The cell has this status, which is not `verified`, in both runs."""

    status: str


Outcome = ChangeKind | NoChange | SameStatus


@dataclass(frozen=True)
class DifferentMachines:
    old: MachineKey
    new: MachineKey


@dataclass(frozen=True)
class NoisyRun:
    side: Side


@dataclass(frozen=True)
class TooFewProcesses:
    side: Side


IncomparableCause = DifferentMachines | NoisyRun | TooFewProcesses


class Unjudged(Enum):
    MISSING_FROM_NEW_RUN = auto()
    SLOWDOWN_NOT_SIGNIFICANT = auto()


UnjudgedCause = Unjudged | IncomparableCause


@dataclass(frozen=True)
class UnmatchedBenchmark:
    side: Side  # the run that has it
    benchmark: BenchmarkKey


@dataclass(frozen=True)
class UnmatchedBackends:
    side: Side  # the run that has them
    benchmark: BenchmarkKey
    backends: tuple[str, ...]


@dataclass(frozen=True)
class WorkloadChanged:
    benchmark: BenchmarkKey
    old_hash: str | None
    new_hash: str | None


@dataclass(frozen=True)
class IncomparableTimes:
    benchmark: BenchmarkKey
    backends: tuple[str, ...]
    covers_all_backends: bool  # of those that are verified in both runs
    cause: IncomparableCause


Remark = UnmatchedBenchmark | UnmatchedBackends | WorkloadChanged | IncomparableTimes


class Verdict(IntEnum):
    """The exit status of `bench compare`. 2 is a usage error."""

    NO_REGRESSION = 0
    REGRESSION = 1
    INCONCLUSIVE = 3


@dataclass
class Comparison:
    threshold: float  # percent
    changes: list[Change] = field(default_factory=list)
    remarks: list[Remark] = field(default_factory=list)
    version_changes: dict[str, list[VersionChange]] = field(default_factory=dict)  # by framework
    outcome_counts: Counter[Outcome] = field(default_factory=Counter)  # of the cells that are in both runs
    unjudged_counts: Counter[UnjudgedCause] = field(default_factory=Counter)
    judged_time_count: int = 0
    old_run_ids: list[str] = field(default_factory=list)
    new_run_ids: list[str] = field(default_factory=list)

    @property
    def has_regression(self) -> bool:
        return any(change.kind.is_regression for change in self.changes)

    @property
    def is_inconclusive(self) -> bool:
        return bool(self.unjudged_counts) or not self.judged_time_count

    @property
    def verdict(self) -> Verdict:
        if self.has_regression:
            return Verdict.REGRESSION
        return Verdict.INCONCLUSIVE if self.is_inconclusive else Verdict.NO_REGRESSION
