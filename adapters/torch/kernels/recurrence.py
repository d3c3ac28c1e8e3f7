"""The loop over time of a GRU or a plain recurrent layer, as one operator with its backward.

Unrolled, each time step adds to the compile time, and has a separate product for the weight's gradient. Here
one compiled cell serves all steps, and that gradient is one product.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ...backend import Program
from .compilation import compile_kernel
from .operators import define_operator
from .packed_linear import create_linear, select_library

BATCH_HINT = -32
Tensors = Sequence[Tensor]


class NeedsUnrolling(Exception):
    """The step differentiates the gradient of a recurrent layer, as a gradient penalty does."""


def _run_gru(input_gates: Tensors, hidden_gates: Tensors, hidden: Tensor) -> Tensor:
    reset_gate, update_gate = map(torch.add, input_gates[:2], hidden_gates[:2])
    candidate = (input_gates[2] + reset_gate.sigmoid() * hidden_gates[2]).tanh()
    return (hidden - candidate) * update_gate.sigmoid() + candidate


@dataclass(frozen=True)
class Cell:
    run: Callable[[Tensors, Tensors, Tensor], Tensor]
    gate_count: int = 1


CELLS = {  # by the name of torch's function
    "gru": Cell(_run_gru, gate_count=3),
    "rnn_tanh": Cell(lambda input_gates, hidden_gates, _: (input_gates[0] + hidden_gates[0]).tanh()),
    "rnn_relu": Cell(lambda input_gates, hidden_gates, _: (input_gates[0] + hidden_gates[0]).relu()),
}


def run_layer(cell_name: str, x: Tensor, state: Tensors, weights: Tensors) -> tuple[Tensor, Tensor]:
    """Return the hidden vectors after each step, and after the last. Time is the first dimension."""
    input_weight, weight, *biases = weights
    input_bias, bias = biases or (None, None)
    input_gates = torch.nn.functional.linear(x, input_weight, input_bias)
    sequence, _ = _run_recurrence(
        cell_name, select_library(state[0], weight), input_gates, weight, bias, state[0]
    )
    return sequence[1:], sequence[-1]


@define_operator
def _run_recurrence(
    cell_name: str, library: str, input_gates: Tensor, weight: Tensor, bias: Tensor | None, initial: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the hidden vectors from `initial` on, and their gates."""
    run_cell = _compile_cell(cell_name, weight.shape[1])
    linear = create_linear(library, weight, bias, row_count=len(initial))
    sequence, hidden_gates = _create_results(cell_name, library, input_gates, weight, bias, initial)
    sequence[0] = initial
    hidden, *targets = sequence
    for gates, stored_gates, target in zip(input_gates.contiguous(), hidden_gates, targets, strict=True):
        run_cell(gates, linear(hidden), stored_gates, hidden, target)
        hidden = target
    return sequence, hidden_gates


def _create_results(*args: Any) -> tuple[Tensor, Tensor]:
    _, _, input_gates, _, _, initial = args
    sequence = initial.new_empty(input_gates.shape[0] + 1, *initial.shape)
    return sequence, input_gates.new_empty(input_gates.shape)


@define_operator
def _run_recurrence_backward(
    cell_name: str,
    library: str,
    input_gates: Tensor,
    weight: Tensor,
    sequence: Tensor,
    hidden_gates: Tensor,
    grad: Tensor,
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the gradients of the input's gates, of the hidden ones, and of the initial hidden vectors."""
    run_cell = _compile_cell_backward(cell_name, weight.shape[1])
    linear = create_linear(library, weight.T, None, row_count=grad.shape[1])
    input_grads, hidden_grads, initial_grad = _create_grads(cell_name, library, input_gates, grad)
    # A hidden vector reaches the next one directly, and through the next step's gates.
    direct_grad = indirect_grad = initial_grad.zero_()
    tensors = (
        hidden_grads,
        input_grads,
        input_gates.contiguous(),
        hidden_gates,
        sequence[:-1],
        grad[1:].contiguous(),
    )
    for step in reversed(list(zip(*tensors, strict=True))):
        (direct_grad,) = run_cell(*step, direct_grad, indirect_grad)
        indirect_grad = linear(step[0])
    return input_grads, hidden_grads, torch.add(grad[0] + direct_grad, indirect_grad, out=initial_grad)


def _create_grads(*args: Any) -> tuple[Tensor, Tensor, Tensor]:
    _, _, gates, *_, grad = args
    return gates.new_empty(gates.shape), gates.new_empty(gates.shape), grad.new_empty(grad.shape[1:])


def _save_for_backward(ctx: Any, inputs: Sequence[Any], output: Tensors) -> None:
    ctx.cell_name, _, input_gates, weight, bias, _ = inputs
    ctx.has_bias = bias is not None
    ctx.save_for_backward(input_gates, weight, *output)


def _differentiate_steps(ctx: Any, grad: Tensor, _: Tensor) -> tuple[Any, ...]:
    if torch.is_grad_enabled():
        raise NeedsUnrolling
    input_gates, weight, sequence, _ = saved = ctx.saved_tensors
    library = select_library(input_gates[0], weight.T)
    input_grads, hidden_grads, initial_grad = _run_recurrence_backward(ctx.cell_name, library, *saved, grad)
    rows = hidden_grads.flatten(0, 1)
    weight_grad = rows.T @ sequence[:-1].flatten(0, 1)
    return None, None, input_grads, weight_grad, rows.sum(0) if ctx.has_bias else None, initial_grad


_run_recurrence.register_fake(_create_results)
_run_recurrence.register_autograd(_differentiate_steps, setup_context=_save_for_backward)
_run_recurrence_backward.register_fake(_create_grads)


@functools.cache
def _compile_cell(cell_name: str, width: int) -> Program:
    cell = CELLS[cell_name]

    def run_cell(*tensors: Tensor) -> Tensors:
        input_gates, hidden_gates, stored_gates, hidden, target = tensors
        stored_gates.copy_(hidden_gates)
        target.copy_(cell.run(input_gates.split(width, 1), hidden_gates.split(width, 1), hidden))
        return ()

    return compile_kernel(run_cell, *[(BATCH_HINT, cell.gate_count * width)] * 3, *[(BATCH_HINT, width)] * 2)


@functools.cache
def _compile_cell_backward(cell_name: str, width: int) -> Program:
    """It repeats the cell's forward pass, so that no activation is stored."""
    cell = CELLS[cell_name]

    def differentiate_cell(*tensors: Tensor) -> Tensors:
        hidden_target, input_target, input_gates, hidden_gates, hidden, grad, direct_grad, indirect_grad = (
            tensors
        )
        _, pull_back = torch.func.vjp(
            cell.run, input_gates.split(width, 1), hidden_gates.split(width, 1), hidden
        )
        input_grads, hidden_grads, direct_grad = pull_back(grad + direct_grad + indirect_grad)
        input_target.copy_(torch.cat(input_grads, dim=1))
        hidden_target.copy_(torch.cat(hidden_grads, dim=1))
        return (direct_grad,)

    shapes = [(BATCH_HINT, cell.gate_count * width)] * 4 + [(BATCH_HINT, width)] * 4
    return compile_kernel(differentiate_cell, *shapes)
