"""Presents the user's live objects as a workload, so that the preparer and the backends run unchanged."""

import contextlib
import functools
import inspect
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import nn

from ..python_state.snapshot import is_framework_class
from ..update.optimizers import Optimizer, list_optimizers, list_parameters
from ..workload.entry_points import LiveWorkload
from ..workload.loader import WORKLOAD_MODULE_NAME, preserve_generators

LossFunction = Callable[[Any, Any], torch.Tensor]


@dataclass(frozen=True)
class LiveObjects:
    model: nn.Module
    optimizer: Optimizer
    compute_loss: LossFunction

    @property
    def source_file(self) -> Path:
        """The file of `compute_loss`, from whose directory the user's lines are recognized."""
        function: Any = inspect.unwrap(self.compute_loss)
        while isinstance(function, functools.partial):
            function = inspect.unwrap(function.func)
        if not (inspect.isroutine(function) or is_framework_class(type(function))):
            function = function.forward if isinstance(function, nn.Module) else type(function).__call__
        code = getattr(inspect.unwrap(function), "__code__", None)
        return Path(code.co_filename if code else sys.argv[0]).absolute()

    def has_lazy_parameters(self) -> bool:
        return any(map(nn.parameter.is_lazy, [*self.model.parameters(), *self.model.buffers()]))


def create_objects(model: nn.Module, optimizer: Optimizer, compute_loss: LossFunction) -> LiveObjects:
    """Wrap `model` if `optimizer` also trains other tensors, such as a loss's temperature."""
    parameters = set(model.parameters())
    others = [tensor for tensor in list_parameters(optimizer) if tensor not in parameters]
    if not others:
        return LiveObjects(model, optimizer, compute_loss)
    extended = nn.ModuleDict({"model": model})
    extended._parameters.update({f"other{index}": tensor for index, tensor in enumerate(others)})

    def compute_extended_loss(extended: Any, batch: Any) -> torch.Tensor:
        return compute_loss(extended["model"], batch)

    compute_extended_loss.__wrapped__ = compute_loss  # type: ignore[attr-defined]
    return LiveObjects(extended, optimizer, compute_extended_loss)


@contextlib.contextmanager
def install_workload(
    get_objects: Callable[[], LiveObjects], prepare_optimizer: Callable[[Any], Any] = lambda member: member
) -> Iterator[None]:
    """Make `model()` and the optimizer's factory return the objects of one call to `get_objects`."""
    workload: Any = LiveWorkload(WORKLOAD_MODULE_NAME)
    optimizers: dict[int, Optimizer] = {}

    def create_model() -> nn.Module:
        objects = get_objects()
        optimizers[id(objects.model)] = objects.optimizer
        workload.compute_loss = objects.compute_loss
        return objects.model

    def configure_optimizer(model: nn.Module) -> list[Any]:
        return list(map(prepare_optimizer, list_optimizers(optimizers.pop(id(model)))))

    workload.model = create_model
    workload.configure_optimizer = configure_optimizer
    previous = sys.modules.get(WORKLOAD_MODULE_NAME)
    sys.modules[WORKLOAD_MODULE_NAME] = workload
    try:
        with preserve_generators():
            yield
    finally:
        del sys.modules[WORKLOAD_MODULE_NAME]
        if previous:
            sys.modules[WORKLOAD_MODULE_NAME] = previous
