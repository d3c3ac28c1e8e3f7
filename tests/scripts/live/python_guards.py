"""Applies each change of python_changes.py to a `Guard`, without a backend."""

import tempfile
from pathlib import Path

import torch
from python_changes import CHANGES, Case, create_batch

from adapters.torch.live.python_values.guards import Guard
from adapters.torch.live.python_values.observation import Observation
from adapters.torch.live.stale_tensors import StaleTensors
from adapters.torch.live.workload import create_objects
from adapters.workspace import Workspace


def create_guard(model, optimizer, compute_loss, batch):
    objects = create_objects(model, optimizer, compute_loss)
    with tempfile.TemporaryDirectory() as directory:
        workspace = Workspace(objects.source_file, *[Path(directory)] * 3)
        return Guard(Observation(objects, [batch], workspace))


def describe_change(set_up):
    """Return what the guard names after the change, or None if it is valid."""
    case = Case()
    apply_change = set_up(case)
    guard = create_guard(case.model, case.optimizer, case.compute_loss, create_batch())
    case.compute_loss(case.model, create_batch()).backward()
    case.optimizer.step()
    assert guard.is_valid(), guard.describe_change()
    tensors = list(case.model.parameters())
    apply_change()
    stale_tensors = StaleTensors(on_use=lambda: torch._assert(False, "the guard read a stale tensor"))
    stale_tensors.mark([*tensors, *case.model.parameters()])
    description = None if guard.is_valid() else guard.describe_change()
    if hasattr(case, "handle"):
        case.handle.remove()
    return description


def describe_changes():
    return {name: describe_change(set_up) for name, set_up in CHANGES.items()}
