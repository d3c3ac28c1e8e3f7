"""Observes one eager call for the properties of the workload that a backend depends on."""

import contextlib
import inspect
import random
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from ...errors import BadWorkload
from ...job_config import JobConfig
from ...spec import ModelProperties
from ...user_code import format_location, is_user_file
from ..workload.batches import clone_batch
from ..workload.device_placement import TENSOR_FACTORIES, list_tensor_containers
from ..workload.objective import Objective

TRANSFER_METHODS = (Tensor.to, Tensor.type_as)


class _CpuTensorTracker(TorchFunctionMode):
    """Tracks the tensors that would stay on the CPU if the model and the batch were on another device."""

    def __init__(self) -> None:
        super().__init__()
        self.has_mixed_devices = False  # one call read both such a tensor and one on the model's device
        self.cpu_tensors: set[Tensor] = set()
        self.read_tensor_ids: set[int] = set()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        leaves = tree_leaves((args, kwargs))
        operands = [leaf for leaf in leaves if torch.is_tensor(leaf)]
        self.read_tensor_ids.update(map(id, operands))
        cpu_operands = [tensor for tensor in operands if tensor in self.cpu_tensors]
        has_device_operand = len(cpu_operands) < len(operands)
        has_device_argument = any(isinstance(leaf, torch.device) for leaf in leaves)
        if func in TRANSFER_METHODS and (has_device_argument or has_device_operand):
            # On the CPU, a transfer returns its operand, which is tracked.
            return result.clone() if result in self.cpu_tensors else result
        if has_device_argument:
            return result
        if has_device_operand:
            self.has_mixed_devices |= any(tensor.ndim for tensor in cpu_operands)
        elif cpu_operands or func in TENSOR_FACTORIES:
            self.cpu_tensors.update(leaf for leaf in tree_leaves(result) if torch.is_tensor(leaf))
        return result


def observe_model_properties(objective: Objective, example: Sequence[Tensor]) -> ModelProperties:
    """Call `objective` on `example`. The caller sets `has_recomputation`, from the step's side effects."""
    containers = list_tensor_containers(objective.model)
    attributes = [attribute for container in containers for attribute in vars(container).items()]
    parameters = set(objective.model.parameters())  # a trained global is an attribute of the file too
    batch = clone_batch(example)
    generator_state = torch.get_rng_state()
    with _CpuTensorTracker() as tracker:
        objective(*batch)
    return ModelProperties(
        overwrites_batch=any(tensor._version for tensor in batch),
        is_random=not torch.equal(generator_state, torch.get_rng_state()),
        uses_default_device=tracker.has_mixed_devices,
        unregistered_tensors=[
            name
            for name, value in attributes
            if torch.is_tensor(value) and id(value) in tracker.read_tensor_ids and value not in parameters
        ],
    )


class _RandomOperatorGuard(TorchDispatchMode):
    def __init__(self, message: str) -> None:
        super().__init__()
        self.message = message

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if torch.Tag.nondeterministic_seeded not in func.tags:
            return func(*args, **kwargs)
        generator_state = torch.get_rng_state()
        result = func(*args, **kwargs)
        if not torch.equal(generator_state, torch.get_rng_state()) or kwargs.get("generator"):
            raise BadWorkload(f"{func.overloadpacket} {self.message}")
        return result


@contextlib.contextmanager
def forbid_random_sampling(config: JobConfig) -> Iterator[None]:
    """Raise `BadWorkload` if the block advances a random generator of torch, NumPy or `random`."""
    condition = "that cannot be made deterministic" if config.is_training else "in eval mode"
    message = f"generates random numbers {condition}, so no step can be verified"
    generator_states = _format_python_generator_states()
    with _RandomOperatorGuard(message):
        yield
    if generator_states != _format_python_generator_states():
        raise BadWorkload(f"through `random` or NumPy, the model {message}")


def _format_python_generator_states() -> str:
    return repr((random.getstate(), np.random.get_state()))


def find_custom_gradients(objective: Objective) -> list[str]:
    """Describe each `autograd.Function` that the loss depends on. An exported graph has only its forward."""
    workspace = objective.job.workspace
    (loss,) = objective(*map(torch.tensor, objective.job.load_batch(0)))
    descriptions = set()
    visited = set()
    pending = [loss.grad_fn]
    while pending:
        node = pending.pop()
        if not node or node in visited:
            continue
        visited.add(node)
        pending += [input_node for input_node, _ in node.next_functions]
        if function := getattr(node, "_forward_cls", None):
            code = inspect.unwrap(function.backward).__code__
            location = function.__module__
            if is_user_file(workspace, code.co_filename):
                location = format_location(workspace, code.co_filename, code.co_firstlineno)
            descriptions.add(f"{function.__name__} ({location})")
    return sorted(descriptions)
