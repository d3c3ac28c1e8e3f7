"""A backend that runs the user's Python in every step, on the tensors of a `Mirror`."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from ...backend import Backend
from ...job import Job
from ...shapes.mix import get_shape
from ...step.options import StepOptions
from ..dynamo import Dynamo
from ..passes.patching import patch_attribute
from ..python_state.snapshot import Snapshot
from ..workload.model_state import get_model_tensors
from ..workload.objective import create_objective
from .losses import LossSource
from .mirror import Mirror
from .program import Program


class MirroredProgram(Program):
    def attach_mirror(self, mirror: Mirror, snapshot: Snapshot) -> None:
        """Replace the copies that the backend was built from with the user's objects."""
        backend: Any = self.backend
        objective = backend.objective
        backend.model = objective.model = objective.functions.model = mirror.objects.model
        backend.optimizer = backend.update.optimizer = mirror.objects.optimizer
        backend.options = StepOptions(backend.options.accumulation_steps)  # the optimizer has the others
        entry = mirror.objects.compute_loss
        is_compiled = isinstance(backend, Dynamo)
        objective.functions.entry = torch.compile(entry, **backend.compile_options) if is_compiled else entry
        mirror.add_references(snapshot)
        self.mirror = mirror
        self.losses = LossSource(backend.fetch)

    def prepare_inputs(self, micro_batches: Sequence[Any], max_grad_norm: float | None) -> list[Any] | None:
        backend: Any = self.backend
        tensors = self.match_batches(micro_batches)
        if tensors is None or (self.guard and not self.guard.is_valid()):
            return None
        if not self.validator.is_valid(tensors, get_shape(tensors)):
            return None
        backend.update.max_grad_norm = max_grad_norm
        return [tensor.to(backend.device) for tensor in tensors]

    def run_step(self, inputs: list[Any]) -> Tensor:
        backend: Any = self.backend
        mirror = self.mirror
        key = backend.job.config.seed if mirror.random_key is None else mirror.random_key
        backend.seed_generator(key)  # its state also advances whenever the device is synchronized
        mirror.random_key = key + 1
        with mirror.swap_tensors(backend):
            (result,) = backend.step(inputs)
        loss = self.losses.create_loss()
        self.losses.add_result(result)
        return loss


def create_scoped_backend(backend_class: Any, job: Job) -> Backend:
    """Return a backend whose patches reach neither the reference nor the user's code outside of a step."""
    backend = backend_class.__new__(backend_class)
    patches = backend.patches
    # Autograd has no thread for a device that was opened after the process's first backward pass.
    patches.install(torch.autograd.set_multithreading_enabled, False)
    try:
        # Otherwise `to` replaces the parameters, to which the optimizer already refers.
        with patch_attribute(torch.__future__, "_swap_module_params_on_conversion", True):
            backend.__init__(job)
    except BaseException:
        patches.close()
        raise
    run_step = backend.step

    def run_patched_step(batch: Sequence[Tensor]) -> Sequence[Tensor]:
        try:
            patches.resume()
            return run_step(batch)
        finally:
            patches.suspend()

    patches.suspend()
    backend.step = run_patched_step
    return backend


def reads_external_tensors(job: Job) -> bool:
    """Return whether the forward pass reads a tensor that is neither the model's nor the batch's."""
    objective = create_objective(job)
    batch = [torch.tensor(array) for array in job.load_batch(0)]
    attributes = [value for layer in objective.modules() for value in vars(layer).values()]
    with _ExternalReadDetector([*batch, *get_model_tensors(objective).values(), *attributes]) as detector:
        objective(*batch)
    return detector.has_external_read


class _ExternalReadDetector(TorchFunctionMode):
    def __init__(self, known_values: list[Any]) -> None:
        super().__init__()
        self.known_tensors = set(filter(torch.is_tensor, known_values))
        self.has_external_read = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        operands = filter(torch.is_tensor, tree_leaves((args, kwargs)))
        self.has_external_read |= any(each.ndim and each not in self.known_tensors for each in operands)
        result = func(*args, **kwargs or {})
        self.known_tensors.update(filter(torch.is_tensor, tree_leaves(result)))
        return result
