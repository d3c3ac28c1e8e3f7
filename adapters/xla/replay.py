"""Traces a function on lazy tensors once, and then runs its XLA program without tracing again."""

from collections.abc import Sequence

import torch_xla
from torch import Tensor
from torch_xla import _XLAC

from ..backend import Program


def find_constants(outputs: Sequence[Tensor], inputs: Sequence[Tensor]) -> list[Tensor]:
    """Return the device data that a trace reads besides `inputs`, which includes Python's numbers."""
    input_ids = set(map(_XLAC._xla_get_tensor_id, inputs))
    data_ids, data = _XLAC._get_tensors_xla_device_data_node(outputs)
    return [tensor for tensor_id, tensor in zip(data_ids, data, strict=True) if tensor_id not in input_ids]


def compile_trace(outputs: Sequence[Tensor], inputs: Sequence[Tensor]) -> Program:
    """Return the function from `inputs` to `outputs`, which have been traced and not yet run."""
    input_indices = {_XLAC._xla_get_tensor_id(tensor): index for index, tensor in enumerate(inputs)}
    data_ids, data = _XLAC._get_tensors_xla_device_data_node(outputs)
    # For each parameter of the program, its index in `[*inputs, *data]`.
    indices = [input_indices.get(tensor_id, len(inputs) + index) for index, tensor_id in enumerate(data_ids)]
    graph_hash = _XLAC._get_graph_hash(outputs)
    _XLAC._xla_warm_up_cache(outputs, [])
    _XLAC._clear_pending_irs(str(torch_xla.device()))

    def run_program(*tensors: Tensor) -> Sequence[Tensor]:
        operands = [*tensors, *data]
        return _XLAC._run_cached_graph(graph_hash, [operands[index] for index in indices])

    return run_program
