"""What the writer of an adopted directory receives, and what it returns."""

from dataclasses import dataclass
from pathlib import Path

from bench.export.settings import AdoptSettings
from bench.progress import Progress
from bench.runner.builder import Interpreters
from bench.runner.cell import CellState
from bench.workers.process import Worker


@dataclass(frozen=True)
class Adoption:
    settings: AdoptSettings
    cell: CellState  # verified
    interpreters: Interpreters
    preparer: Worker  # not started
    directory: Path  # not created
    scratch_directory: Path
    progress: Progress


@dataclass(frozen=True)
class AdoptionResult:
    outcome: str  # what the trial showed, as a clause
    notes: list[str]
    commands: list[str]  # for the user to run in the directory
    function_name: str  # what the package exports
