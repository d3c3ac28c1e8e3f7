"""The immutable state of one cell, and the transition for each stage's result."""

import statistics
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import pandas as pd

from adapters.errors import CellError, Mismatch, Unavailable, Unsupported
from bench.config import CRASH_STATUSES, DEFAULT_VARIANT
from bench.environments.overlays import Overlay
from bench.registry import Backend
from bench.runner.builder import BuildMetrics
from bench.runner.startup_verification import StartupResult
from bench.timing.rounds import ParticipantResult, Sample
from bench.workers.context import WorkerContext


@dataclass(frozen=True, eq=False)
class CellState:
    backend: Backend
    context: WorkerContext
    error: CellError | None = None
    metrics: BuildMetrics = field(default_factory=BuildMetrics)
    tuned: str | None = None  # the variant that `--tune` selected
    checks: tuple[pd.DataFrame, ...] = ()  # against float64
    random_checks: tuple[pd.DataFrame, ...] = ()  # against eager's distribution, with the random layers on
    checksums: tuple[int, ...] = ()  # of the steps that were last compared with float64
    curve: tuple[float, ...] = ()
    accuracy: float | None = None
    test_loss: float | None = None
    samples: tuple[Sample, ...] = ()
    recompiles: int = 0

    @property
    def name(self) -> str:
        return self.backend.name

    @property
    def directory(self) -> Path:
        return self.context.workspace.output_directory

    @property
    def status(self) -> str:
        return self.error.status if self.error else "verified"

    @property
    def reason(self) -> str:
        """It may contain local paths."""
        return str(self.error or "")

    @property
    def fault_source(self) -> str | None:
        return self.error.source.value if self.error and self.status in CRASH_STATUSES else None

    @property
    def is_running(self) -> bool:
        """A cell with a mismatch is timed too."""
        return self.error is None or isinstance(self.error, Mismatch)

    @property
    def process_count(self) -> int:
        return len({sample.process for sample in self.samples})

    @property
    def warm_start_s(self) -> float | None:
        times_s = self.metrics.warm_start_times_s
        return statistics.median(times_s) if times_s else None

    @property
    def has_result(self) -> bool:
        return bool(self.samples) or self.error is not None

    def with_error(self, error: CellError) -> Self:
        # Once a cell has run, a refusal in a later process is a fault, and not a limit of the backend.
        if self.checks and isinstance(error, Unsupported | Unavailable):
            error = CellError(str(error), error.source)
        return replace(self, error=error)

    def with_directory(self, directory: Path) -> Self:
        return replace(self, context=self.context.replace_workspace(output_directory=directory))

    def with_overlay(self, overlay: Overlay) -> Self:
        """A backend that reads the exported graph records the overlay's versions, and does not import it."""
        packages_directory = None if self.backend.needs_graph else overlay.directory
        return replace(
            self,
            context=self.context.replace_workspace(packages_directory=packages_directory),
            metrics=self.metrics.merge(BuildMetrics(versions=overlay.versions)),
        )

    def with_tuning(self, variant: str, duration_s: float) -> Self:
        return replace(
            self,
            context=self.context.replace_config(variant=variant),
            metrics=self.metrics.merge(BuildMetrics(compile_s=duration_s)),
            tuned=variant or DEFAULT_VARIANT,
        )

    def with_startup(self, result: StartupResult) -> Self:
        cell = replace(self, context=result.context, metrics=self.metrics.merge(result.metrics))
        for step_result in result.step_results:
            checks = step_result.checks.assign(process=result.process_index)
            cell = replace(cell, checks=(*cell.checks, checks), checksums=step_result.checksums)
            cell = cell._with_mismatch(step_result.mismatch_reason)
        if random_result := result.random_result:
            checks = random_result.checks.assign(process=result.process_index)
            cell = replace(cell, random_checks=(*cell.random_checks, checks))
            cell = cell._with_mismatch(random_result.mismatch_reason)
        if learning_result := result.learning_result:
            held_out = learning_result.held_out
            cell = replace(cell, accuracy=held_out.accuracy, test_loss=held_out.loss)
            cell = replace(cell, curve=tuple(learning_result.curve))
            cell = cell._with_mismatch(learning_result.mismatch_reason)
        return cell.with_error(result.outcome) if isinstance(result.outcome, CellError) else cell

    def with_timing(self, result: ParticipantResult) -> Self:
        cell = replace(
            self,
            samples=(*self.samples, *result.samples),
            recompiles=max(self.recompiles, result.recompile_count),
        )
        return cell.with_error(result.error) if result.error else cell

    def _with_mismatch(self, reason: str | None) -> Self:
        """The first mismatch is the cell's reason."""
        return replace(self, error=Mismatch(reason)) if reason and self.error is None else self
