"""Loads runs for a page, and detects when anything that the page shows has changed."""

import functools
from dataclasses import dataclass, field
from pathlib import Path

from bench.analysis.changes import Comparison
from bench.analysis.comparison import compare_runs
from bench.analysis.results import BenchmarkResult, load_run
from bench.config import DEFAULT_THRESHOLD_PERCENT
from bench.errors import UsageError
from bench.storage import runs
from bench.storage.run_state import read_run_state

CACHE_SIZE = 8


@dataclass
class RunCache:
    """One rendering's view of a results directory. Signatures are read before the data that they cover."""

    results_directory: Path
    signatures: dict[str, runs.Signature] = field(default_factory=dict)  # of all runs, newest first
    loaded_signatures: dict[str, object] = field(default_factory=dict)
    error: UsageError | None = None  # why the directory cannot be listed

    @classmethod
    def read(cls, results_directory: Path) -> RunCache:
        try:
            return cls(results_directory, runs.read_signatures(results_directory))
        except UsageError as error:
            return cls(results_directory, error=error)

    def load_run(self, name: str) -> list[BenchmarkResult]:
        signature = self.loaded_signatures.setdefault(name, self._read_signature(name))
        return _load_run(self.results_directory / name, signature)

    def compare_runs(self, old_name: str, new_name: str) -> Comparison:
        return _compare_runs(tuple(self.load_run(old_name)), tuple(self.load_run(new_name)))

    def is_stale(self) -> bool:
        current = RunCache.read(self.results_directory)
        return (
            current.signatures != self.signatures
            or str(current.error) != str(self.error)
            or any(self._read_signature(name) != each for name, each in self.loaded_signatures.items())
        )

    def _read_signature(self, name: str) -> object:
        run_directory = self.results_directory / name
        return runs.read_run_signature(run_directory), read_run_state(run_directory)


@functools.lru_cache(CACHE_SIZE)
def _load_run(run_directory: Path, _signature: object) -> list[BenchmarkResult]:
    return load_run(run_directory)


@functools.lru_cache(CACHE_SIZE)
def _compare_runs(old: tuple[BenchmarkResult, ...], new: tuple[BenchmarkResult, ...]) -> Comparison:
    return compare_runs(list(old), list(new), DEFAULT_THRESHOLD_PERCENT)
