"""Moves a workload that was written for the CPU to another device."""

from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode
from torch.utils._device import _device_constructors

from ...job import BuildReport
from ...spec import ModelProperties
from .loader import get_workload_module
from .model_state import get_canonical_names, get_model_tensors

TENSOR_FACTORIES = frozenset(_device_constructors())
IN_PLACE_OPERATORS = ("__setitem__", "__iadd__", "__isub__", "__imul__", "__itruediv__")
DEFAULT_DEVICE_WORKAROUND = (
    "Devices: the workload makes tensors without naming a device, so each such call is given one"
)
UNREGISTERED_TENSORS_WORKAROUND = (
    "Devices: the workload holds tensors that are not parameters or buffers, so they are moved one by one"
)


class DefaultDeviceMode(TorchFunctionMode):
    """Acts as `with torch.device(...)`.

    `torch.compile` passes no factory call to a mode, so CPU tensors are also moved when they are read.
    """

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self.device = device

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in TENSOR_FACTORIES and kwargs.get("device") is None:
            kwargs = {**kwargs, "device": self.device}
        elif any(isinstance(arg, torch.Tensor) and arg.device.type != "cpu" for arg in args):
            # A write to a copy would be lost, so an in-place call on a CPU tensor runs on the CPU.
            if _is_nonscalar_cpu_tensor(args[0]) and _is_in_place(func):
                return func(*[arg.cpu() if isinstance(arg, torch.Tensor) else arg for arg in args], **kwargs)
            args = [self._move_tensor(arg) for arg in args]
            kwargs = {name: self._move_tensor(value) for name, value in kwargs.items()}
        return func(*args, **kwargs)

    def _move_tensor(self, value: Any) -> Any:
        return value.to(self.device) if _is_nonscalar_cpu_tensor(value) else value


def _is_in_place(func: Any) -> bool:
    name = func.__name__
    return name in IN_PLACE_OPERATORS or (name.endswith("_") and not name.endswith("__"))


def _is_nonscalar_cpu_tensor(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.device.type == "cpu" and value.ndim > 0


def list_tensor_containers(model: nn.Module) -> list[Any]:
    """Return the objects whose plain attributes may be tensors that `Module.to` does not move."""
    return [*model.modules(), get_workload_module()]


def move_model(
    model: nn.Module, device: torch.device, properties: ModelProperties, report: BuildReport
) -> DefaultDeviceMode | None:
    """Move `model` and the tensors that it reads. Return the mode that it must run under, if any."""
    canonical_names = get_canonical_names(model)
    model.to(device)
    moved_tensors = get_model_tensors(model)
    for name, canonical_name in canonical_names.items():
        if name != canonical_name:  # `to` unties shared parameters on an XLA device
            layer_name, _, attribute = name.rpartition(".")
            setattr(model.get_submodule(layer_name), attribute, moved_tensors[canonical_name])
    layers = set(model.modules())
    for container in list_tensor_containers(model):
        for name, value in list(vars(container).items()):
            if isinstance(value, nn.Module) and value not in layers:  # such as a loss with class weights
                value.to(device)
            elif torch.is_tensor(value) and name in properties.unregistered_tensors:
                report.workarounds.add(UNREGISTERED_TENSORS_WORKAROUND)
                setattr(container, name, value.to(device))
    if not properties.uses_default_device:
        return None
    report.workarounds.add(DEFAULT_DEVICE_WORKAROUND)
    return DefaultDeviceMode(device)
