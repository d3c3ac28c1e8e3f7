"""A model's parameters and buffers, under the names that they have in a state."""

import torch
from torch import Tensor, nn

from ...arrays import State


def get_model_tensors(model: nn.Module) -> dict[str, Tensor]:
    return dict([*model.named_parameters(), *model.named_buffers()])


@torch.no_grad()
def load_model_tensors(model: nn.Module, state: State, is_partial: bool = False) -> None:
    for name, tensor in get_model_tensors(model).items():
        if name in state or not is_partial:
            tensor.copy_(torch.as_tensor(state[name], device=tensor.device))


def get_canonical_names(model: nn.Module) -> dict[str, str]:
    """Map every name of a tensor to its first, which is the one in a state. Tied tensors have several."""
    first_names: dict[Tensor, str] = {}
    entries = [*model.named_parameters(remove_duplicate=False), *model.named_buffers(remove_duplicate=False)]
    return {name: first_names.setdefault(tensor, name) for name, tensor in entries}
