"""A typed record for the rows of each stored table. docs/results.md explains the columns.

These classes define the stored format: `schema` derives each table's columns, and their order, from them.
A tuple is stored as one item per line, and a dict as a JSON object.
"""

import math
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, Self

from bench.storage.keys import BenchmarkKey, CellKey, MachineKey, WorkloadKey

COLUMN_NAME = "column"  # in the metadata of a field whose column has a different name
RANDOM_KIND = "draws"  # the `kind` of the checks of random layers


@dataclass(frozen=True)
class Record:
    key: CellKey

    @property
    def benchmark(self) -> BenchmarkKey:
        return self.key.benchmark

    @property
    def backend(self) -> str:
        return self.key.backend


@dataclass(frozen=True)
class CellRecord(Record):
    _: KW_ONLY
    status: str
    reason: str = ""
    workarounds: tuple[str, ...] = ()
    step_ms: float | None = None
    speedup: float | None = None
    speedup_low: float | None = None
    speedup_high: float | None = None
    baseline: str | None = None
    compile_s: float | None = None
    toolchain_s: float | None = None
    warm_start_s: float | None = None
    peak_memory_mb: float | None = None
    update_error: float | None = None
    accuracy: float | None = None
    processes: int | None = None
    threads: int | None = None
    seed: int | None = None
    framework: str | None = None
    device_name: str | None = None
    cpu: str | None = None
    os: str | None = None
    memory_gb: float | None = None
    versions: dict[str, str] = field(default_factory=dict)
    flags: dict[str, Any] = field(default_factory=dict)
    workload_hash: str | None = None
    directory: str = field(default="", metadata={COLUMN_NAME: "folder"})  # relative to the run's directory
    run_id: str | None = None
    schema_version: int | None = None
    steps_per_call: int | None = None
    graphs: int | None = None
    graph_breaks: int | None = None
    recompiles: int | None = None
    fallbacks: tuple[str, ...] | None = None
    program: str | None = None
    program_bytes: int | None = None
    peak_device_memory_mb: float | None = None
    note: tuple[str, ...] | None = None
    tied_with: tuple[str, ...] | None = None
    noisy: bool | None = None
    fingerprint: str | None = None
    tuned: str | None = None
    cpu_id: str | None = None
    workload_file: str | None = None
    test_loss: float | None = None
    stopped_early: bool | None = None
    fault_source: str | None = None
    passes: tuple[str, ...] | None = None
    accumulation_steps: int | None = None
    max_grad_norm: float | None = None
    schedule: dict[str, tuple[float, float]] | None = None  # the lowest and highest value, by hyperparameter
    shape_count: int | None = None
    shapes: dict[str, float] | None = None  # the fraction of the micro-batches, by shape

    @property
    def is_verified(self) -> bool:
        return self.status == "verified"

    @property
    def cold_start_s(self) -> float | None:
        if self.toolchain_s is None or self.compile_s is None:
            return None
        return self.toolchain_s + self.compile_s

    @property
    def overrides(self) -> dict[str, str]:
        """The literals that `--set` gave, by the constant's name."""
        settings = self.flags.get("set")
        if not isinstance(settings, list):
            return {}
        return dict(str(setting).partition("=")[::2] for setting in settings)

    @property
    def workload_stem(self) -> str:
        """The workload's name without its `overrides`."""
        name = self.benchmark.workload
        return name.partition(f"[{min(self.overrides)}=")[0] if self.overrides else name

    @property
    def workload_key(self) -> WorkloadKey:
        return WorkloadKey(self.benchmark.workload, self.workload_hash)

    @property
    def machine(self) -> MachineKey:
        if self.cpu is None:
            return MachineKey()
        memory_gb = none_to_nan(self.memory_gb)
        return MachineKey(
            device_name=self.device_name,
            cpu=self.cpu,
            cpu_id=self.cpu_id,
            threads=self.threads,
            memory_gb=round(memory_gb) if math.isfinite(memory_gb) else None,
            run_id=self.run_id if self.cpu_id is None else None,
        )

    def with_hardware_of(self, other: "CellRecord") -> Self:
        return replace(
            self,
            device_name=other.device_name,
            cpu=other.cpu,
            cpu_id=other.cpu_id,
            os=other.os,
            memory_gb=other.memory_gb,
            threads=other.threads,
        )


@dataclass(frozen=True)
class SampleRecord(Record):
    """One timed block."""

    _: KW_ONLY
    process: int
    round: int
    steps: int
    step_ms: float
    disturbed: bool | None


@dataclass(frozen=True)
class CurveRecord(Record):
    """One step of the loss curve."""

    _: KW_ONLY
    step: int
    loss: float | None
    reference_loss: float | None


@dataclass(frozen=True)
class PairRecord(Record):
    """The speedup of `backend` over `other`, from the rounds that they shared."""

    _: KW_ONLY
    other: str
    speedup: float | None
    speedup_low: float | None
    speedup_high: float | None


@dataclass(frozen=True)
class CheckRecord(Record):
    """The verification of one tensor at one step."""

    _: KW_ONLY
    process: int
    step: int
    tensor: str
    kind: str
    relative_error: float
    tolerance: float
    passed: bool
    waived: bool | None = field(metadata={COLUMN_NAME: "excused"})


@dataclass(frozen=True, kw_only=True)
class BenchmarkRecords:
    """The records of one benchmark. Each field is named after its table."""

    cells: list[CellRecord] = field(default_factory=list)
    samples: list[SampleRecord] = field(default_factory=list)
    curves: list[CurveRecord] = field(default_factory=list)
    pairs: list[PairRecord] = field(default_factory=list)
    checks: list[CheckRecord] = field(default_factory=list)


def none_to_nan(value: float | None) -> float:
    """Convert a nullable field for arithmetic: NaN propagates, and fails every comparison."""
    return math.nan if value is None else value
