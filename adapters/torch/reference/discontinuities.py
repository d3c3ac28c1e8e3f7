"""Measures how much an update changes when rounding flips a branch, as in a ReLU or a max-pool."""

import numpy as np
import torch
from torch import Tensor

from ...arrays import State
from ...worker.trainer import Step
from ..eager import Eager
from .eager_variants import replay_step

FLOAT32_PERTURBATION = 4e-6  # relative; a few times the error of float32 arithmetic in one layer
# At a lower precision it is about one rounding, which changes the direction of all later ones.
LOW_PRECISION_PERTURBATIONS = {"tf32": 2**-11, "bf16": 2**-8}
LOW_PRECISION_TRIAL_COUNT = 4


def measure_second_differences(
    float64_eager: Eager, start: State, step: Step, before_key: str, end: dict[str, Tensor]
) -> dict[str, float]:
    """Return, by tensor, how far the branches that float32 rounding can flip move the reference update.

    The step is repeated with the weights perturbed in opposite directions. A ReLU or max-pool at its
    threshold flips in one of the two, and the smooth part cancels in the second difference.

    `end` is the state after the unperturbed step, or empty if that is unknown. It is emptied.
    """
    differences: dict[str, Tensor] = {}
    for sign, coefficient in ((0, -2.0), (1, 1.0), (-1, 1.0)):
        perturbed = _perturb_weights(float64_eager, start, sign * FLOAT32_PERTURBATION) if sign else start
        end = end or replay_step(float64_eager, perturbed, step, before_key).state
        while end:  # the next step would otherwise allocate its state beside this one
            name, value = end.popitem()
            # The perturbations cancel. Float32 can hold an update, and not the difference of two states.
            update = (
                value.double() - torch.as_tensor(perturbed.get(name, 0), device=value.device).double()
            ).float()
            differences[name] = differences.get(name, 0) + coefficient * update
        del perturbed
    return {name: _compute_norm(value) for name, value in differences.items()}


def measure_rounding_spread(
    float64_eager: Eager, eager: Eager, start: State, step: Step, before_key: str
) -> dict[str, float]:
    """Return, by tensor, the largest error of `eager` when its roundings go in other directions."""
    generator = np.random.default_rng(eager.job.config.seed)
    perturbation = LOW_PRECISION_PERTURBATIONS[eager.job.config.precision]
    reference = replay_step(float64_eager, start, step, before_key).state
    reference = {name: value.to(torch.float64, copy=True) for name, value in reference.items()}
    max_errors = dict.fromkeys(reference, 0.0)
    for _ in range(LOW_PRECISION_TRIAL_COUNT):
        weights = {}
        for name, _ in eager.model.named_parameters():
            factors = generator.uniform(1 - perturbation, 1 + perturbation, start[name].shape)
            weights[name] = np.asarray(start[name] * factors, np.float32)
        end = replay_step(eager, start | weights, step, before_key).state
        for name, value in end.items():
            offset = torch.as_tensor(weights[name] - start[name] if name in weights else 0).to(value.device)
            max_errors[name] = max(max_errors[name], _compute_norm(value.double() - reference[name] - offset))
    return max_errors


def _perturb_weights(eager: Eager, state: State, scale: float) -> State:
    """Every call samples the same direction."""
    generator = np.random.default_rng(eager.job.config.seed)
    return state | {
        name: np.asarray(state[name] * (1 + scale * generator.standard_normal(state[name].shape)), np.float64)
        for name, _ in eager.model.named_parameters()
    }


def _compute_norm(tensor: Tensor) -> float:
    return float(torch.linalg.vector_norm(tensor, dtype=torch.float64))
