"""The keys that define when two benchmarks, cells, workloads or machines are the same."""

from dataclasses import dataclass, fields, replace
from typing import Self


@dataclass(frozen=True)
class BenchmarkKey:
    """Identifies the cells of a run that differ only in backend."""

    workload: str
    device: str
    batch_size: int | None  # None until the workload is read, or if it could not be
    precision: str
    mode: str

    @property
    def title(self) -> str:
        """The benchmark's name in progress messages and headings."""
        mode = " inference" if self.mode == "infer" else ""
        precision = "" if self.precision == "fp32" else f" in {self.precision}"
        batch_size = "" if self.batch_size is None else f", batch {self.batch_size}"
        return f"{self.workload}{mode} on {self.device}{precision}{batch_size}"

    def without_batch_size(self) -> Self:
        return replace(self, batch_size=None)

    def includes(self, stored: "BenchmarkKey") -> bool:
        """Return whether a row with the key `stored` belongs to this benchmark.

        A row without a batch size belongs to the benchmark of every batch size.
        """
        return stored in (self, self.without_batch_size())


BENCHMARK_COLUMNS = [field.name for field in fields(BenchmarkKey)]


@dataclass(frozen=True)
class CellKey:
    benchmark: BenchmarkKey
    backend: str


@dataclass(frozen=True)
class WorkloadKey:
    name: str
    hash: str | None  # of the workload file, followed by that of its imports and overrides

    def has_file(self, name: str, file_hash: str) -> bool:
        """Return whether the workload file is the same, regardless of the code that it imports."""
        return self.name == name and self.hash is not None and self.hash.startswith(file_hash)


@dataclass(frozen=True)
class MachineKey:
    """Step times are comparable only if this key is equal. All fields are None for unknown hardware."""

    device_name: str | None = None
    cpu: str | None = None
    cpu_id: str | None = None
    threads: int | None = None
    memory_gb: int | None = None
    run_id: str | None = None  # a processor without a `cpu_id` is the same only within one run

    @property
    def is_known(self) -> bool:
        """False if the cell's Slurm job stored nothing."""
        return self.cpu is not None

    def without_run_id(self) -> Self:
        return replace(self, run_id=None)

    def is_reproducible_on(self, *, device_name: str | None, cpu_id: str | None, core_count: int) -> bool:
        """Return whether a machine has this device and processor, and a core for each thread."""
        has_enough_cores = self.threads is not None and self.threads <= core_count
        return has_enough_cores and self.device_name == device_name and self.cpu_id == cpu_id


MACHINE_COLUMNS = [field.name for field in fields(MachineKey)]
