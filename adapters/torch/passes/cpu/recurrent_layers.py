"""Traces each recurrent layer as one operator, where PyTorch would unroll it."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from ...kernels import lstm, recurrence
from ...tracing import RECURRENT_FUNCTIONS
from ..context import PassContext


def use_recurrent_operators(context: PassContext) -> None:
    class RecurrenceMode(TorchFunctionMode):
        def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            if func not in RECURRENT_FUNCTIONS or kwargs or not _is_supported(*args):
                return func(*args, **kwargs or {})
            context.record_workaround()
            return _run_network(func.__name__, *args)

    context.patches.enter_context(RecurrenceMode())


def _is_supported(x: Tensor, hidden: Any, weights: Any, has_biases: Any, *options: Any) -> bool:
    """Packed sequences, projections and autocast are left to PyTorch."""
    if not isinstance(has_biases, bool) or torch.is_autocast_enabled("cpu"):
        return False
    _, dropout_rate, is_training, _, _ = options  # `make_traceable` has applied dropout between the layers
    has_projection = not torch.is_tensor(hidden) and hidden[0].shape[-1] != hidden[1].shape[-1]
    return x.dtype == torch.float32 and not has_projection and not (dropout_rate and is_training)


def _run_network(
    cell_name: str,
    x: Tensor,
    hidden: Any,
    weights: Sequence[Tensor],
    has_biases: bool,
    layer_count: int,
    dropout_rate: float,
    is_training: bool,
    is_bidirectional: bool,
    is_batch_first: bool,
) -> tuple[Tensor, ...]:
    run_layer: Any = lstm.run_layer if cell_name == "lstm" else partial(recurrence.run_layer, cell_name)
    initial_state = [hidden] if torch.is_tensor(hidden) else hidden
    weight_count = 4 if has_biases else 2
    x = x.transpose(0, 1) if is_batch_first else x
    final_states: list[list[Tensor]] = []
    for _ in range(layer_count):
        outputs = []
        for is_reverse in (False, True) if is_bidirectional else (False,):
            index = len(final_states)
            layer_weights = weights[index * weight_count : (index + 1) * weight_count]
            state = [part[index] for part in initial_state]
            steps = x.flip(0) if is_reverse else x
            sequence, *final_state = run_layer(steps.contiguous(), state, layer_weights)
            outputs.append(sequence.flip(0) if is_reverse else sequence)
            final_states.append(final_state)
        x = torch.cat(outputs, dim=2)
    return x.transpose(0, 1) if is_batch_first else x, *map(torch.stack, zip(*final_states, strict=True))
