"""Prepares, builds and checks the adopted backend for the user's objects, as `bench run` does for a file."""

import contextlib
import shutil
import tempfile
import warnings
import zlib
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.lib.stride_tricks import as_strided

from ...backend import Backend, PureBackend, ShapeSupport
from ...errors import Unsupported
from ...job import Job
from ...operators.graph_validator import GraphValidator
from ...shapes.programs import create_backend, run_entry
from ...spec import ModelProperties
from ...standalone.settings import Settings, resolve_entry
from ...step.batch_signature import BatchSignature
from ...step.batch_tree import TENSOR, Node
from ...step.options import StepOptions
from ...workspace import Workspace
from ..blockers import refuse_blockers
from ..eager import Eager
from ..graph_export.serialization import write_graph, write_update_graph
from ..reference.prepare import write_analyzed_files
from ..reference.workload_data import WorkloadData
from ..standalone.batch_validator import BatchValidator
from ..update.optimizers import list_parameters
from ..workload.loss_probes import resolve_values
from ..workload.objective import Objective
from ..workload.source_locations import convert_workload_errors
from .batches import create_matcher, flatten_batch
from .check import check_backend
from .hyperparameters import HyperparameterReader, choose_inputs, create_probe_table
from .mirror import Mirror
from .mirrored_program import MirroredProgram, create_scoped_backend, reads_external_tensors
from .program import Program
from .python_values.copies import install_copies
from .python_values.guards import Guard
from .python_values.observation import Observation
from .state import StateLink, list_gradient_flags
from .step_queue import QueuedProgram, StepQueue
from .validation import StepValidator
from .workload import LiveObjects, install_workload

PROBE_COUNT = 3  # with clipping that applies, that does not, and at the user's norm
SEED_SAMPLE_SIZE = 16  # elements of each parameter
# The objective passes its one "tensor" to `compute_loss`, so that can be any batch.
OPAQUE_SIGNATURE = BatchSignature(1, [], None, Node(TENSOR, "batch"))


class Builder:
    def __init__(self, settings: Settings, cache_directory: Path, objects: LiveObjects) -> None:
        self.settings = settings
        self.cache_directory = cache_directory
        self.objects = objects
        self.backend_class: Any = resolve_entry(settings.run)
        # Such a backend runs the user's Python in every step, and handles new shapes and settings itself.
        self.is_interpreted = issubclass(self.backend_class, Eager) and not self.backend_class.traces_model
        self.is_direct = self.is_interpreted and self.backend_class.has_torch_device
        self.is_mirrored = self.is_interpreted and not self.is_direct
        self.link = Mirror(objects) if self.is_mirrored else StateLink(objects)
        is_dynamic = self.backend_class.shape_support is ShapeSupport.DYNAMIC
        self.uses_shape_mix = settings.has_variable_shapes and is_dynamic and not self.is_interpreted
        self.temporary_directory = tempfile.TemporaryDirectory(prefix="compile_step-")

    def create_eager(self) -> Eager:
        """Return the eager step on the user's objects, whose inputs are the micro-batches themselves."""
        device = next(self.objects.model.parameters()).device
        job = self._create_job().replace_config(device=str(device))
        with install_workload(lambda: self.objects):
            return Eager(job, Objective(job, OPAQUE_SIGNATURE, ModelProperties()))

    def build_direct_backend(self, micro_batches: Sequence[Any], max_grad_norm: float | None) -> Eager:
        """Return the backend on the user's objects, with the inputs of `create_eager`. Copies are checked."""
        if self.backend_class is Eager:
            return self.create_eager()
        with self._prepare_job([micro_batches], max_grad_norm, variable_keys=["lr"]) as (job, _):
            _remove_patches(self._build_checked_backend(job))
        replace(
            job.spec,
            signature=OPAQUE_SIGNATURE,
            options=StepOptions(),
            properties=ModelProperties(),
            has_python_state=False,
        ).write(job.workspace.spec_file)
        with install_workload(lambda: self.objects):
            return self.backend_class(job.replace_config())

    def build_program(
        self, examples: Sequence[Sequence[Any]], max_grad_norm: float | None, variable_keys: Collection[str]
    ) -> Program:
        """Each of `examples` has the micro-batches of a step. Several differ in shape."""
        with self._prepare_job(examples, max_grad_norm, variable_keys) as (job, observation):
            spec = job.spec
            # A mirror runs the user's objects, but it moves a tensor outside them by copying it.
            if not self.is_mirrored or spec.properties.uses_default_device:
                refuse_blockers(observation.blockers)
            if spec.has_gradient_state and not self.is_mirrored:
                refuse_blockers(spec.blockers.whole_step)
            if self.settings.needs_graph:
                _export_graphs(job)
            backend = self._build_checked_backend(job)
            if spec.properties.is_random:
                _remove_patches(backend)
                backend = self._build_backend(job)
            if not self.is_interpreted:
                _remove_patches(backend)
            validator = GraphValidator(job) if self.settings.needs_graph else BatchValidator(job)
        if spec.logging_variables and not self.is_mirrored:
            variables = ", ".join(spec.logging_variables)
            warnings.warn(f"a compiled step does not update {variables}", stacklevel=2)
        assert spec.signature.tree
        takes_any_shape = self.is_interpreted or len(examples) > 1
        program_class = MirroredProgram if self.is_mirrored else Program
        if isinstance(backend, PureBackend) and backend.steps_per_call > 1:
            program_class, backend = QueuedProgram, StepQueue(backend)
        program = program_class(
            backend,
            create_matcher(spec.signature.tree, examples[0], takes_any_shape),
            takes_any_shape,
            HyperparameterReader(self.objects.optimizer, spec.options.scheduled),
            # XLA recomputes dropout with other masks, so a layer must not become random unnoticed.
            Guard(observation) if spec.properties.has_recomputation or not self.is_mirrored else None,
            list_gradient_flags(self.objects),
            StepValidator(validator, spec.signature.input_count, self.link.read_array),
        )
        if isinstance(program, MirroredProgram) and isinstance(self.link, Mirror):
            program.attach_mirror(self.link, observation.snapshot)
        for each in (job, backend.job):
            _discard_initial_state(each)
        job.workspace.initial_state_file.unlink()
        return program

    def release_program(self, program: Program) -> None:
        _remove_patches(program.backend)
        shutil.rmtree(program.backend.job.workspace.prepared_directory)

    def _create_job(self) -> Job:
        directory = Path(tempfile.mkdtemp(dir=self.temporary_directory.name))
        workspace = Workspace(self.objects.source_file, directory, directory, self.cache_directory)
        job = Job(replace(self.settings.config, seed=_derive_seed(self.objects)), workspace)
        for each in (job, job.replace_config(is_deterministic=True)):
            each.cache_directory.mkdir(parents=True)
        return job

    @contextlib.contextmanager
    def _prepare_job(
        self, examples: Sequence[Sequence[Any]], max_grad_norm: float | None, variable_keys: Collection[str]
    ) -> Iterator[tuple[Job, Observation]]:
        """Yield a prepared job, whose objectives get copies of the user's objects inside the block."""
        job = self._create_job()
        reference_job = _create_reference_job(job)
        batches = [flatten_batch(batch) for micro_batches in examples for batch in micro_batches]
        if not batches[0][0]:
            raise Unsupported("the batch has no tensor")
        optimizer = self.objects.optimizer
        with convert_workload_errors(job.workspace):
            observation = Observation(
                self.objects, [batch for each in examples for batch in each], job.workspace
            )
        with install_copies(observation) as create_copies, torch.enable_grad():
            with convert_workload_errors(job.workspace):
                inputs = choose_inputs(create_copies().optimizer, variable_keys)
                options = StepOptions(len(examples[0]), max_grad_norm, inputs)
                signature = resolve_values(reference_job, batches)
                data = WorkloadData([batch for batch, _ in batches], signature, self.settings.batch_size, [])
                schedule = create_probe_table(optimizer, inputs)
                spec = write_analyzed_files(reference_job, data, len(examples), options, schedule)
            spec = replace(spec, probes=spec.probes[:PROBE_COUNT])
            if self.is_mirrored and reads_external_tensors(reference_job):  # they are moved at each use
                spec = replace(spec, properties=replace(spec.properties, uses_default_device=True))
            spec.write(job.workspace.spec_file)
            try:
                yield job, observation
            except BaseException:
                shutil.rmtree(job.workspace.prepared_directory)
                raise

    def _build_checked_backend(self, job: Job) -> Backend:
        """With random layers, return their deterministic form."""
        checked_job = job.replace_config(is_deterministic=job.spec.properties.is_random)
        backend = self._build_backend(checked_job)
        try:
            check_backend(backend, _create_reference_job(job))
        except BaseException:
            _remove_patches(backend)
            raise
        return backend

    def _build_backend(self, job: Job) -> Backend:
        for entry in self.settings.build_entries:
            run_entry(resolve_entry(entry), job)
        return (create_scoped_backend if self.is_mirrored else create_backend)(self.backend_class, job)


def _derive_seed(objects: LiveObjects) -> int:
    """The weights distinguish a resumed run, since a compiled step does not advance the generator."""
    parameters = [each for each in list_parameters(objects.optimizer) if not torch.nn.parameter.is_lazy(each)]
    weights = [parameter.detach().flatten()[:SEED_SAMPLE_SIZE].tolist() for parameter in parameters]
    return zlib.crc32(torch.get_rng_state().numpy().tobytes() + repr(weights).encode()) % 2**30


def _create_reference_job(job: Job) -> Job:
    return job.replace_config(device="cpu", keyed=False, variant="", is_deterministic=True)


def _export_graphs(job: Job) -> None:
    reference_job = _create_reference_job(job)
    write_graph(reference_job.replace_config(is_deterministic=False))
    write_update_graph(reference_job)
    if job.spec.properties.is_random:
        write_graph(reference_job)


def _discard_initial_state(job: Job) -> None:
    """Keep the shapes, and the values that validation and `StateLink` read: scalars and integers."""
    state = job.initial_state
    for name, array in state.items():
        if array.ndim and array.dtype.kind == "f":
            state[name] = as_strided(np.zeros(1, array.dtype), array.shape, [0] * array.ndim)
        else:
            state[name] = array.copy()  # or the mapping would keep the file's disk space


def _remove_patches(backend: Backend) -> None:
    """They would apply to the user's other code, and to the next build."""
    if patches := vars(backend).get("patches"):
        patches.close()
