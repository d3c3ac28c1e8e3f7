"""A second state for inference, in which no weight or statistic is at a value that would hide an error."""

import contextlib
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ..workload.batches import Batch, clone_batch
from ..workload.objective import Predictor

NOISE_SCALE = 0.1  # of a constant parameter's value, and at least this in absolute terms


def perturb_state(predictor: Predictor, batches: Sequence[Batch]) -> bool:
    """Change the constant parameters and initial running statistics in place. Return whether any exist.

    A scale of 1, a bias of 0 or a residual branch that starts at 0 gives the same output whether a
    backend applies it or not.
    """
    constant_parameters = [tensor for tensor in predictor.model.parameters() if _is_constant(tensor)]
    generator = torch.Generator().manual_seed(predictor.job.config.seed)
    for tensor in constant_parameters:
        noise = torch.empty_like(tensor).uniform_(-NOISE_SCALE, NOISE_SCALE, generator=generator)
        tensor += noise * tensor.abs().clamp(min=1)
    norm_layers = [
        layer
        for layer in predictor.model.modules()
        if isinstance(layer, nn.modules.batchnorm._NormBase)
        and layer.track_running_stats
        and _is_constant(layer.running_var)
    ]
    for layer in norm_layers:
        layer.running_mean.uniform_(-NOISE_SCALE, NOISE_SCALE, generator=generator)
        layer.running_var.uniform_(1 - NOISE_SCALE, 1 + NOISE_SCALE, generator=generator)
        layer.train()
    # With the data's statistics, the signal does not vanish in a deep network. One example has none.
    if norm_layers:
        with contextlib.suppress(ValueError):
            for batch in batches:
                predictor(*clone_batch(batch))
    predictor.eval()
    return bool(constant_parameters or norm_layers)


def _is_constant(tensor: Tensor) -> bool:
    if not (tensor.is_floating_point() and tensor.numel()):
        return False
    first = tensor.flatten()[0]
    return bool((tensor == first).all() and (tensor.numel() > 1 or first in (0, 1)))
