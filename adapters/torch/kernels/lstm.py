"""oneDNN's LSTM layer, which eager PyTorch calls too, as an operator that can be traced with its backward.

A trace cannot know the size of the workspace that the backward reads. The operator therefore returns an empty
view of it, which keeps its storage.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .operators import define_operator
from .recurrence import NeedsUnrolling, Tensors

aten = torch.ops.aten
LSTM_MODE = 2  # ideep's `rnn_kind`


def run_layer(x: Tensor, state: Tensors, weights: Tensors) -> list[Tensor]:
    """Return the hidden vectors after each step, and both parts of the state after the last."""
    biases = weights[2:] or [x.new_zeros(weights[0].shape[0])] * 2
    arguments = [x, *weights[:2], *biases, *(part[None] for part in state)]
    sequence, hidden, memory, _ = _run_lstm(
        [each.contiguous() for each in arguments], torch.is_grad_enabled()
    )
    return [sequence, hidden[0], memory[0]]


def _get_options(arguments: Tensors) -> dict[str, Any]:
    layer = {"mode": LSTM_MODE, "hidden_size": arguments[-1].shape[2], "num_layers": 1, "has_biases": True}
    return layer | {"reverse": False, "bidirectional": False, "batch_first": False, "batch_sizes": []}


@define_operator
def _run_lstm(arguments: list[Tensor], is_training: bool) -> list[Tensor]:
    """`arguments` are the input, two weights, two biases and the initial state."""
    with torch.set_grad_enabled(is_training):  # ATen makes a workspace only then
        *results, workspace = aten.mkldnn_rnn_layer(*arguments, **_get_options(arguments), train=is_training)
    return [*results, workspace[:0] if is_training else torch.empty(0, dtype=torch.uint8)]


def _create_results(arguments: list[Tensor], is_training: bool) -> list[Tensor]:
    x, *_, hidden, memory = arguments
    sequence = x.new_empty(x.shape[0], *hidden.shape[1:])
    return [sequence, torch.empty_like(hidden), torch.empty_like(memory), x.new_empty(0, dtype=torch.uint8)]


@define_operator
def _run_lstm_backward(arguments: list[Tensor], results: list[Tensor], grads: list[Tensor]) -> list[Tensor]:
    *outputs, view = results
    workspace = view.new_empty(0).set_(view.untyped_storage())
    if not workspace.numel():
        raise RuntimeError("the LSTM's workspace was not kept for its backward")
    options = _get_options(arguments) | {"train": True, "workspace": workspace}
    *others, bias_grad, hidden_grad, memory_grad = aten.mkldnn_rnn_layer_backward(
        *arguments, *outputs, *(grad.contiguous() for grad in grads), **options
    )
    return [*others, bias_grad.clone(), hidden_grad, memory_grad]  # both biases get one tensor


def _save_for_backward(ctx: Any, inputs: Sequence[Any], output: Tensors) -> None:
    ctx.save_for_backward(*inputs[0], *output)


def _differentiate_steps(ctx: Any, grads: list[Tensor]) -> tuple[Any, ...]:
    if torch.is_grad_enabled():
        raise NeedsUnrolling
    saved = list(ctx.saved_tensors)
    return _run_lstm_backward(saved[: -len(grads)], saved[-len(grads) :], grads[:-1]), None


_run_lstm.register_fake(_create_results)
_run_lstm.register_autograd(_differentiate_steps, setup_context=_save_for_backward)
_run_lstm_backward.register_fake(lambda arguments, *_: list(map(torch.empty_like, arguments)))
