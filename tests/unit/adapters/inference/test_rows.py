"""A batch is split and padded only where that gives the outputs of the whole batch."""

import numpy as np
import pytest

from adapters.bounds import InvalidBatch
from adapters.inference.rows import RowLayout
from adapters.torch.inference.independence import DependentRows, find_row_layout, iterate_input_axes

BATCH_SIZE = 4


def create_rows(row_count, seed=0):
    """Every row has the same extremes, as an image does."""
    rows = np.random.default_rng(seed).uniform(size=(row_count, 4))
    rows[:, :2] = 0, 1
    return rows


def find_layout(model, create_inputs=lambda rows: [rows], batch_size=BATCH_SIZE):
    batches = [create_inputs(create_rows(batch_size, seed)) for seed in range(3)]
    with np.errstate(all="ignore"):
        candidates = iterate_input_axes(batches[0], [batch_size])
        return find_row_layout(lambda inputs: list(map(np.asarray, model(*inputs))), batches, candidates)


@pytest.mark.parametrize("batch_size", [1, 2, 4])
@pytest.mark.parametrize("row_count", [0, 1, 3, 4, 9])
def test_chunks_give_outputs_of_whole_batch(batch_size, row_count):
    def model(columns, mask):
        return [mask @ columns, columns.T.reshape(-1), mask.sum()]

    def create_inputs(rows):
        return [rows.T, np.tri(4)]

    layout = find_layout(model, create_inputs, batch_size)
    assert layout == RowLayout([1, None], [1, 0, None])
    inputs = create_inputs(create_rows(row_count))
    chunks = layout.split_inputs(inputs, batch_size)
    assert {chunk[0].shape for chunk in chunks} == {(4, batch_size)}
    outputs = layout.merge_outputs([model(*chunk) for chunk in chunks], batch_size, row_count)
    for actual, expected in zip(outputs, model(*inputs), strict=True):
        np.testing.assert_allclose(actual, expected, strict=True)


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (lambda x: [x - x.mean(0)], "a row of output 0 depends on the rest"),
        (lambda x: [x + 1e-6 * x.mean()], "a row of output 0"),
        (lambda x: [x / x.max()], "a row of output 0"),
        (lambda x: [x - x.min()], "a row of output 0"),
        (lambda x: [x / np.maximum(x.max(), 100)], "a row of output 0"),
        (lambda x: [x / len(x)], "a row of output 0"),
        (lambda x: [x.cumsum(0)], "a row of output 0"),
        (lambda x: [x + np.arange(len(x))[:, None]], "a row of output 0"),
        (lambda x: [x.T.reshape(-1)], "a row of output 0"),
        (lambda x: [x, x.mean()], "output 1 depends on the whole batch"),
        (lambda x: [x.max()], "output 0 depends on the whole batch"),
        (lambda x: [x @ x.T], "no single batch dimension"),
        (lambda x: [x[1:]], "no single batch dimension"),
        (list, "the number of outputs"),
        (lambda x: [x.reshape(BATCH_SIZE, 4)], "the model raises for 6 rows"),
    ],
)
def test_dependent_rows_are_refused_with_cause(model, cause):
    with pytest.raises(DependentRows, match=cause):
        find_layout(lambda x: model(x) if x.shape[1] == 4 else 1 / 0)


def test_maximum_of_integer_batch_is_found():
    with pytest.raises(DependentRows, match="a row of output 0"):
        find_layout(lambda ids: [ids - ids.max()], lambda rows: [rows.round().astype(int)])


def test_chunk_size_is_smallest_built_size_with_same_length():
    layout = RowLayout([0], [0])
    built_shapes = [((2, 5),), ((8, 5),), ((4, 3),)]
    shapes = [(1, 5), (3, 5), (20, 5), (1, 3), (3, 7)]
    assert [layout.choose_chunk_size((shape,), built_shapes) for shape in shapes] == [2, 8, 8, 4, 4]


def test_inputs_must_agree_in_batch_size():
    with pytest.raises(InvalidBatch, match=r"differ in batch size: \[2, 3\]"):
        RowLayout([0, 1], []).count_rows(((2, 5), (5, 3)))
