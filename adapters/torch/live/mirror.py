"""Runs the user's modules and optimizers on a device whose tensors cannot share memory with theirs.

During a step, copies on the device replace their tensors. Python state therefore needs no guard.
"""

import collections
import contextlib
import itertools
import operator
from collections.abc import Container, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from ...arrays import Array
from ...errors import BadWorkload
from ..python_state.mutables import Namespace
from ..python_state.snapshot import Snapshot
from ..update.optimizers import list_parameters
from ..workload.model_state import get_model_tensors
from .stale_tensors import has_aliases
from .state import StateLink, assign_tensor
from .workload import LiveObjects

HOST_SLOTS = ("step", "mu_product")  # torch.optim keeps these on the CPU, unless it is `capturable`
HOOK_ATTRIBUTES = ("_backward_hooks", "_post_accumulate_grad_hooks")

Entries = dict[str, Any]


class Mirror(StateLink):
    """Its backends are `Eager` ones. It holds the state for all of them."""

    def __init__(self, objects: LiveObjects) -> None:
        super().__init__(objects)
        self.copies: dict[int, Tensor] = {}  # by the id of the user's tensor
        self.registries: list[tuple[Entries, dict[str, Tensor]]] = []  # each with its mirrored entries
        self.layers: list[Entries] = []
        self.containers: list[Any] = []
        self.contents: list[Any] | None = None  # of `containers`, after the last step
        self.lent_names: set[str] = set()  # of the plain attributes that the step reads
        self.namespaces: dict[int, Namespace] = {}  # those of the user's variables, by the id of their target
        self.is_swapped = False

    def add_references(self, snapshot: Snapshot) -> None:
        """Also swap the other variables that refer to the model's tensors, such as a list of parameters."""
        tensor_ids = set(map(id, snapshot.model_tensors))
        registries = [group["params"] for group in self.objects.optimizer.param_groups]
        registries += [
            each for layer in self.objects.model.modules() for each in (layer._parameters, layer._buffers)
        ]
        registry_ids = set(map(id, registries))
        for namespace in snapshot.namespaces:
            target_id = id(namespace.target)
            if target_id not in registry_ids and not tensor_ids.isdisjoint(map(id, namespace.saved.values())):
                self.namespaces[target_id] = namespace

    def is_current(self) -> bool:
        saved, contents = self.contents, self._list_contents()
        is_unchanged = saved and len(saved) == len(contents) and all(map(operator.is_, saved, contents))
        has_same_states = all(member.state is state for member, state, _ in self.optimizer_states)
        return bool(is_unchanged) and has_same_states and self.backend is not None

    def read_array(self, name: str) -> Array:
        tensor = get_model_tensors(self.objects.model)[name]
        return (self.copies.get(id(tensor), tensor) if self.backend else tensor).numpy(force=True)

    def can_load(self, backend: Any, gradient_flags: list[bool]) -> bool:
        """The step that creates the optimizer's state would need a compilation for itself."""
        return bool(self.objects.optimizer.state) or not any(backend.job.spec.trained.values())

    def load(self, backend: Any) -> None:
        layers = list(self.objects.model.modules())
        self.layers = [vars(layer) for layer in layers]
        registries = [(each, ()) for layer in layers for each in (layer._parameters, layer._buffers)]
        for member in self.members:
            host_slots: Any = () if member.defaults.get("capturable") else HOST_SLOTS
            registries += [(slots, host_slots) for slots in member.state.values()]
        self.registries = [(registry, _select_tensors(registry, keys)) for registry, keys in registries]
        tensors = {id(tensor): tensor for _, entries in self.registries for tensor in entries.values()}
        tensors |= {id(parameter): parameter for parameter in list_parameters(self.objects.optimizer)}
        self.tensors = {str(key): tensor for key, tensor in tensors.items()}
        self.copies = {key: _copy_tensor(tensor, backend) for key, tensor in tensors.items()}
        self.containers = [
            *(registry.values() for registry, _ in registries),
            *(layer._modules.values() for layer in layers),
            *(member.state.values() for member in self.members),
            *(member.param_groups for member in self.members),
            *(group["params"] for group in self.objects.optimizer.param_groups),
        ]
        self.lent_names = set(backend.job.spec.properties.unregistered_tensors)

    def switch_backend(self, backend: Any) -> None:
        self.backend = backend

    def synchronize(self) -> None:
        if self.is_swapped:
            raise BadWorkload(
                "the step reaches a tensor of the model or the optimizer through a saved reference, which is "
                "not on the device. Use the model that compute_loss() receives"
            )
        super().synchronize()

    @contextlib.contextmanager
    def swap_tensors(self, backend: Any) -> Iterator[None]:
        """Put the copies in the user's objects."""
        copies = self.copies
        groups = [(group, group["params"]) for member in self.members for group in member.param_groups]
        states = [(member, member.state) for member in self.members]
        references = [
            (namespace, key, value)
            for namespace in self.namespaces.values()
            for key, value in namespace.read().items()
            if id(value) in copies
        ]
        lent = {}
        self.is_swapped = True
        try:
            if self.backend is None:  # so that any other reference raises in this step too
                self.stale_tensors.mark(self.tensors.values())
            for namespace, key, tensor in references:
                namespace.write(key, copies[id(tensor)])
            lent = self._lend_attributes(backend)
            for registry, entries in self.registries:
                for key, tensor in entries.items():
                    registry[key] = copies[id(tensor)]
            for group, parameters in groups:
                group["params"] = [copies[id(parameter)] for parameter in parameters]
            for member, state in states:
                member.state = collections.defaultdict(dict, {copies[id(key)]: state[key] for key in state})
            yield
        finally:
            self.is_swapped = False
            if self.backend is None:
                self.stale_tensors.unmark_all()
            for namespace, key, tensor in references:
                namespace.write(key, tensor)
            for group, parameters in groups:
                group["params"] = parameters
            new_slots = [slots for member, state in states for slots in self._restore_state(member, state)]
            intact_flags = [self._restore_entries(*pair) for pair in [*self.registries, *new_slots]]
            self.contents = self._list_contents() if all(intact_flags) and not new_slots else None
            self._return_attributes(lent, backend)

    def _list_contents(self) -> list[Any]:
        return list(itertools.chain.from_iterable(self.containers))

    def _restore_state(self, member: Any, state: dict[Tensor, Entries]) -> list[tuple[Entries, Any]]:
        """Return the slots that the step has created, as entries for `registries`."""
        swapped_state, member.state = member.state, state
        if len(swapped_state) == len(state):
            return []
        originals = {id(self.copies[id(tensor)]): tensor for tensor in self.tensors.values()}
        new_state = {originals[id(key)]: slots for key, slots in swapped_state.items()}
        created: Any = [(slots, {}) for parameter, slots in new_state.items() if parameter not in state]
        state.update(new_state)
        return created

    def _restore_entries(self, registry: Entries, entries: dict[str, Tensor]) -> bool:
        """Return False if the step has added, removed or resized a tensor. The next one then reloads."""
        restored_count = 0
        is_intact = True
        for key, value in registry.items():
            if not isinstance(value, Tensor) or value.is_cpu:
                continue
            tensor = entries.get(key)
            copy = self.copies.get(id(tensor))
            if copy is value or (copy is not None and (copy.shape, copy.dtype) == (value.shape, value.dtype)):
                registry[key], self.copies[id(tensor)] = tensor, value
                restored_count += 1
            else:
                registry[key], is_intact = value.detach().cpu(), False
        return is_intact and restored_count == len(entries)

    def _lend_attributes(self, backend: Any) -> dict[int, tuple[Tensor, Tensor]]:
        """Move the tensors that are plain attributes. Return each with its copy, by the id of that."""
        lent = {}
        takes_all = backend.job.spec.has_python_state
        for attributes in self.layers if takes_all or self.lent_names else ():
            for name, value in attributes.items():
                if isinstance(value, Tensor) and value.is_cpu and (takes_all or name in self.lent_names):
                    copy = attributes[name] = value.detach().to(backend.device)
                    lent[id(copy)] = value, copy
        return lent

    def _return_attributes(self, lent: dict[int, tuple[Tensor, Tensor]], backend: Any) -> None:
        for attributes in self.layers:
            for name, value in attributes.items():
                if not isinstance(value, Tensor) or value.is_cpu:
                    continue
                if id(value) in lent:
                    attributes[name], _ = lent[id(value)]
                    if value._version or backend.job.spec.has_python_state:
                        attributes[name].detach().copy_(value.detach())
                else:
                    attributes[name] = value.detach().cpu()
                    self.lent_names.add(name)

    def _write_state(self, backend: Any) -> None:
        for tensor in self.tensors.values():
            copy = self.copies[id(tensor)]
            assign_tensor(tensor, copy.cpu())
            if backend.has_gradient_state and tensor.requires_grad:
                tensor.grad = None if copy.grad is None else copy.grad.cpu()

    def _list_changing_tensors(self, backend: Any) -> list[Tensor]:
        return list(self.tensors.values())

    def _list_aliased_tensors(self, backend: Any) -> list[Tensor]:
        return [tensor for tensor in self.tensors.values() if has_aliases(tensor)]


def _select_tensors(registry: Entries, excluded_keys: Container[str]) -> dict[str, Tensor]:
    return {key: each for key, each in registry.items() if torch.is_tensor(each) and key not in excluded_keys}


def _copy_tensor(tensor: Tensor, backend: Any) -> Tensor:
    copy = tensor.detach().to(backend.device)
    if isinstance(tensor, nn.Parameter):
        copy = nn.Parameter(copy, requires_grad=False)
    copy.requires_grad_(tensor.requires_grad)
    vars(copy).update(vars(tensor))
    for name in HOOK_ATTRIBUTES:
        if hooks := getattr(tensor, name):
            setattr(copy, name, hooks)
    if backend.has_gradient_state and tensor.grad is not None:
        copy.grad = tensor.grad.to(backend.device)
    return copy
