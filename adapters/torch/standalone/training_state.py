"""Copies everything that the next step depends on out of the live objects, and back into them."""

import contextlib
import random
import warnings
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...errors import Unsupported
from ...standalone.errors import TrainingError
from ..live.step import CompiledStep
from ..python_state.snapshot import Snapshot
from ..update.optimizers import list_parameters
from ..workload.external_weights import BUFFER_PREFIX, GLOBALS_PREFIX
from ..workload.model_state import get_model_tensors
from ..workload.objective import Objective
from ..workload.trained_globals import GLOBALS_NAME, bind_globals
from .components import Components
from .python_changes import PythonChanges
from .value_codec import UnsupportedValue, copy_to_host, decode_value, encode_value

MODEL_PREFIX = "model."  # in a checkpoint, followed by a key of the model's `state_dict`

Tensors = dict[str, Tensor]


class TrainingState:
    def __init__(self, components: Components, step: CompiledStep) -> None:
        self.components = components
        self.step = step
        self.objective = components.objective
        self.device = next(self.objective.parameters()).device
        self.python_changes = PythonChanges(self.take_snapshot(None))
        self.settings = self._describe_settings()
        self.initial_buffers = {
            name: copy_to_host(tensor)
            for name, tensor in list_named_tensors(self.objective).items()
            if name.startswith(BUFFER_PREFIX)
        }

    def take_snapshot(self, base: Snapshot | None) -> Snapshot:
        components = self.components
        roots = self.objective.get_roots() | {"trained": self.objective.model}
        roots |= {"optimizers": tuple(components.optimizers), "schedulers": tuple(components.schedulers)}
        return Snapshot(self.objective.job.workspace, roots, self.objective.model, base)

    def capture(self) -> tuple[dict[str, Any], Tensors]:
        """Return JSON data, and the copies of the tensors that it refers to."""
        self.step.sync_state()
        bind_globals(
            self.objective.model, self.objective.properties.trained_globals
        )  # in place of a backend's
        tensors = {name: copy_to_host(tensor) for name, tensor in list_named_tensors(self.objective).items()}
        parameters = list(self.objective.parameters())
        has_gradients = self.objective.job.spec.has_gradient_state
        state = {
            "settings": self.settings,
            "optimizers": [
                self._encode_slots(index, tensors) for index in range(len(self.components.optimizers))
            ],
            "gradients": encode_value(
                [each.grad if has_gradients else None for each in parameters], "gradients", tensors
            ),
            "requires_grad": [parameter.requires_grad for parameter in parameters],
            "python": self.python_changes.encode(tensors),
            "random": encode_value(self._get_random_states(), "random", tensors),
            "step": self.step.state_dict(),
        }
        return state, tensors

    def restore(self, state: dict[str, Any], tensors: Tensors, snapshot: Snapshot) -> None:
        """Return to a state of this process. `snapshot` was taken along with it."""
        self.step.sync_state()
        snapshot.restore()
        self._load_tensors(state, tensors)

    def resume(self, state: dict[str, Any], tensors: Tensors, step_count: int) -> list[str]:
        """Load another process's state into new objects. Return the variables that could not be restored."""
        for name, value in self.settings.items():
            _require_equal(name, state["settings"].get(name), value)
        if unsaved := state["python"]["unsaved"]:
            self._replay_schedulers(step_count, unsaved)
        unrestored = self.python_changes.apply(state["python"], tensors, self.device)
        prefixes = (MODEL_PREFIX, GLOBALS_PREFIX, BUFFER_PREFIX)
        saved = {name: list(tensor.shape) for name, tensor in tensors.items() if name.startswith(prefixes)}
        current = {name: list(tensor.shape) for name, tensor in list_named_tensors(self.objective).items()}
        for name in current | saved:
            _require_equal(f"the shape of {name}", saved.get(name), current.get(name))
        self._load_tensors(state, tensors)
        return unrestored

    def _replay_schedulers(self, step_count: int, unsaved: list[str]) -> None:
        """That recreates their values that are not plain data, if they depend on the step count alone."""
        if self.objective.job.spec.options.runs_scheduler:
            raise TrainingError(
                f"The checkpoint cannot restore {', '.join(unsaved)}, on which the schedule may depend. "
                "Keep that state in numbers, strings, tensors or containers of those."
            )
        # PyTorch warns of a scheduler's step before the optimizer's, and a scheduler may log each step.
        with warnings.catch_warnings(), contextlib.redirect_stdout(None):
            warnings.simplefilter("ignore")
            for _ in range(step_count):
                for scheduler in self.components.schedulers:
                    scheduler.step()

    def _describe_settings(self) -> dict[str, Any]:
        """Return what a run must have in common with the one that it resumes."""
        job = self.objective.job
        names = {parameter: name for name, parameter in self.objective.model.named_parameters()}
        optimizers = self.components.optimizers
        return {
            "the workload": job.workspace.workload_file.name,
            "--set": job.config.overrides,
            "the seed": job.config.seed,
            "the batch size": job.spec.batch_size,
            "the optimizer": [type(optimizer).__name__ for optimizer in optimizers],
            "the scheduler": [type(scheduler).__name__ for scheduler in self.components.schedulers],
            "the list of optimized parameters": [
                [names.get(each) for each in list_parameters(optimizer)] for optimizer in optimizers
            ],
        }

    def _encode_slots(self, index: int, tensors: Tensors) -> Any:
        """`load_state_dict` is avoided, since it casts a slot of integers to the parameter's dtype."""
        optimizer = self.components.optimizers[index]
        indices = {parameter: position for position, parameter in enumerate(list_parameters(optimizer))}
        slots = [(key in indices, indices.get(key, key), value) for key, value in optimizer.state.items()]
        try:
            return encode_value(slots, f"optimizers.{index}", tensors)
        except UnsupportedValue as error:
            raise TrainingError(
                f"The state of {type(optimizer).__name__} cannot be saved: {error}."
            ) from None

    def _load_tensors(self, state: dict[str, Any], tensors: Tensors) -> None:
        with torch.no_grad():
            for name, tensor in list_named_tensors(self.objective).items():
                tensor.copy_(tensors[name])
        gradients = decode_value(state["gradients"], tensors, self.device)
        for parameter, gradient, flag in zip(
            self.objective.parameters(), gradients, state["requires_grad"], strict=True
        ):
            parameter.requires_grad_(flag).grad = gradient
        for optimizer, encoded in zip(self.components.optimizers, state["optimizers"], strict=True):
            parameters = list_parameters(optimizer)
            optimizer.state.clear()
            for is_parameter, key, value in decode_value(encoded, tensors, self.device):
                optimizer.state[parameters[key] if is_parameter else key] = value
        self.step.load_state()
        self.step.load_state_dict(state["step"])
        self._set_random_states(*decode_value(state["random"], tensors, self.device))

    def _get_random_states(self) -> list[Any]:
        cuda_state = torch.cuda.get_rng_state() if self.device.type == "cuda" else None
        return [random.getstate(), np.random.get_state(), torch.get_rng_state(), cuda_state]

    def _set_random_states(
        self, python_state: Any, numpy_state: Any, cpu_state: Tensor, cuda_state: Any
    ) -> None:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
        torch.set_rng_state(cpu_state)
        if cuda_state is not None and self.device.type == "cuda":
            torch.cuda.set_rng_state(cuda_state)


def list_named_tensors(objective: Objective) -> Tensors:
    """Return the parameters and buffers by their names in a checkpoint. Tied weights have several."""
    entries: Tensors = objective.functions.model.state_dict(prefix=MODEL_PREFIX, keep_vars=True)
    if objective.properties.trained_globals:
        entries |= objective.model.get_submodule(GLOBALS_NAME).state_dict(
            prefix=GLOBALS_PREFIX, keep_vars=True
        )
    tensors = get_model_tensors(objective.model)
    known_ids, saved_ids = set(map(id, tensors.values())), set(map(id, entries.values()))
    for key, value in entries.items():
        if id(value) not in known_ids:
            raise Unsupported(f"the state_dict has {key}, which is no parameter or buffer")
    return entries | {
        BUFFER_PREFIX + name: each for name, each in tensors.items() if id(each) not in saved_ids
    }


def _require_equal(name: str, saved: Any, current: Any) -> None:
    if saved != current:
        raise TrainingError(
            "The checkpoint is of another model or job: "
            f"{name} is {saved!s:.200} there, and {current!s:.200} here."
        )
