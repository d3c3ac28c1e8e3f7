"""`torch-eager`: the ordinary loop, with the workload's optimizer."""

from collections import defaultdict
from collections.abc import Sequence

import torch

from ..arrays import Array, State
from ..job import Job
from ..spec import GRADIENT_SLOT, format_slot_name
from ..step.micro_batches import ScaleLoss, accumulate_gradients, split_inputs
from .device import TorchBackend
from .python_state.snapshot import Snapshot
from .update.optimizers import list_optimizers
from .update.slots import get_python_slots, get_slot_tensors, load_slots
from .workload.entry_points import LiveWorkload
from .workload.loader import get_workload_module
from .workload.model_state import load_model_tensors
from .workload.objective import Objective, create_objective


class Eager(TorchBackend):
    traces_model = False  # once, so that later steps do not run its Python

    def __init__(self, job: Job, objective: Objective | None = None) -> None:
        super().__init__(job)
        self.objective = (objective or create_objective(job)).move_to(self.device)
        self.model = self.objective.model
        self.forward = self.objective.forward
        self.options = self.objective.options
        self.optimizer = None
        if job.config.is_training:
            self.update = self.objective.create_update()
            self.optimizer = self.update.optimizer
        self.backward = self.objective.get_backward()
        self.snapshots: dict[str | None, Snapshot] = {}
        # The preparer's objective has no spec yet.
        self.has_python_state = self.objective.is_prepared and job.spec.has_python_state
        self.has_gradient_state = self.objective.is_prepared and job.spec.has_gradient_state
        if self.has_python_state:  # the step that produced the initial state changed those objects too
            if self.device.type != "cpu" and isinstance(get_workload_module(), LiveWorkload):
                Eager.load(self, job.initial_state)  # its optimizer already has slots, on the CPU
            Eager.step(self, self.put_example_inputs(job.spec.batch_count - 1))

    def put_hyperparameters(self, values: Array) -> torch.Tensor:
        return torch.from_numpy(values)  # on the host, since the optimizer takes Python's numbers

    borrow_hyperparameters = put_hyperparameters

    def step(self, batch: Sequence[torch.Tensor]) -> Sequence[torch.Tensor]:
        if self.optimizer is None:
            return self.forward(*batch)
        micro_batches, hyperparameters = split_inputs(self.options, batch)
        if hyperparameters is not None:
            self.update.set_hyperparameters(hyperparameters.tolist())
        return (self.train_on(micro_batches),)

    def train_on(self, micro_batches: Sequence[Sequence[torch.Tensor]]) -> torch.Tensor:
        self.update.optimizer.zero_grad()
        loss = accumulate_gradients(micro_batches, self.run_passes)
        self.update.apply()
        return loss

    def run_passes(self, batch: Sequence[torch.Tensor], scale_loss: ScaleLoss) -> torch.Tensor:
        loss = scale_loss(self.forward(*batch)[0])
        self.backward(loss)
        return loss

    def state(self) -> dict[str, torch.Tensor]:
        if self.optimizer is None:
            return {}
        state = dict(self.model.named_parameters())
        if self.has_gradient_state:  # with a learning rate of 0, nothing else shows a wrong gradient
            gradients = {format_slot_name(name, GRADIENT_SLOT): tensor.grad for name, tensor in state.items()}
            state |= {name: gradient for name, gradient in gradients.items() if gradient is not None}
        return state | get_slot_tensors(self.model, self.optimizer) | dict(self.model.named_buffers())

    def load(self, state: State) -> None:
        if self.optimizer is None:
            return
        load_model_tensors(self.model, state)
        for name, parameter in self.model.named_parameters():
            gradient = state.get(format_slot_name(name, GRADIENT_SLOT))
            parameter.grad = None if gradient is None else self.put(gradient).to(parameter.dtype)
        is_prepared = self.objective.is_prepared
        python_slots = (
            self.job.spec.python_slots if is_prepared else get_python_slots(self.model, self.optimizer)
        )
        slots = {name: array for name, array in state.items() if not name.endswith(f":{GRADIENT_SLOT}")}
        load_slots(self.model, self.optimizer, slots, python_slots)

    def unload(self) -> None:
        if self.optimizer is None:
            return
        self.model.zero_grad()
        for member in list_optimizers(self.optimizer):
            if "state" in vars(member):  # a wrapper may have a property instead
                member.state = defaultdict(dict)  # as in `load_state_dict`; a snapshot may hold the old one

    def take_snapshot(self, base: Snapshot | None = None) -> Snapshot:
        roots = self.objective.get_roots() | {"optimizer": self.optimizer}
        return Snapshot(self.job.workspace, roots, self.model, base)

    def save_python_state(self, key: str | None) -> None:
        if self.has_python_state:
            self.snapshots[key] = self.take_snapshot(self.snapshots.get(None))

    def restore_python_state(self, key: str | None) -> None:
        if not self.has_python_state:
            return
        if not self.snapshots:  # not in the constructor, after which a subclass may change the model
            self.save_python_state(None)
        self.snapshots.get(key, self.snapshots[None]).restore()
