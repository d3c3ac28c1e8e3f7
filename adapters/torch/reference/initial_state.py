"""Runs the first eager steps, which yield the state that every backend starts from."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

from ...arrays import State
from ...errors import BadWorkload
from ...step.micro_batches import split_inputs
from ...verification.footprint import Capacity, estimate_footprint
from ..eager import Eager
from ..python_state.analysis import StateAnalysis
from ..python_state.update_layout import list_layout_blockers, read_update_layout
from ..update.optimizers import list_parameters
from ..update.slots import get_python_slots, get_slot_tensors, group_slots
from ..workload.batches import Batch, clone_batch
from ..workload.model_state import get_model_tensors
from .memory_limits import ActivationLimit


@dataclass(frozen=True)
class FirstStep:
    state: State  # after the step
    flops: int
    trained: dict[str, list[str]] = field(default_factory=dict)  # as in the spec
    python_slots: dict[str, Any] = field(default_factory=dict)


@contextlib.contextmanager
def _count_flops() -> Iterator[FlopCounterMode]:
    with FlopCounterMode(display=False) as counter:
        # In torch 2.16 its hooks on modules raise if the loss calls `autograd.grad` for an input.
        counter.mod_tracker.__exit__()
        yield counter


def run_training_steps(
    eager: Eager,
    batches: list[Batch],
    analysis: StateAnalysis,
    first_hyperparameters: list[float],
    capacity: Capacity,
) -> FirstStep:
    """Run a first step and then one on each of `batches`, which are steps' inputs, and record them."""
    # Every backend starts after one eager step. It shows which parameters train, and PyTorch itself creates
    # the optimizer's state, so no backend needs a special first step.
    last_index = len(batches) - 1
    first_inputs = batches[last_index]
    if first_hyperparameters:
        first_inputs = [*first_inputs[:-1], torch.tensor(first_hyperparameters, dtype=torch.float64)]
    weights_footprint = estimate_footprint(get_model_tensors(eager.model), trained_names=())
    with _count_flops() as counter, ActivationLimit(capacity, weights_footprint):
        _run_finite_step(eager, first_inputs, last_index)
    if first_hyperparameters:  # so that the later steps' hyperparameters do not count as Python state
        eager.update.set_hyperparameters(batches[0][-1].tolist())
    python_slots = get_python_slots(eager.model, eager.update.optimizer)
    trained = _list_trained_parameters(eager)
    capacity.validate_footprint(estimate_footprint(eager.state(), trained))
    state = copy_state(eager.state())
    if not trained:
        raise BadWorkload("the loss reaches none of the optimizer's parameters")
    analysis.record_first_step(state)
    first_layout = read_update_layout(eager, first_inputs)
    for index in range(len(batches)):
        _run_finite_step(eager, batches[index], index)
        analysis.layout_blockers += list_layout_blockers(
            first_layout, read_update_layout(eager, batches[index])
        )
        if index in (0, last_index):  # twice, since a value that alternates may be back at its start
            analysis.record_step()
    return FirstStep(state, counter.get_total_flops(), trained, python_slots)


def run_inference_steps(eager: Eager, batches: list[Batch], analysis: StateAnalysis) -> FirstStep:
    """As `run_training_steps`. The state is that of `model()`, in eval mode."""
    state = copy_state(get_model_tensors(eager.model))
    with _count_flops() as counter:
        outputs = eager.step(clone_batch(batches[-1]))
    if not outputs:
        raise BadWorkload("inference needs an output that is a tensor, or that holds tensors")
    if any(output.isnan().any() for output in outputs):
        raise BadWorkload("the output in eval mode is NaN in eager PyTorch")
    for name, tensor in get_model_tensors(eager.model).items():
        if not np.array_equal(tensor, state.get(name, ())):
            raise BadWorkload(f"the model changes {name} in eval mode, and inference keeps no state")
    analysis.record_first_step(state)
    for batch in batches[:2]:
        eager.step(clone_batch(batch))
        analysis.record_step()
    return FirstStep(state, counter.get_total_flops())


def copy_state(tensors: dict[str, torch.Tensor]) -> State:
    for name, tensor in tensors.items():
        if tensor.is_complex() or (tensor.is_floating_point() and tensor.dtype != torch.float32):
            raise BadWorkload(f"{name} is {tensor.dtype}, and the model must be float32")
    return {name: tensor.detach().numpy().copy() for name, tensor in tensors.items()}


def _run_finite_step(eager: Eager, inputs: Batch, index: int) -> None:
    (loss,) = eager.step(clone_batch(inputs))
    if loss.isfinite():
        return
    micro_batches, _ = split_inputs(eager.options, inputs)
    count = len(micro_batches)
    source = f"batch {index + 1}" if count == 1 else f"batches {index * count + 1} to {(index + 1) * count}"
    cause = f"the loss is {loss.item()} in eager PyTorch, on {source} of data()"
    target = micro_batches[0][-1]
    if not target.is_floating_point():
        labels = target.unique()
        if len(labels) == 1:
            cause += f". All of its targets are {labels.item()}: if the loss ignores those, its mean is 0 / 0"
    raise BadWorkload(cause)


def _list_trained_parameters(eager: Eager) -> dict[str, list[str]]:
    optimizer = eager.update.optimizer
    names = {parameter: name for name, parameter in eager.model.named_parameters()}
    slots = group_slots(get_slot_tensors(eager.model, optimizer))
    trained = (names[parameter] for parameter in list_parameters(optimizer) if parameter.grad is not None)
    return {name: list(slots.get(name, ())) for name in trained}
