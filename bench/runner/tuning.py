"""`--tune`: builds, verifies and times each variant of a backend, and selects the fastest."""

import random
import time
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass

import pandas as pd

from bench.config import DEFAULT_VARIANT
from bench.registry import Backend
from bench.runner.builder import Builder
from bench.runner.cell import CellState
from bench.runner.reference import Reference
from bench.runner.startup_verification import verify_startup
from bench.timing.rounds import Participant, run_rounds
from bench.timing.statistics import estimate_speedup, estimate_step_ms
from bench.workers.context import WorkerContext
from bench.workers.logs import append_to_log

MIN_SPEEDUP = 1.02  # over the default; a smaller one may be the variance between processes
RETRY_BUDGET_S = 2  # for repeating disturbed rounds


@dataclass(frozen=True)
class TuningResult:
    variant: str  # empty for the default
    duration_s: float


def tune_backend(
    builder: Builder, reference: Reference, backend: Backend, context: WorkerContext
) -> TuningResult:
    """The samples that select the variant are discarded, since the selection biases them."""
    start_time = time.monotonic()
    trials = _run_trials(builder, reference, backend, context)
    samples = {variant: pd.DataFrame(trial.samples) for variant, trial in trials.items() if not trial.error}
    for variant, trial in trials.items():
        if trial.error:
            outcome = f"[{trial.status}] {trial.reason}"
        else:
            outcome = f"{estimate_step_ms(samples[variant]):.4g} ms"
        append_to_log(context, f"Tuning, {variant or DEFAULT_VARIANT}: {outcome}\n")
    return TuningResult(select_variant(samples), duration_s=time.monotonic() - start_time)


def select_variant(samples: Mapping[str, pd.DataFrame]) -> str:
    """Return the fastest variant among the keys of `samples`. The default is the empty string."""
    scores = {}
    for variant, variant_samples in samples.items():
        if speedup := estimate_speedup(variant_samples, next(iter(samples.values()))):
            scores[variant] = speedup.estimate * (1 if variant else MIN_SPEEDUP)
    return max(scores, key=scores.__getitem__, default="")


def _run_trials(
    builder: Builder, reference: Reference, backend: Backend, context: WorkerContext
) -> dict[str, CellState]:
    """Return a temporary cell for each variant. It has an error if its variant did not build or verify."""
    trials = {}
    participants = {}
    with ExitStack() as stack:
        for index, variant in enumerate(["", *backend.variants[context.config.device]]):
            # The directory's name also selects the compiler's cache.
            directory = context.workspace.prepared_directory / "trials" / f"{backend.name}-{index}"
            trial = CellState(backend, context.replace_config(variant=variant)).with_directory(directory)
            startup = verify_startup(builder, reference, backend, trial.context, 0, stack)
            trials[variant] = trial.with_startup(startup)
            if isinstance(startup.outcome, Participant) and not trials[variant].error:
                participants[variant] = startup.outcome
        if participants:
            timing = run_rounds(
                list(participants.values()),
                process_index=0,
                previous_samples=(),
                order_rng=random.Random(context.config.seed),
                retry_budget_s=RETRY_BUDGET_S,
            )
            for variant, result in zip(participants, timing.participants, strict=True):
                trials[variant] = trials[variant].with_timing(result)
    return trials
