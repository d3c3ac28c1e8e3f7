"""A step's inputs are the tensors of each micro-batch in turn, followed by any vector of hyperparameters."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from .options import StepOptions

Item = TypeVar("Item")
ScaleLoss = Callable[[Any], Any]


def split_inputs(options: StepOptions, inputs: Sequence[Item]) -> tuple[list[Sequence[Item]], Item | None]:
    """Return the micro-batches, and the hyperparameters if the step has any."""
    hyperparameters = None
    if options.has_hyperparameters:
        *inputs, hyperparameters = inputs
    size = len(inputs) // options.accumulation_steps
    return [inputs[start : start + size] for start in range(0, len(inputs), size)], hyperparameters


def accumulate_gradients(micro_batches: Sequence[Item], run_passes: Callable[[Item, ScaleLoss], Any]) -> Any:
    """Return the mean loss of `micro_batches`.

    `run_passes(batch, scale_loss)` adds the gradient of `scale_loss(loss)` to those that it has accumulated,
    and returns that scaled loss.
    """
    count = len(micro_batches)
    if count == 1:
        return run_passes(micro_batches[0], lambda loss: loss)
    first_loss, *losses = (run_passes(batch, lambda loss: loss / count) for batch in micro_batches)
    return sum(losses, first_loss)


def add_gradients(totals: dict[str, Any], gradients: dict[str, Any]) -> None:
    """Accumulate into `totals`, for a framework whose backward pass returns the gradients."""
    for name, gradient in gradients.items():
        totals[name] = totals[name] + gradient if name in totals else gradient
