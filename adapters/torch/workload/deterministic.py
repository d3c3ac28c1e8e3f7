"""Makes a model's random layers deterministic, in the same way on every backend and in the reference."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch._higher_order_ops.wrap import tag_activation_checkpoint
from torch.overrides import TorchFunctionMode

DROPOUT_FUNCTIONS = (
    F.dropout,
    F.dropout1d,
    F.dropout2d,
    F.dropout3d,
    F.alpha_dropout,
    F.feature_alpha_dropout,
)
# These take a dropout rate among their arguments: its index and its name.
DROPOUT_RATE_ARGUMENTS = {
    F.scaled_dot_product_attention: (4, "dropout_p"),
    F.multi_head_attention_forward: (10, "dropout_p"),
    torch.dropout: (1, "p"),
    **dict.fromkeys((torch.lstm, torch.gru, torch.rnn_tanh, torch.rnn_relu), (5, "dropout")),
}
NORMAL_SAMPLERS = (torch.randn, torch.randn_like)
UNIFORM_SAMPLERS = (torch.rand, torch.rand_like)
BERNOULLI_SAMPLERS = (torch.bernoulli, Tensor.bernoulli)


class DeterministicMode(TorchFunctionMode):
    """Disables dropout, and replaces any other random mask or noise with a fixed pattern."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is tag_activation_checkpoint:  # Dynamo 2.16 would trace its function with this mode suspended
            return func(_make_deterministic(args[0]), *args[1:], **kwargs)
        if func in DROPOUT_FUNCTIONS:
            return args[0]
        if func in DROPOUT_RATE_ARGUMENTS:
            index, name = DROPOUT_RATE_ARGUMENTS[func]
            if len(args) > index:
                return func(*args[:index], 0.0, *args[index + 1 :], **kwargs)
            return func(*args, **{**kwargs, name: 0.0})
        if func in NORMAL_SAMPLERS or func in UNIFORM_SAMPLERS:
            create_zeros = torch.zeros if func in (torch.rand, torch.randn) else torch.zeros_like
            options = {name: value for name, value in kwargs.items() if name != "generator"}
            noise = _create_pattern(create_zeros(*args, **options))
            return _standardize_uniform(noise) if func in NORMAL_SAMPLERS else noise
        if func is Tensor.bernoulli_:
            probability = _get_argument(args, kwargs, 1, "p", 0.5)
            return args[0].copy_(_create_pattern(args[0]) < probability)
        if func in BERNOULLI_SAMPLERS:
            probability = _get_argument(args, kwargs, 1, "p", args[0])
            return (_create_pattern(args[0]) < probability).to(args[0].dtype)
        if func is Tensor.uniform_:
            low = _get_argument(args, kwargs, 1, "from", 0)
            high = _get_argument(args, kwargs, 2, "to", 1)
            return args[0].copy_(low + (high - low) * _create_pattern(args[0]))
        if func is Tensor.normal_:
            mean = _get_argument(args, kwargs, 1, "mean", 0)
            std = _get_argument(args, kwargs, 2, "std", 1)
            return args[0].copy_(mean + std * _standardize_uniform(_create_pattern(args[0])))
        return func(*args, **kwargs)


def _make_deterministic(function: Any) -> Any:
    def call_function(*args: Any, **kwargs: Any) -> Any:
        with DeterministicMode():
            return function(*args, **kwargs)

    return call_function


def _get_argument(args: Any, kwargs: Any, index: int, name: str, default: Any) -> Any:
    return args[index] if len(args) > index else kwargs.get(name, default)


def _create_pattern(like: Tensor) -> Tensor:
    """Return values spread over (0, 1). Each is exact in bfloat16, and none equals a common dropout rate."""
    levels = (torch.arange(like.numel(), device=like.device) % 67 * 37 + 20) % 64
    pattern = ((levels + 0.5) / 64).reshape(like.shape)
    return pattern.to(like.dtype) if like.is_floating_point() else pattern


def _standardize_uniform(uniform: Tensor) -> Tensor:
    return (uniform - 0.5) * math.sqrt(12)
