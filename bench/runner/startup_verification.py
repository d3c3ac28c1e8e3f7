"""Starts one process of a cell, and verifies it before it is timed."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace

from adapters.errors import CellError
from adapters.worker.requests import UnloadState
from bench.registry import BASELINES, PREPARER, Backend
from bench.runner.builder import Builder, BuildMetrics
from bench.runner.reference import Reference
from bench.timing.rounds import Participant
from bench.verification import randomness
from bench.verification.learning import LearningResult, verify_learning
from bench.verification.result import VerificationResult
from bench.verification.steps import verify_steps
from bench.verification.trajectory import Trajectory
from bench.workers.context import WorkerContext


@dataclass(frozen=True, kw_only=True)
class StartupResult:
    """The results of the stages that finished. A mismatch is one of them, and not an `outcome`."""

    process_index: int
    context: WorkerContext
    outcome: Participant | CellError
    metrics: BuildMetrics
    step_results: tuple[VerificationResult, ...] = ()
    random_result: VerificationResult | None = None
    learning_result: LearningResult | None = None


def verify_startup(
    builder: Builder,
    reference: Reference,
    backend: Backend,
    context: WorkerContext,
    process_index: int,
    stack: ExitStack,
    baseline_curve: Sequence[float] | None = None,
    verified_checksums: tuple[int, ...] = (),
) -> StartupResult:
    """Build and verify one process of `backend`. `stack` closes its worker.

    The first process also records a loss curve, unless `baseline_curve` is None. A later one needs no
    reference if its steps reproduce `verified_checksums`.
    """
    spec = reference.context.spec
    is_first_process = process_index == 0
    step_results: tuple[VerificationResult, ...] = ()
    if is_first_process and (spec.properties.is_random or spec.has_perturbed_state):
        try:
            step_results = (_verify_deterministic_program(builder, reference, backend, context),)
        except CellError as error:
            return StartupResult(process_index=0, context=context, outcome=error, metrics=BuildMetrics())

    if is_first_process:
        build = builder.build_cold(backend, context, stack)
    else:
        build = builder.build_warm(backend, context, process_index, stack)
    participant = build.outcome
    result = StartupResult(
        process_index=process_index, context=build.context, outcome=participant, metrics=build.metrics
    )
    if isinstance(participant, CellError):
        return result
    if is_first_process and backend.needs_graph:
        result = replace(result, metrics=result.metrics.merge(reference.export_metrics))
    result = replace(result, step_results=step_results)

    worker = participant.worker
    try:
        if spec.properties.is_random:
            is_eager_itself = backend in BASELINES.values() and backend.framework == PREPARER
            random_result = reference.run_stage(
                lambda: _verify_randomness(participant, reference, is_first_process and not is_eager_itself),
                worker,
            )
            result = replace(result, random_result=random_result)
        elif not _reproduces_checksums(participant, verified_checksums):
            result = replace(result, step_results=(*step_results, _verify_steps(participant, reference)))
        if is_first_process and baseline_curve is not None and spec.learning_batch_count:
            learning_result = reference.run_stage(
                lambda: verify_learning(worker, reference.worker, baseline_curve), worker
            )
            result = replace(result, learning_result=learning_result)
        worker.send(UnloadState())  # the reference needs the memory for the group's next cell
    except CellError as error:
        return replace(result, outcome=error)
    return result


def _verify_deterministic_program(
    builder: Builder, reference: Reference, backend: Backend, context: WorkerContext
) -> VerificationResult:
    """Verify a second program: with deterministic random layers, or in inference with perturbed weights."""
    with ExitStack() as stack:
        outcome = builder.build_cold(backend, context.replace_config(is_deterministic=True), stack).outcome
        if isinstance(outcome, CellError):
            raise outcome
        return _verify_steps(outcome, reference)


def _verify_steps(participant: Participant, reference: Reference) -> VerificationResult:
    worker, steps_per_call = participant.worker, participant.calibration.steps_per_call
    return reference.run_stage(lambda: verify_steps(worker, reference.worker, steps_per_call), worker)


def _reproduces_checksums(participant: Participant, checksums: tuple[int, ...]) -> bool:
    if not checksums:
        return False
    return (
        Trajectory(participant.worker, participant.calibration.steps_per_call).compute_checksums()
        == checksums
    )


def _verify_randomness(
    participant: Participant, reference: Reference, is_new_program: bool
) -> VerificationResult:
    trial_count = randomness.FIRST_PROCESS_TRIALS if is_new_program else randomness.LATER_PROCESS_TRIALS
    samples = randomness.collect_random_samples(participant.worker, trial_count)
    precision = reference.context.config.precision
    result = randomness.verify_random_samples(samples, reference.random_samples, precision)
    shapes = reference.context.spec.shapes
    if result.mismatch_reason or not is_new_program or not shapes:
        return result
    if participant.calibration.graph_count <= 1:  # the shapes share the program that was sampled
        return result
    for step in filter(None, shapes.sampled_steps):
        samples = randomness.collect_random_samples(participant.worker, randomness.LATER_PROCESS_TRIALS, step)
        other = randomness.verify_random_samples(samples, reference.get_shape_samples(step), precision)
        if other.mismatch_reason:
            shape = list(shapes.step_shapes[step])
            return replace(other, mismatch_reason=f"{other.mismatch_reason}, for the shapes {shape}")
    return result
