"""Calls `compute_loss` in eager mode, to find the non-tensor leaves that it reads and the model's inputs."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, nn

from ...errors import BadWorkload
from ...job import Job
from ...spec import ModelProperties
from ...step.batch_signature import BatchSignature
from ...step.batch_tree import describe_varying_value, flatten_tree
from ..python_state.snapshot import Snapshot
from .batches import (
    TRAINING_SOURCE,
    Batch,
    SignedBatch,
    clone_batch,
    convert_columns,
    find_varying_values,
    get_tensor_kind,
    validate_types,
)
from .loader import seed_generators
from .objective import Objective
from .outputs import list_output_tensors

ModelCall = tuple[tuple[Any, ...], dict[str, Any]]  # `(args, kwargs)`

EMPTY_LITERALS = ("None", "()", "{}")


class _StopAtModel(BaseException):
    """Ends `compute_loss` once the model's inputs are known."""


def resolve_values(job: Job, batches: list[SignedBatch]) -> BatchSignature:
    """Return the signature in which each non-tensor leaf is a constant if it is read, and else omitted."""
    signature = batches[0][1]
    assert signature.tree
    varying_paths = find_varying_values(batches)
    paths = [
        node.path
        for node in signature.tree.list_values()
        if node.path in varying_paths or node.literal not in EMPTY_LITERALS
    ]
    read_paths = _find_read_values(job, batches, paths, varying_paths) if paths else []
    for path in read_paths:
        if path in varying_paths:
            raise BadWorkload(describe_varying_value(path))
    tree = signature.tree.omit_values([path for path in paths if path not in read_paths])
    return replace(signature, tree=tree.map_values(lambda node: replace(node, value=None)))


def _find_read_values(
    job: Job, batches: list[SignedBatch], paths: list[str], varying_paths: list[str]
) -> list[str]:
    """A leaf is read if its omission raises, or changes the result, as `is None` or `isinstance` would."""
    # Those tests cannot be intercepted, so each outcome that they may have needs a batch.
    samples = {_classify_values(signature): (batch, signature) for batch, signature in reversed(batches)}
    try:
        expected = [_compute_outputs(job, *sample, []) for sample in samples.values()]
    except Exception:  # a list beside tensors that were cut is too long, and this names it
        _compute_outputs(job, *batches[0], varying_paths)
        raise

    def is_any_read(omitted_paths: list[str]) -> bool:
        try:
            actual = [_compute_outputs(job, *sample, omitted_paths) for sample in samples.values()]
            torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)
        except Exception:
            return True
        return False

    return [path for path in paths if is_any_read([path])] if is_any_read(paths) else []


def _classify_values(signature: BatchSignature) -> tuple[Any, ...]:
    assert signature.tree
    return tuple((type(node.value), node.value is True) for node in signature.tree.list_values())


def _compute_outputs(
    job: Job, batch: Batch, signature: BatchSignature, omitted_paths: list[str]
) -> list[Tensor]:
    assert signature.tree
    signature = replace(signature, tree=signature.tree.omit_values(omitted_paths))
    with _open_objective(job, batch, signature) as objective:
        return [tensor.detach() for tensor in list_output_tensors(objective.call_model(clone_batch(batch)))]


@contextlib.contextmanager
def _open_objective(job: Job, batch: Batch, signature: BatchSignature) -> Iterator[Objective]:
    """A call may change the model and the globals, so a probe has a new model and restores the globals."""
    snapshot = Snapshot(job.workspace, {})
    try:
        objective = Objective(job, signature, ModelProperties(), batch)
        yield objective if job.config.is_training else objective.eval()
    finally:
        snapshot.restore()


def record_model_inputs(job: Job, batches: list[Batch], signature: BatchSignature) -> list[SignedBatch]:
    """Return, for each of `batches`, the arguments with which `compute_loss` calls the model."""
    with _open_objective(job, batches[0], signature) as objective, torch.no_grad():
        model = objective.functions.model

        def record_calls(batch: Batch, stops: bool) -> list[ModelCall]:
            return _record_calls(model, lambda: objective.call_model(clone_batch(batch)), stops)

        calls = record_calls(batches[0], stops=False)
        if len(calls) != 1:
            raise BadWorkload(
                f"compute_loss() calls the model's forward {len(calls)} times, and inference needs one "
                "call to derive its inputs. For inference, use a file whose data() returns (inputs, targets)"
            )
        target_key = _find_target_argument(model, calls[0])
        seed_generators(job.config.seed)
        calls = [call for batch in batches for call in record_calls(batch, stops=True)]
    inputs = [_flatten_call(_omit_argument(call, target_key)) for call in calls]
    for signed_batch in inputs:
        validate_types(inputs[0], signed_batch, TRAINING_SOURCE)
    return inputs


def _record_calls(model: nn.Module, compute_loss: Callable[[], Any], stops: bool) -> list[ModelCall]:
    calls: list[ModelCall] = []
    hook_calls: list[ModelCall] = []  # before the model's pre-hooks, which inference runs again
    forward = model.forward

    def record_forward(*args: Any, **kwargs: Any) -> Any:
        calls.append(hook_calls.pop() if hook_calls else (args, kwargs))
        if stops:
            raise _StopAtModel
        return forward(*args, **kwargs)

    with (
        model.register_forward_pre_hook(
            lambda _, *call: hook_calls.append(call), prepend=True, with_kwargs=True
        ),
        patch.object(model, "forward", record_forward),
    ):
        try:
            compute_loss()
        except (_StopAtModel, Exception):  # in eval mode, the model may return what the loss cannot use
            if not calls:
                raise
    return calls


def _find_target_argument(model: nn.Module, call: ModelCall) -> str | int | None:
    """Return the optional argument, such as `labels`, without which the model returns no loss."""

    def list_output_ranks(args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[int]:
        return [tensor.ndim for tensor in list_output_tensors(model(*args, **kwargs))]

    args, kwargs = call
    if 0 in list_output_ranks(args, kwargs):
        keys: list[str | int] = [*reversed(kwargs), len(args) - 1]
        for key in keys:
            with contextlib.suppress(Exception):  # the argument is required
                ranks = list_output_ranks(*_omit_argument(call, key))
                if ranks and 0 not in ranks:
                    return key
    return None


def _omit_argument(call: ModelCall, key: str | int | None) -> ModelCall:
    args, kwargs = call
    return (
        tuple(value for index, value in enumerate(args) if index != key),
        {name: value for name, value in kwargs.items() if name != key},
    )


def _flatten_call(call: ModelCall) -> SignedBatch:
    columns, tree = flatten_tree(dict(zip(("args", "kwargs"), call, strict=True)), get_tensor_kind, "inputs")
    if not columns:
        raise BadWorkload("compute_loss() passes no tensor to the model, so inference has no inputs")
    signature = BatchSignature(len(columns), [], None, tree, is_model_call=True)
    return convert_columns(columns, signature, TRAINING_SOURCE), signature
