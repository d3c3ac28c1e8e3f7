"""The distances of a backend's tensors, and of eager's, from the float64 reference."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...arrays import Array
from ...errors import Mismatch
from ...worker.replies import TensorDistance

# Storing a float32 result rounds it. For a weight that barely changes, this is much of the update.
RELATIVE_ROUNDING = 2 * float(np.finfo(np.float32).eps)
# Chunks that stay in the CPU cache take a fraction of the time. torch gives each thread this many or more.
THREAD_CHUNK_ELEMENTS = 2**15
GPU_CHUNK_ELEMENTS = 2**24


class _DotProducts(NamedTuple):
    """The first four are squared norms. A bias is the product of an error and the reference update."""

    update: float
    rounding: float
    error: float
    eager_error: float
    bias: float
    eager_bias: float


def measure_results(
    kind: str, *, actual: list[Array], eager: list[Array], reference: list[Array]
) -> list[TensorDistance]:
    """Measure a step's loss or outputs. Raise `Mismatch` if `actual` and `reference` differ in shape."""
    actual_shapes = _format_shapes(actual)
    reference_shapes = _format_shapes(reference)
    if actual_shapes != reference_shapes:
        raise Mismatch(f"the {kind} has the shape {actual_shapes}, and not {reference_shapes}")
    distances = []
    for index, (value, eager_value, expected) in enumerate(zip(actual, eager, reference, strict=True)):
        name = f"{kind} {index}" if len(actual) > 1 else kind
        # Measured from zero, except for infinities such as masked scores, which would hide any error.
        origin = np.where(np.isinf(expected), expected, 0)
        eager_tensor, tensor = torch.from_numpy(eager_value), torch.from_numpy(expected)
        distances.append(
            measure_tensor(name, kind, start=origin, actual=value, eager=eager_tensor, reference=tensor)
        )
    return distances


def measure_tensor(
    name: str, kind: str, *, start: Array, actual: Array, eager: Tensor, reference: Tensor
) -> TensorDistance:
    """Measure one tensor, on the device of `reference`. Only `start` is its value before the step."""
    relative_rounding = RELATIVE_ROUNDING if reference.is_floating_point() else 0.0
    device = reference.device
    chunk_size = THREAD_CHUNK_ELEMENTS * torch.get_num_threads() if reference.is_cpu else GPU_CHUNK_ELEMENTS
    tensors = (torch.as_tensor(each, device=device) for each in (start, actual, eager, reference))
    chunks = zip(*(each.reshape(-1).split(chunk_size) for each in tensors), strict=True)
    chunk_products = [_compute_dot_products(chunk, relative_rounding) for chunk in chunks]
    totals = _DotProducts(*np.sum(chunk_products, axis=0).tolist())
    update = math.sqrt(totals.update)
    return TensorDistance(
        tensor=name,
        kind=kind,
        element_count=reference.numel(),
        has_changed=not np.array_equal(start.ravel(), actual.ravel()),
        update=update,
        rounding=math.sqrt(totals.rounding),
        error=math.sqrt(totals.error),
        eager_error=math.sqrt(totals.eager_error),
        bias=totals.bias / (update or 1),
        eager_bias=totals.eager_bias / (update or 1),
    )


def _format_shapes(results: list[Array]) -> str:
    return ", ".join(str(np.atleast_1d(array).shape) for array in results)  # MegEngine's scalars are 1-D


def _compute_dot_products(chunks: tuple[Tensor, ...], relative_rounding: float) -> _DotProducts:
    start, actual, eager, reference = chunks
    reference = reference.double()
    magnitude = reference.abs()
    squared_norm = magnitude.dot(magnitude).item()
    has_infinities = not math.isfinite(squared_norm)
    if has_infinities:
        magnitude.nan_to_num_(nan=0.0, posinf=0.0)
        squared_norm = magnitude.dot(magnitude).item()

    def subtract_reference(values: Tensor) -> Tensor:
        difference = values.to(torch.float64, copy=True).sub_(reference)
        # Equal infinities, as in an attention mask, have a distance of 0.
        return difference.masked_fill_(values == reference, 0) if has_infinities else difference

    def measure_error(values: Tensor) -> tuple[float, float]:
        difference = subtract_reference(values)
        bias = -difference.dot(negated_update).item()
        difference.abs_().sub_(magnitude, alpha=relative_rounding).clamp_(min=0)
        return difference.dot(difference).item(), bias

    negated_update = subtract_reference(start)
    error, bias = measure_error(actual)
    is_same = actual.dtype == eager.dtype and actual.equal(eager)
    eager_error, eager_bias = (error, bias) if is_same else measure_error(eager)
    return _DotProducts(
        update=negated_update.dot(negated_update).item(),
        rounding=relative_rounding**2 * squared_norm,
        error=error,
        eager_error=eager_error,
        bias=bias,
        eager_bias=eager_bias,
    )
