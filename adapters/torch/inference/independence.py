"""Finds the batch dimension of each tensor, and whether a row's outputs depend on the other rows."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from ...arrays import Array
from ...errors import summarize_error
from ...inference.rows import Axes, RowLayout
from ...shapes.mix import get_shape

Forward = Callable[[Sequence[Array]], list[Array]]
MAX_CANDIDATE_COUNT = 32
TOLERANCE = 1e-9  # in float64; relative to each value, and absolute


class DependentRows(Exception):
    """Splitting or padding a batch would change its outputs. The message is the cause."""


def find_row_layout(forward: Forward, batches: list[list[Array]], candidates: Iterable[Axes]) -> RowLayout:
    """Try each of `candidates` as the inputs' axes. `batches` have one shape, and `forward` is float64."""
    causes = []
    for input_axes in candidates:
        layout = RowLayout(input_axes, [])
        chunk_size = layout.count_rows(get_shape(batches[0]))
        inputs = sample_rows(layout, batches, chunk_size + 2)
        try:
            outputs = forward(inputs)
        except Exception as error:
            causes.append(f"the model raises for {chunk_size + 2} rows ({summarize_error(error)})")
            continue
        try:
            layout = RowLayout(input_axes, _find_output_axes(forward(batches[0]), outputs, chunk_size))
            for probe in _iterate_probes(layout, inputs):
                _compare_with_chunks(forward, layout, probe, chunk_size)
            return layout
        except DependentRows as error:
            causes.insert(0, str(error))  # the model accepts these axes, so this is the likelier cause
    raise DependentRows(causes[0] if causes else "no input has a batch dimension")


def sample_rows(layout: RowLayout, batches: list[list[Array]], row_count: int) -> list[Array]:
    """Return `row_count` rows of `batches` in a random order, which are distinct if there are enough."""
    columns = zip(zip(*batches, strict=True), layout.input_axes, strict=True)
    pool = [parts[0] if axis is None else np.concatenate(parts, axis) for parts, axis in columns]
    order = np.random.default_rng(0).permutation(layout.count_rows(get_shape(pool)))
    return layout.take_rows(pool, np.resize(order, row_count))


def iterate_input_axes(batch: list[Array], batch_sizes: Sequence[int]) -> Iterator[Axes]:
    """Another dimension may have the batch's size by chance, as that of a square attention mask."""
    for batch_size in dict.fromkeys(batch_sizes):
        options = [
            [*(axis for axis, size in enumerate(array.shape) if size == batch_size), None] for array in batch
        ]
        for axes in itertools.islice(itertools.product(*options), MAX_CANDIDATE_COUNT):
            if any(axis is not None for axis in axes):
                yield list(axes)


def _find_output_axes(outputs: list[Array], larger_outputs: list[Array], row_count: int) -> Axes:
    """`outputs` are for `row_count` rows, and `larger_outputs` for two more."""
    if len(outputs) != len(larger_outputs):
        raise DependentRows("the number of outputs depends on the batch size")
    output_axes: Axes = []
    for index, (shape, larger) in enumerate(zip(get_shape(outputs), get_shape(larger_outputs), strict=True)):
        axes = [axis for axis, sizes in enumerate(zip(shape, larger, strict=False)) if sizes[0] != sizes[1]]
        is_proportional = all(
            divmod(larger[axis], row_count + 2) == divmod(shape[axis], row_count) for axis in axes
        )
        if len(shape) != len(larger) or len(axes) > 1 or not is_proportional:
            raise DependentRows(
                f"output {index} has no single batch dimension: its shape is {shape} for a batch size of "
                f"{row_count}, and {larger} for {row_count + 2}"
            )
        output_axes.append(axes[0] if axes else None)
    return output_axes


def _iterate_probes(layout: RowLayout, inputs: list[Array]) -> Iterator[list[Array]]:
    """Every batch of the data may have the same maximum, as images do, which would hide its use."""
    yield inputs
    yield layout.take_rows(inputs, [1, 0])
    for column, axis in enumerate(layout.input_axes):
        array = inputs[column]
        if axis is None or not array.size:
            continue
        first_rows, last_row = slice(-1), slice(-1, None)
        fills = [(first_rows, array.min()), (first_rows, array.max())]
        for rows, value in [*fills, (last_row, np.nan)] if array.dtype.kind == "f" else fills:
            filled = array.copy()
            filled.swapaxes(0, axis)[rows] = value
            yield [*inputs[:column], filled, *inputs[column + 1 :]]


def _compare_with_chunks(forward: Forward, layout: RowLayout, inputs: list[Array], chunk_size: int) -> None:
    try:
        expected = forward(inputs)
    except Exception:  # the model rejects the filled values
        return
    row_count = layout.count_rows(get_shape(inputs))
    try:
        chunks = list(map(forward, layout.split_inputs(inputs, chunk_size)))
        actual = layout.merge_outputs(chunks, chunk_size, row_count)
    except Exception as error:
        raise DependentRows(
            f"the model fails on a part of a valid batch ({summarize_error(error)})"
        ) from error
    for index, (value, expected_value) in enumerate(zip(actual, expected, strict=True)):
        if not _is_close(value, expected_value):
            is_shared = layout.output_axes[index] is None
            subject = f"output {index}" if is_shared else f"a row of output {index}"
            raise DependentRows(f"{subject} depends on the {'whole' if is_shared else 'rest of the'} batch")


def _is_close(actual: Array, expected: Array) -> bool:
    if actual.shape != expected.shape or expected.dtype.kind != "f":
        return np.array_equal(actual, expected)
    return np.allclose(actual, expected, TOLERANCE, TOLERANCE, equal_nan=True)
