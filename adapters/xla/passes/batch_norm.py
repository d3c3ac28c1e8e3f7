"""PyTorch's BatchNorm on torch_xla. Both passes wrap the function that `composed_batch_norm` installs."""

from typing import Any

import torch.nn.functional as F
from torch import Tensor

from ...operators.batch_norm import count_channel_values, normalize_centered
from ...torch.passes.batch_norm import is_composed
from ...torch.passes.context import PassContext
from ...torch.passes.patching import get_patch_target


def correct_running_variance(context: PassContext) -> None:
    record_workaround = context.create_traceable_recorder()
    original = get_patch_target(F, "batch_norm")

    def unbiased_batch_norm(
        input: Tensor,
        running_mean: Tensor | None,
        running_var: Tensor | None,
        weight: Tensor | None = None,
        bias: Tensor | None = None,
        training: bool = False,
        momentum: float = 0.1,
        eps: float = 1e-5,
    ) -> Tensor:
        if not training or running_var is None or is_composed(input, training):
            return original(input, running_mean, running_var, weight, bias, training, momentum, eps)
        record_workaround()
        bias_factor = 1 - 1 / count_channel_values(input)
        biased_var = running_var * bias_factor
        output = original(input, running_mean, biased_var, weight, bias, training, momentum, eps)
        running_var.copy_(biased_var / bias_factor)
        return output

    context.patch(F, "batch_norm", unbiased_batch_norm)


def compose_frozen_batch_norm(context: PassContext) -> None:
    if not context.config.is_training:
        return
    record_workaround = context.create_traceable_recorder()
    original = get_patch_target(F, "batch_norm")

    def frozen_batch_norm(
        input: Tensor,
        running_mean: Any,
        running_var: Any,
        weight: Tensor | None = None,
        bias: Tensor | None = None,
        training: bool = False,
        momentum: float = 0.1,
        eps: float = 1e-5,
    ) -> Tensor:
        if training:
            return original(input, running_mean, running_var, weight, bias, training, momentum, eps)
        record_workaround()
        shape = [1, -1] + [1] * (input.ndim - 2)
        centered = input.float() - running_mean.reshape(shape)
        return normalize_centered(centered, running_var.reshape(shape), weight, bias, eps).to(input.dtype)

    context.patch(F, "batch_norm", frozen_batch_norm)
