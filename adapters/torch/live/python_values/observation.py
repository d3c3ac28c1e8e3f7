"""Runs two steps on the user's objects, to find the Python values that they use, and undoes them."""

import collections
import contextlib
import copy
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.modules import module as torch_module

from ....step.batch_tree import flatten_tree
from ....workspace import Workspace
from ...python_state.dataflow import find_influential_variables
from ...python_state.mutables import MISSING, Namespace, is_instance
from ...python_state.snapshot import MAX_ITEM_COUNT, Snapshot, Variable
from ...python_state.used_names import GROUP_NAMES, HOOK_NAMES, REGISTRY_NAMES, UsedNames
from ...update.optimizers import list_optimizers
from ...workload.batches import get_tensor_kind
from ...workload.loader import preserve_generators
from ...workload.outputs import validate_loss
from ..workload import LiveObjects
from .name_recorder import NameRecorder
from .saved_state import SavedState


class Observation:
    def __init__(self, objects: LiveObjects, micro_batches: Sequence[Any], workspace: Workspace) -> None:
        self.objects = objects
        self.workspace = workspace
        self.names = UsedNames(workspace, {"compute_loss": objects.compute_loss})
        self.roots = {"model": objects.model, "optimizer": objects.optimizer, **_get_global_hooks()}
        self.snapshot = Snapshot(workspace, self.roots, objects.model)
        self.saved_state = SavedState(objects, self.snapshot)
        # What the first step assigned
        self.first_values: dict[Namespace, dict[Any, Any]] = collections.defaultdict(dict)
        # The entries that the second step assigned, and the items of dicts that no step reads
        self.ignored_keys: dict[Namespace, set[Any]] = collections.defaultdict(set)
        self.written_ids: set[int] = set()  # of the containers and tensors that the steps changed
        self.reads_groups = False  # whether the loss reads an optimizer's `param_groups`
        self.blockers: list[str] = []  # for a backend that runs copies
        try:
            with preserve_generators(), torch.enable_grad(), _disable_compilation():
                self._record_steps(micro_batches)
                self._find_unread_entries(micro_batches)
        finally:
            self.saved_state.restore()

    def _record_steps(self, micro_batches: Sequence[Any]) -> None:
        snapshot = self.snapshot
        recorder = NameRecorder(self.workspace, snapshot, self.saved_state.save_generators)
        with recorder.record_calls():
            self._run_passes(micro_batches)
            self.reads_groups = "param_groups" in self.names.read_attributes
            self.objects.optimizer.step()
        after_first_step = {namespace: copy.copy(namespace) for namespace in snapshot.namespaces}
        for namespace, later in after_first_step.items():
            later.saved = namespace.read()
            for key in namespace.find_changed_keys():
                self.first_values[namespace][key] = later.saved.get(key, MISSING)
        recorder = NameRecorder(self.workspace, snapshot, self.saved_state.save_generators)
        with recorder.record_calls():
            self._run_step(micro_batches)
        for namespace in snapshot.namespaces:
            later = after_first_step.get(namespace, namespace)
            keys = later.find_changed_keys()
            self.ignored_keys[namespace].update(keys)
            has_fixed_keys = is_instance(namespace.target, dict) and later.saved.keys() >= set(keys)
            if keys and not (namespace.has_attributes or has_fixed_keys):
                self.written_ids.add(id(namespace.target))
        self.written_ids.update(id(part.target) for part in snapshot.contents if part.has_changed())
        self.blockers = self._list_blockers()

    def _list_blockers(self) -> list[str]:
        snapshot = self.snapshot
        blockers = [
            f"the gradient of `{snapshot.paths.get(id(tensor), 'a tensor')}`, which is in neither the model "
            "nor the optimizer (pass an nn.ModuleDict of all the networks as the model, or freeze it)"
            for tensor in self.saved_state.gradients.keys() - set(snapshot.model_tensors)
        ]
        for part in snapshot.contents:
            if id(part.target) in self.written_ids and self._is_in_registry(part.target):
                path = snapshot.paths[id(part.target)]
                blockers.append(f"the update of `{path}`, whose layer is not a submodule of the model")
        members = list_optimizers(self.objects.optimizer)
        if any(callable(step) and not hasattr(step, "__self__") for step in map(get_replaced_step, members)):
            blockers.append("the function that replaces `optimizer.step`")
        return blockers

    def _is_in_registry(self, value: Any) -> bool:
        references = filter(None, self.snapshot.references[id(value)])
        return any(self._has_name(namespace.target, REGISTRY_NAMES) for namespace, _ in references)

    def _has_name(self, value: Any, names: Sequence[str]) -> bool:
        return any(reference and reference[1] in names for reference in self.snapshot.references[id(value)])

    def _find_unread_entries(self, micro_batches: Sequence[Any]) -> None:
        """The code may compute a key, or iterate, so one that it does not name is replaced for a trial."""
        group_ids = set(map(id, self.objects.optimizer.param_groups))
        named_keys = self.names.strings | self.names.read_attributes
        variables = []
        for namespace in self.snapshot.namespaces:
            target = namespace.target
            if namespace.has_attributes or id(target) in group_ids or len(namespace.saved) > MAX_ITEM_COUNT:
                continue
            if is_instance(target, dict) and not self._has_name(target, REGISTRY_NAMES + GROUP_NAMES):
                keys = [key for key in namespace.saved if type(key) is str and key not in named_keys]
                if keys:
                    variables.append(Variable("", tuple((namespace, key) for key in keys)))

        def is_any_read(group: Sequence[Variable]) -> bool:
            reset, run = self.saved_state.restore, lambda: self._run_step(micro_batches)
            return bool(find_influential_variables(self.workspace, group, reset, run))

        if is_any_read(variables):
            variables = [variable for variable in variables if not is_any_read([variable])]
        for variable in variables:
            for namespace, key in variable.references:
                self.ignored_keys[namespace].add(key)

    def _run_step(self, micro_batches: Sequence[Any]) -> list[Tensor]:
        with preserve_generators():
            losses = self._run_passes(micro_batches)
            self.objects.optimizer.step()
        return losses

    def _run_passes(self, micro_batches: Sequence[Any]) -> list[Tensor]:
        self.saved_state.clear_gradients(self.objects.model.parameters())
        losses = []
        for batch in micro_batches:
            loss = validate_loss(
                self.objects.compute_loss(self.objects.model, _copy_batch(batch)), "compute_loss()"
            )
            self.saved_state.clear_gradients(_iterate_leaves(loss))
            loss.backward()
            losses.append(loss.detach())
        return losses


def get_replaced_step(optimizer: Any) -> Any:
    """Return what the user assigned to `optimizer.step`, or None. A scheduler's wrapper does not count."""
    step = vars(optimizer).get("step")
    if getattr(step, "__globals__", None) is not vars(torch.optim.lr_scheduler):
        return step
    function = step.__wrapped__
    return None if function is type(optimizer).step else function.__get__(optimizer)


def _get_global_hooks() -> dict[str, Any]:
    optimizer_module = sys.modules[torch.optim.Optimizer.__module__]
    names = [(torch_module, f"_global{name}") for name in HOOK_NAMES]
    names += [(optimizer_module, f"_global_optimizer_{position}_hooks") for position in ("pre", "post")]
    return {name: getattr(module, name) for module, name in names}


def _disable_compilation() -> Any:
    """The user's `torch.compile` would hide the frames of the model."""
    has_dynamo = "torch._dynamo" in sys.modules
    return torch.compiler.set_stance("force_eager") if has_dynamo else contextlib.nullcontext()


def _copy_batch(batch: Any) -> Any:
    columns, _ = flatten_tree(batch, get_tensor_kind)
    return copy.deepcopy(
        batch, {id(each): each.detach().clone() for each in columns if torch.is_tensor(each)}
    )


def _iterate_leaves(loss: Tensor) -> Iterator[Tensor]:
    """Yield the tensors to whose `grad` the backward pass adds."""
    nodes: list[Any] = [loss.grad_fn]
    visited = {None}
    while nodes:
        if (node := nodes.pop()) not in visited:
            visited.add(node)
            nodes += [child for child, _ in node.next_functions]
            if hasattr(node, "variable"):
                yield node.variable
