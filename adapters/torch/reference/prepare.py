"""Runs the workload file once, and writes the spec, the state and the batches that every backend reads."""

import functools
from dataclasses import replace
from statistics import fmean
from types import ModuleType

import numpy as np
import torch

from ...arrays import Array, State, save_array_list, save_state
from ...errors import BadWorkload
from ...job import Job
from ...shapes.mix import find_shape_mix
from ...spec import ModelProperties, Spec
from ...step.options import StepOptions
from ...verification.footprint import Capacity, estimate_footprint
from ..eager import Eager
from ..passes.clamp import measure_bound_gradients
from ..python_state.analysis import StateAnalysis
from ..python_state.side_effects import observe_side_effects
from ..python_state.snapshot import Snapshot
from ..python_state.step_blockers import list_blockers
from ..update.optimizers import list_parameters
from ..workload.batches import Batch, clone_batch
from ..workload.entry_points import refuse_ignored_definitions
from ..workload.external_weights import forbid_unloaded_parameters
from ..workload.loader import import_workload
from ..workload.model_state import get_model_tensors
from ..workload.objective import Objective, Predictor
from ..workload.source_locations import convert_workload_errors, record_layer_locations
from ..workload.trained_globals import find_trained_globals
from .hyperparameters import choose_analysis_row, choose_probes, plan_schedule
from .initial_state import copy_state, run_inference_steps, run_training_steps
from .memory_limits import limit_parameters
from .model_properties import forbid_random_sampling, observe_model_properties
from .perturbation import perturb_state
from .step_constants import resolve_step_options
from .workload_data import WorkloadData, read_data

UNLIMITED = Capacity()


def write_prepared_files(
    job: Job,
    batch_size: int | None,
    batch_count: int,
    learning_batch_count: int,
    capacity: Capacity = UNLIMITED,
) -> None:
    """Read batches for `batch_count` steps, or up to `learning_batch_count` with `test_data()`."""
    workspace = job.workspace
    with convert_workload_errors(workspace), limit_parameters(capacity):
        with record_layer_locations(workspace):
            workload = import_workload(job)
        _validate_definitions(workload, job.config.is_training)
        options = resolve_step_options(job, batch_size) if job.config.is_training else StepOptions()
        has_learning_test = job.config.is_training and callable(getattr(workload, "test_data", None))
        max_count = learning_batch_count if has_learning_test else batch_count
        data = read_data(job, batch_size, options.accumulation_steps, batch_count, max_count)

        initial_globals = Snapshot(workspace, {})
        verified_data = replace(data, batches=data.batches[: batch_count * options.accumulation_steps])
        create_eager = functools.partial(_create_eager, job, verified_data)
        options, schedule = plan_schedule(
            job, options, create_eager, verified_data.batches, data.changed_variables
        )
        spec = write_analyzed_files(job, data, batch_count, options, schedule, initial_globals, capacity)
    if has_learning_test:
        learning_batch_count = len(data.batches) // options.accumulation_steps
        replace(spec, learning_batch_count=learning_batch_count).write(workspace.spec_file)


def write_analyzed_files(
    job: Job,
    data: WorkloadData,
    batch_count: int,
    options: StepOptions,
    schedule: Array,
    initial_globals: Snapshot | None = None,
    capacity: Capacity = UNLIMITED,
) -> Spec:
    """Analyze the first `batch_count` steps. `initial_globals` defaults to the present ones."""
    workspace = job.workspace
    initial_globals = initial_globals or Snapshot(workspace, {})
    verified_batches = data.batches[: batch_count * options.accumulation_steps]
    spec, state = _analyze_step(job, replace(data, batches=verified_batches), options, schedule, capacity)
    if spec.has_python_state:
        initial_globals.restore()

    objective = _create_unprepared_objective(job, data, spec.properties, spec.options)
    inputs = _group_inputs(data.batches, spec.options, spec.probes[0] if spec.probes else [])[0]
    with forbid_random_sampling(job.config), forbid_unloaded_parameters(workspace):
        Eager(job, objective).step(clone_batch(inputs))
    if (
        isinstance(objective, Predictor)
        and not workspace.weights_file
        and perturb_state(objective, data.batches)
    ):
        spec = replace(spec, has_perturbed_state=True)
        save_state(workspace.perturbed_state_file, copy_state(get_model_tensors(objective.model)).items())
    if spec.has_python_state:
        initial_globals.restore()

    if shapes := find_shape_mix(data.batches, options.accumulation_steps):
        counted_size = shapes.step_sizes[spec.batch_count - 1]
        flops = spec.flops * fmean(shapes.step_sizes) / counted_size
        spec = replace(spec, shapes=shapes, flops=round(flops))
    spec.write(workspace.spec_file)
    np.save(workspace.schedule_file, schedule)
    save_state(workspace.initial_state_file, state.items())
    for index, batch in enumerate(data.batches):
        save_array_list(workspace.get_batch_file(index), (tensor.numpy() for tensor in batch))
    return spec


def _validate_definitions(workload: ModuleType, is_training: bool) -> None:
    for name in ("model", "data"):
        definition = getattr(workload, name, None)
        if not callable(definition) or isinstance(definition, torch.nn.Module):
            raise BadWorkload(f"the file must define the function {name}()")
    if is_training:
        refuse_ignored_definitions(workload)


def _group_inputs(
    micro_batches: list[Batch], options: StepOptions, hyperparameters: list[float]
) -> list[Batch]:
    """Return each step's inputs, as `Job.load_inputs` does once the files exist."""
    last_inputs = [torch.tensor(hyperparameters, dtype=torch.float64)] if hyperparameters else []
    count = options.accumulation_steps
    groups = (micro_batches[start : start + count] for start in range(0, len(micro_batches), count))
    return [[tensor for batch in [*group, last_inputs] for tensor in batch] for group in groups]


def _create_unprepared_objective(
    job: Job, data: WorkloadData, properties: ModelProperties, options: StepOptions
) -> Objective:
    if job.config.is_training:
        return Objective(job, data.signature, properties, example=data.batches[0], options=options)
    return Predictor(job, data.signature, properties, state=None, example=data.batches[0])


def _create_eager(job: Job, data: WorkloadData, options: StepOptions) -> Eager:
    """Create it a second time if the optimizer shows that it trains tensors outside the model."""
    # Benchmarks that differ only in precision start from the same state.
    job = job.replace_config(precision="fp32", is_deterministic=False)
    eager = Eager(job, _create_unprepared_objective(job, data, ModelProperties(), options))
    if eager.optimizer and (names := find_trained_globals(eager.model, list_parameters(eager.optimizer))):
        return Eager(
            job, _create_unprepared_objective(job, data, ModelProperties(trained_globals=names), options)
        )
    return eager


def _analyze_step(
    job: Job, data: WorkloadData, options: StepOptions, schedule: Array, capacity: Capacity
) -> tuple[Spec, State]:
    """Return the spec and the initial state."""
    eager = _create_eager(job, data, options)
    capacity.validate_footprint(estimate_footprint(get_model_tensors(eager.model), trained_names=()))
    # The steps of the analysis all have one rate, which an early part of the schedule reaches.
    first_row, later_row = schedule[0], choose_analysis_row(options, schedule)
    hyperparameters = options.build_hyperparameters(later_row.tolist())
    batches = _group_inputs(data.batches, options, hyperparameters)
    if hyperparameters:
        eager.update.set_hyperparameters(hyperparameters)
    analysis = StateAnalysis(eager, batches)
    if job.config.is_training:
        first_step = run_training_steps(
            eager, batches, analysis, options.build_hyperparameters(first_row.tolist()), capacity
        )
    else:
        first_step = run_inference_steps(eager, batches, analysis)
    properties = observe_model_properties(eager.objective, data.batches[-1])
    effects = observe_side_effects(eager, clone_batch(data.batches[-1]))
    analysis.refuse_unrepeatable_step(data.changed_variables, effects.reads_time)
    step_state = analysis.find_step_state()

    carried_state = first_step.state if job.config.is_training else {}
    updated_names = {*first_step.trained, *effects.written_parameters}
    fixed_parameters = {name for name, _ in eager.model.named_parameters()} - updated_names
    fixed_names = [name for name in carried_state if {name, name.rpartition(":")[0]} & fixed_parameters]
    spec = Spec(
        batch_size=data.batch_size,
        batch_count=len(batches),
        learning_batch_count=0,
        signature=data.signature,
        options=options,
        probes=choose_probes(eager, first_step.state, batches[0], schedule),
        properties=replace(
            properties,
            has_recomputation=bool(effects.checkpoints),
            trained_globals=eager.objective.properties.trained_globals,
        ),
        blockers=list_blockers(analysis, step_state, effects),
        has_python_state=bool(analysis.changes or analysis.first_changes),
        has_gradient_state=bool(step_state),
        logging_reads=analysis.find_logging_reads(effects.scalar_reads),
        logging_tensors=sorted(analysis.changed_tensor_paths),
        logging_variables=sorted({variable.description for variable in analysis.changes}),
        written_parameters=list(effects.written_parameters),
        trained=first_step.trained,
        python_slots=first_step.python_slots,
        changing_names=[name for name in carried_state if name not in fixed_names],
        fixed_names=fixed_names,
        flops=first_step.flops,
        clamp_gradients=measure_bound_gradients(),
    )
    return spec, first_step.state
