"""Creates the objects that an adopted `train.py` trains with, from the workload in its directory."""

import os
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch.optim.lr_scheduler import OneCycleLR

from ...job import Job
from ...standalone.settings import MANIFEST_PACKAGE, WORKLOAD_DIRECTORY, Settings
from ...step.options import StepOptions
from ...workspace import Workspace
from ..update.optimizers import list_optimizers
from ..update.schedule import create_schedulers
from ..workload.batches import Batch
from ..workload.entry_points import is_used, read_step_options, refuse_ignored_definitions
from ..workload.loader import import_workload, seed_generators
from ..workload.objective import Objective
from ..workload.source_locations import convert_workload_errors, record_layer_locations
from ..workload.trained_globals import bind_globals
from .split import derive_seed

WORKLOAD_ALIAS = "__adopted_workload__"


class CopyableObjective(Objective):
    def __setstate__(self, state: dict[str, Any]) -> None:
        """Bind a copy's trained globals at once. In its first step, that would count as Python state."""
        super().__setstate__(state)
        bind_globals(self.model, self.properties.trained_globals)

    def cpu(self) -> "CopyableObjective":
        """A copy on the CPU must not create its tensors on the GPU."""
        self.modes = []
        return super().cpu()


@dataclass(frozen=True)
class Components:
    objective: Objective  # the model and the loss, as a module: `objective(*batch) -> (loss,)`
    optimizers: list[torch.optim.Optimizer]
    schedulers: list[Any]

    def has_schedule_ended(self) -> bool:
        return any(
            isinstance(each, OneCycleLR) and each.last_epoch >= each.total_steps for each in self.schedulers
        )


def open_workload(directory: Path) -> tuple[Job, StepOptions]:
    """Import the workload of an adopted directory, and return its accumulation and clipping too."""
    settings = Settings.read(directory)
    workload_directory = directory / WORKLOAD_DIRECTORY
    job = Job(
        settings.config, Workspace(workload_directory / settings.workload, directory, directory, directory)
    )
    os.chdir(workload_directory)  # the workload may open files by relative paths
    with convert_workload_errors(job.workspace):
        with record_layer_locations(job.workspace):
            workload = import_workload(job)
        refuse_ignored_definitions(workload)
        options = read_step_options(workload, job.spec.options.unapplied_constants)
    # `CompiledStep` replaces the module's usual entry while it analyzes the step, and must see its globals.
    sys.modules[WORKLOAD_ALIAS] = workload
    return job, options


def create_components(job: Job, example: Batch) -> Components:
    """`example` initializes lazy layers."""
    spec = job.spec
    with convert_workload_errors(job.workspace):
        objective = CopyableObjective(job, spec.signature, spec.properties, example)
        objective.uses_autocast = False  # `CompiledStep` applies the precision
        if spec.signature.tree:
            spec.signature.build_tree(example)  # it finds the batch's classes in the workload's module
        optimizer = objective.move_to(_select_device(job)).create_optimizer()
        # The preparer has found out whether a `scheduler` that the file refers to is an entry point.
        is_verified = spec.options.scheduled or spec.options.runs_scheduler
        factory = objective.scheduler_factory
        has_scheduler = callable(factory) and (is_verified or not is_used(import_workload(job), "scheduler"))
        schedulers = create_schedulers(factory, optimizer) if has_scheduler else []
    seed_generators(derive_seed(job.config.seed, 0))  # so that dropout does not repeat the data's numbers
    return Components(objective, list(list_optimizers(optimizer)), schedulers)


def _select_device(job: Job) -> torch.device:
    """Another framework needs the GPU's memory for itself."""
    run_entry = Settings.read(job.workspace.prepared_directory).run
    return torch.device(job.device if run_entry.startswith(f"{MANIFEST_PACKAGE}.torch") else "cpu")
