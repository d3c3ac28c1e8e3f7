"""What `torch.nn` needs in order to be traced into one fixed graph."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules import transformer
from torch.overrides import TorchFunctionMode

from ..spec import Spec
from ..workspace import Workspace
from .passes.patching import patch_attribute
from .python_state.dataflow import Poison
from .python_state.scalar_reads import ScalarReadMode
from .python_state.snapshot import Snapshot
from .workload.objective import Objective

MODEL_PREFIX = "objective.model."  # of the model's tensors in a TraceableObjective
RECURRENT_FUNCTIONS = (torch.lstm, torch.gru, torch.rnn_tanh, torch.rnn_relu)


@contextlib.contextmanager
def make_traceable(workspace: Workspace, spec: Spec) -> Iterator[None]:
    with (
        # A transformer reads its mask to find whether it is causal. That only selects a kernel.
        patch_attribute(transformer, "_detect_is_causal_mask", _get_causal_hint),
        # On CUDA it reads the addresses of the weights, which a tracer's tensors do not have.
        patch_attribute(nn.RNNBase, "flatten_parameters", lambda _: None),
        _RecurrentLayersMode(),
        ScalarReadMode(workspace, spec.logging_reads),
    ):
        yield


def _get_causal_hint(mask: Tensor | None, is_causal: bool | None = None, size: int | None = None) -> bool:
    return bool(is_causal)


class TraceableObjective(nn.Module):
    """The objective as a tracer has to call it."""

    def __init__(self, objective: Objective) -> None:
        super().__init__()
        self.objective = objective

    def forward(self, *batch: Tensor) -> tuple[Tensor, ...]:
        with _discard_logging_state(self.objective), _copy_assigned_buffers(self.objective.model):
            return self.objective(*batch)


@contextlib.contextmanager
def _discard_logging_state(objective: Objective) -> Iterator[None]:
    """Leave no fake tensor in a Python object, where a second trace would find it, and change no real one."""
    job = objective.job
    if not job.spec.has_python_state:
        yield
        return
    snapshot = Snapshot(job.workspace, objective.get_roots(), copies_tensors=False)
    for tensor in snapshot.find_objects(job.spec.logging_tensors):
        for namespace, key in snapshot.describe_object(tensor).references:
            namespace.write(key, Poison(job.workspace))
    try:
        yield
    finally:
        snapshot.restore()


@contextlib.contextmanager
def _copy_assigned_buffers(model: nn.Module) -> Iterator[None]:
    """Turn `self.buffer = value` into an update in place: `torch.export` and AOTAutograd trace only those."""
    originals = [(layer, dict(layer._buffers)) for layer in model.modules()]
    yield
    # Clone all before any copy, since one buffer's new value may be another's original tensor.
    assignments = [
        (layer, name, original, layer._buffers[name].detach().clone())
        for layer, buffers in originals
        for name, original in buffers.items()
        if original is not None and layer._buffers[name] is not original
    ]
    for layer, name, original, value in assignments:
        layer._buffers[name] = original.copy_(value)


class _RecurrentLayersMode(TorchFunctionMode):
    """Traced as one call, a recurrent network silently omits the dropout between its layers."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func not in RECURRENT_FUNCTIONS:
            return func(*args, **kwargs)
        is_packed = not isinstance(args[3], bool)  # that overload has one more argument before `has_biases`
        # oneDNN's LSTM is traced as one operator, whose backward then lacks its workspace.
        with torch.backends.mkldnn.flags(enabled=False):
            return func(*args, **kwargs) if is_packed else _run_recurrent_layers(func, args, kwargs)


def _run_recurrent_layers(function: Any, args: Any, kwargs: Any) -> Any:
    x, hidden, weights, has_biases, layer_count, dropout_rate, is_training, *options = args
    if not (dropout_rate and is_training):
        x, *final_state = function(*args, **kwargs)
        # torch 2.9 traces an LSTM's final state with one more dimension.
        return x, *(part.flatten(0, -3) for part in final_state)
    weights_per_layer = len(weights) // layer_count
    final_states = []
    for index in range(layer_count):
        if isinstance(hidden, Tensor):
            layer_hidden = hidden.chunk(layer_count)[index]
        else:
            layer_hidden = [state.chunk(layer_count)[index] for state in hidden]
        if index > 0:
            x = torch.dropout(x, dropout_rate, True)
        layer_weights = weights[index * weights_per_layer : (index + 1) * weights_per_layer]
        layer_args = x, layer_hidden, layer_weights, has_biases, 1, 0.0, is_training, *options
        x, *final_state = _run_recurrent_layers(function, layer_args, {})
        final_states.append(final_state)
    return x, *map(torch.cat, zip(*final_states, strict=True))
