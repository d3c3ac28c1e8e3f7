"""Finds the Python state that changes between eager steps, and that their results depend on."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from ...arrays import State
from ...errors import BadWorkload
from ...step.micro_batches import split_inputs
from ..eager import Eager
from ..update.optimizers import list_optimizers
from ..workload.batches import Batch, clone_batch
from ..workload.loader import seed_generators
from .dataflow import find_influential_variables
from .scalar_reads import find_logging_reads
from .snapshot import Variable, is_framework_class
from .storages import get_storage_id, get_storage_ids

PROBE_STEP_COUNT = 2  # what one step computes from the poison may be read only by the next


def has_custom_optimizer(eager: Eager) -> bool:
    members = list_optimizers(eager.optimizer) if eager.optimizer else []
    return not all(is_framework_class(type(member)) for member in members)


class StateAnalysis:
    """Create it before the first step, and record the first and some later ones."""

    def __init__(self, eager: Eager, batches: Sequence[Batch]) -> None:
        self.eager = eager
        self.workspace = eager.job.workspace
        self.batches = batches
        self.initial = self.start = eager.take_snapshot()  # `start` becomes the one after the first step
        self.start_state: State = {}
        self.first_changes: list[Variable] = []
        self.changes: set[Variable] = set()
        self.changed_tensor_paths: set[str] = set()
        self.layout_blockers: list[str] = []  # see update_layout.py

    def run_trial_steps(self) -> None:
        """Run and record the fewest steps that show which variables change."""
        self.eager.step(self._copy_batch(0))
        state = self.eager.state()
        self.record_first_step({name: tensor.detach().numpy().copy() for name, tensor in state.items()})
        self.eager.step(self._copy_batch(1))
        self.record_step()

    def record_first_step(self, state: State) -> None:
        self.first_changes = self.initial.find_changes()
        self.start = self.eager.take_snapshot()
        self.start_state = state

    def record_step(self) -> None:
        self.changes.update(self.start.find_changes())
        changed = (part.target for part in self.start.contents if part.is_tensor and part.has_changed())
        self.changed_tensor_paths.update(self.start.paths[id(tensor)] for tensor in changed)

    def refuse_unrepeatable_step(self, changed_by_data: Sequence[Variable], reads_time: bool) -> None:
        """Raise `BadWorkload` if a step reads what cannot be restored: verification repeats each step."""
        opaque = map(self.start.describe_object, self.start.opaque)
        replaceable = [variable for variable in opaque if variable.references]
        if found := self.find_step_reads(replaceable):
            raise BadWorkload(
                f"a step reads the iterator or random generator {found[0]}, whose state cannot be restored, "
                "so no step can be verified. Use a counter, or torch's default generator"
            )
        time_variables = [self.start.describe_time_functions()] if reads_time else []
        if found := self.find_step_reads(time_variables):
            raise BadWorkload(f"a step depends on {found[0]}, so no step can be verified. Use a counter")
        if found := self.find_step_reads(changed_by_data):
            raise BadWorkload(
                f"data() changes {found[0]} between batches, and a step reads it. "
                "Batches are read ahead of the steps, so put that value in the batch"
            )

    def find_step_state(self) -> list[str]:
        """Describe the state that any part of the step depends on."""
        descriptions = self.find_step_reads(list(self.changes))
        return descriptions or self._find_initialized_state() or self._find_initialized_update_state()

    def find_model_state(self) -> list[str]:
        """Describe the state that the forward or backward pass changes or reads: all but the optimizer's."""
        self._reset_state()
        changed_by_reset = self.start.find_changes()  # `load_state_dict` adds to an optimizer's `defaults`
        self._run_passes()
        changed = set(self.start.find_changes()).difference(changed_by_reset)
        return (
            self.find_step_reads(list(changed))
            or self.find_model_reads(list(self.changes - changed))
            or self._find_initialized_state()
        )

    def find_step_reads(self, variables: Sequence[Variable]) -> list[str]:
        """Describe some of the `variables` that any part of the step depends on."""
        return self._find_dependencies(variables, self._run_steps)

    def find_model_reads(self, variables: Sequence[Variable]) -> list[str]:
        """Describe some of the `variables` that the forward or backward pass depends on."""
        return self._find_dependencies(variables, self._run_passes)

    def find_logging_reads(self, locations: list[str]) -> list[str]:
        if not locations:
            return []
        return find_logging_reads(self.workspace, locations, self._reset_state, self._run_steps)

    def find_aliases(self) -> list[str]:
        """Describe unregistered references to the model's tensors, which a trace treats as constants."""
        optimizer = self.eager.optimizer
        if optimizer is None:
            return []
        registries = [group["params"] for group in optimizer.param_groups]
        for layer in self.eager.model.modules():  # an RNN refreshes `_flat_weights` by itself
            registries += [layer._parameters, layer._buffers, vars(layer).get("_flat_weights")]
        registry_ids = set(map(id, registries))
        snapshot = self.start
        changing = [tensor for tensor in self.eager.model.parameters() if tensor.requires_grad]
        changing += self.eager.model.buffers()
        # A view of an empty tensor has no element that a trace could freeze.
        storage_ids = get_storage_ids([tensor for tensor in changing if tensor.numel()])
        unregistered = [part.target for part in snapshot.contents if part.is_tensor]
        views = [tensor for tensor in unregistered if get_storage_id(tensor) in storage_ids]
        aliases = [
            snapshot.describe_entry(*reference)
            for tensor in [*changing, *views]
            for reference in snapshot.references[id(tensor)]
            if reference and id(reference[0].target) not in registry_ids
        ]
        return self.find_model_reads(aliases)

    def find_optimizer_reads(self) -> list[str]:
        """Describe references through which the model or the loss reads the optimizer's state."""
        references = filter(None, self.start.references[id(self.eager.optimizer)])
        variables = [self.start.describe_entry(*reference) for reference in references]
        return self.find_model_reads(variables)

    def _find_initialized_state(self) -> list[str]:
        """Describe state that only the first step sets, except constants, which a trace recomputes."""
        if not self.first_changes:
            return []
        self.initial.restore()
        first_calls = self._list_operators()
        second_calls = self._list_operators()
        self._reset_state()
        if first_calls == second_calls:
            return []
        return self.find_step_reads(self.first_changes)

    def _find_initialized_update_state(self) -> list[str]:
        """Describe state that only a custom optimizer's first step sets. A trace would set it every step."""
        if not (self.first_changes and has_custom_optimizer(self.eager)):
            return []
        self.initial.restore()
        self._run_passes()
        changed_by_passes = self.initial.find_changes()
        self._reset_state()
        return self.find_step_reads([each for each in self.first_changes if each not in changed_by_passes])

    def _list_operators(self) -> list[str]:
        batch = self._copy_micro_batch(0)
        trained = [tensor for tensor in self.eager.model.parameters() if tensor.requires_grad]
        with _DependentCallRecorder([*batch, *trained]) as recorder:
            self.eager.forward(*batch)
        return recorder.calls

    def _find_dependencies(self, variables: Sequence[Variable], run: Callable[[], list[Tensor]]) -> list[str]:
        return find_influential_variables(self.workspace, variables, self._reset_state, run)

    def _reset_state(self) -> None:
        self.start.restore()
        self.eager.load(self.start_state)
        seed_generators(self.eager.job.config.seed)

    def _copy_batch(self, index: int) -> Batch:
        return clone_batch(self.batches[index % len(self.batches)])

    def _copy_micro_batch(self, index: int) -> Sequence[Tensor]:
        micro_batches, _ = split_inputs(self.eager.options, self._copy_batch(index))
        return micro_batches[0]

    def _run_steps(self) -> list[Tensor]:
        steps = (self.eager.step(self._copy_batch(index)) for index in range(PROBE_STEP_COUNT))
        return [result.detach().clone() for results in steps for result in results] + self._copy_state()

    def _run_passes(self) -> list[Tensor]:
        """Run the steps without the optimizer."""
        if self.eager.optimizer is None:
            return self._run_steps()
        self.eager.model.zero_grad()
        for index in range(PROBE_STEP_COUNT):
            self.eager.forward(*self._copy_micro_batch(index))[0].backward()
        gradients = [
            tensor.grad.clone() for tensor in self.eager.model.parameters() if tensor.grad is not None
        ]
        return gradients + self._copy_state()

    def _copy_state(self) -> list[Tensor]:
        return [tensor.detach().clone() for tensor in self.eager.state().values()]


class _DependentCallRecorder(TorchDispatchMode):
    """Lists the calls whose values depend on the `sources`."""

    def __init__(self, sources: Sequence[Tensor]) -> None:
        super().__init__()
        self.dependent = {id(tensor): tensor for tensor in sources}
        self.calls: list[str] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        leaves = tree_leaves((args, kwargs))
        name = func.overloadpacket.__name__
        reads_only_shape = name.endswith("_like") or name.startswith("new_")
        if not reads_only_shape and any(id(leaf) in self.dependent for leaf in leaves):
            self.dependent |= {id(leaf): leaf for leaf in tree_leaves(result) if torch.is_tensor(leaf)}
            self.calls.append(f"{name}{[leaf for leaf in leaves if isinstance(leaf, int | float)]}")
        return result
