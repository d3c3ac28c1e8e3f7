"""Moves the training state between the user's objects and a backend, only when the other side needs it."""

import collections
import math
from time import perf_counter
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...arrays import Array
from ...backend import Backend, PureBackend
from ...spec import RANDOM_KEY
from ..update.optimizers import list_optimizers
from ..update.slots import get_python_slots, get_slot_tensors, is_number
from ..workload.model_state import get_model_tensors
from .stale_tensors import StaleTensors, find_aliases, has_aliases
from .workload import LiveObjects

# With aliases, the state is copied after each step until that has taken as long as a search for them.
ALIAS_SEARCH_SECONDS = 0.1


def read_state(objects: LiveObjects) -> dict[str, Tensor]:
    return get_model_tensors(objects.model) | get_slot_tensors(objects.model, objects.optimizer)


def list_gradient_flags(objects: LiveObjects) -> list[Any]:
    """Include the keys of the hooks. Setting either synchronizes, so only a load has to compare them."""
    return [
        (each.requires_grad, *(each._backward_hooks or ()), *(each._post_accumulate_grad_hooks or ()))
        for each in objects.model.parameters()
    ]


def has_torch_tensors(backend: Backend) -> bool:
    return getattr(backend, "has_torch_device", False)


class StateLink:
    """While `backend` is set, it holds the state, and any use of the user's tensors synchronizes them."""

    def __init__(self, objects: LiveObjects) -> None:
        self.objects = objects
        self.members = list_optimizers(objects.optimizer)
        self.backend: Backend | None = None
        self.tensors: dict[str, Tensor] = {}
        self.optimizer_states: list[tuple[Any, dict[Tensor, Any], dict[Tensor, Any]]] = []
        self.stale_tensors = StaleTensors(self.synchronize)
        self.hooks: list[Any] = []
        self.random_key: int | None = None
        self.alias_seconds = 0.0

    def is_current(self) -> bool:
        """Return whether the backend holds the state. A slot can be replaced without being used."""
        try:
            for member, state, saved_state in self.optimizer_states:
                if member.state is not state or state != saved_state:
                    return False
        except RuntimeError:  # two tensors are not the same object, and their comparison has no truth value
            return False
        return self.backend is not None

    def read_array(self, name: str) -> Array:
        """Return the present value of one of the model's tensors, without a synchronization."""
        if self.backend is None:
            return get_model_tensors(self.objects.model)[name].numpy(force=True)
        array = self.backend.fetch(self.backend.state()[name])
        return array.astype(self.backend.job.initial_state[name].dtype).reshape(self.tensors[name].shape)

    def can_load(self, backend: Backend, gradient_flags: list[bool]) -> bool:
        """Return whether the user's state has the layout that `backend` was built for."""
        if gradient_flags != list_gradient_flags(self.objects):
            return False
        job = backend.job
        state = read_state(self.objects)
        expected_state = {name: array for name, array in job.initial_state.items() if name != RANDOM_KEY}
        if state.keys() != expected_state.keys():
            return False
        python_slots = get_python_slots(self.objects.model, self.objects.optimizer)
        if _describe_slots(python_slots) != _describe_slots(job.spec.python_slots):
            return False
        scalars = collections.defaultdict(set)
        slot_names = set(job.spec.updated_names) - job.spec.trained.keys()
        for name, array in expected_state.items():
            tensor = state[name]
            if (tensor.shape, tensor.dtype) != (array.shape, torch.from_numpy(array).dtype):
                return False
            if name in slot_names and not array.ndim:
                scalars[name.rpartition(":")[2], array.item()].add(tensor.item())
        # `merge_counters` lets one of the scalars that were equal stand for all.
        return all(len(values) == 1 for values in scalars.values())

    def load(self, backend: Backend) -> None:
        """Give `backend` the user's state. Call `mark_stale` after its next step."""
        self.tensors = read_state(self.objects)
        job = backend.job
        if isinstance(backend, PureBackend) and has_torch_tensors(backend):
            shared = {name: each.detach().to(job.device).contiguous() for name, each in self.tensors.items()}
            backend.changing = [shared[name] for name in job.spec.changing_names]
            backend.fixed = [shared[name] for name in job.spec.fixed_names]
            return
        state = {name: np.array(each.numpy(force=True), order="C") for name, each in self.tensors.items()}
        if job.has_random_key:
            if self.random_key is None:
                self.random_key = job.initial_state[RANDOM_KEY].item()
            state[RANDOM_KEY] = np.array(self.random_key, np.int32)
        backend.load(state)

    def mark_stale(self, backend: Backend) -> None:
        self.optimizer_states = [
            (member, member.state, {key: dict(slots) for key, slots in member.state.items()})
            for member in self.members
        ]
        aliased = self._list_aliased_tensors(backend)
        self.stale_tensors.mark(self.tensors.values())
        self.backend = backend
        if aliased and self.alias_seconds < ALIAS_SEARCH_SECONDS:
            start_time = perf_counter()
            self.synchronize()
            self.alias_seconds += perf_counter() - start_time
            return
        self.alias_seconds = 0.0
        with torch.inference_mode(False), torch._C.DisableTorchFunction():
            self.stale_tensors.mark(find_aliases(aliased) if aliased else [])
            for tensor in self._list_changing_tensors(backend):
                _release_memory(tensor)
        if backend.job.spec.python_slots:  # a number cannot be marked
            hook = lambda _: self.synchronize()  # noqa: E731
            self.hooks = [member.register_state_dict_pre_hook(hook) for member in self.members]

    def switch_backend(self, backend: Backend) -> None:
        """Pass the state on without the user's objects. `backend` must be able to load that state."""
        # Micro-batches of different shapes get a `ShapeDispatcher`, whose active backend holds the state.
        getattr(backend, "active", backend).take_state(getattr(self.backend, "active", self.backend))
        self.backend = backend

    def synchronize(self) -> None:
        """Make the user's objects hold the state. They may then be changed, so the next step loads them."""
        # The order matters, since the handler of a KeyboardInterrupt may save the model.
        if self.backend is not None:
            # This may run inside any of the user's code, such as an evaluation.
            with torch.inference_mode(False), torch.no_grad(), torch._C.DisableTorchFunction():
                self._write_state(self.backend)
            self.backend = None
        self.stale_tensors.unmark_all()
        while self.hooks:
            self.hooks.pop().remove()

    def _write_state(self, backend: Backend) -> None:
        backend.wait()
        state = backend.state()
        spec = backend.job.spec
        parameters = dict(self.objects.model.named_parameters()) if spec.python_slots else {}
        for name in spec.changing_names:
            value = state[name]
            if name == RANDOM_KEY:
                self.random_key = backend.fetch(value).item()
                continue
            if not has_torch_tensors(backend):
                value = torch.from_numpy(np.array(backend.fetch(value)))
            assign_tensor(self.tensors[name], value)
            if name in spec.python_slots:
                parameter_name, _, slot = name.rpartition(":")
                parameter = parameters[parameter_name]
                for _, slots, saved in self.optimizer_states:  # a number that the user has assigned stays
                    if parameter in saved and slots.get(parameter, {}).get(slot) is saved[parameter][slot]:
                        slots[parameter][slot] = type(spec.python_slots[name])(value.item())

    def _list_changing_tensors(self, backend: Backend) -> list[Tensor]:
        return [self.tensors[name] for name in backend.job.spec.changing_names if name != RANDOM_KEY]

    def _list_aliased_tensors(self, backend: Backend) -> list[Tensor]:
        names = [name for name in backend.job.spec.changing_names if name != RANDOM_KEY]
        names = [name for name in names if has_aliases(self.tensors[name])]
        if names and has_torch_tensors(backend):  # one that the backend updates in place is always current
            state = backend.state()
            names = [name for name in names if state[name].data_ptr() != self.tensors[name].data_ptr()]
        return [self.tensors[name] for name in names]


def _is_exclusive(tensor: Tensor) -> bool:
    return not (has_aliases(tensor) or (tensor.is_cpu and tensor.is_shared()))


def _release_memory(tensor: Tensor) -> None:
    """A read that no class can intercept, as in `torch.tensor(parameter)`, then gets NaN and no old value."""
    if tensor.is_floating_point() and tensor.numel() > 1 and tensor.is_contiguous() and _is_exclusive(tensor):
        tensor.data = tensor.new_full((), math.nan).expand(tensor.shape)


def assign_tensor(target: Tensor, value: Tensor) -> None:
    """A released `target` shares the memory of `value`, if nothing else refers to that."""
    is_released = target.numel() > 1 and not any(target.stride())
    if not is_released:  # a program may also return one scalar for several step counts
        target.copy_(value.reshape(target.shape))
    elif value.is_contiguous() and _is_exclusive(value):
        target.data = value.detach().to(target.device, target.dtype).reshape(target.shape)
    else:
        target.data = target.new_empty(target.shape).copy_(value.reshape(target.shape))


def _describe_slots(python_slots: dict[str, Any]) -> dict[str, Any]:
    return {name: type(value) if is_number(value) else value for name, value in python_slots.items()}
