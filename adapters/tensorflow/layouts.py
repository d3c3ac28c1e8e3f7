"""The arithmetic of axis orders. Axis `i` of the data in memory is axis `order[i]` of PyTorch's tensor."""

import functools
import itertools
import math
import operator

Order = tuple[int, ...]
Shape = tuple[int, ...]


@functools.cache
def get_plain_order(rank: int) -> Order:
    return tuple(range(rank))


def get_channels_last_order(rank: int) -> Order:
    return (0, *range(2, rank), 1)


def get_filter_order(rank: int) -> Order:
    """TensorFlow's filters have the spatial axes first, then the input and the output channels."""
    return (*range(2, rank), 1, 0)


@functools.cache
def restore_shape(sizes: Shape, order: Order) -> Shape:
    """Return PyTorch's shape of data that has `sizes`."""
    return tuple(sizes[order.index(axis)] for axis in range(len(order)))


@functools.cache
def is_same_layout(shape: Shape, order: Order, other_order: Order) -> bool:
    """Return whether the orders differ only in axes of size 1, so that a reshape converts between them."""
    return [axis for axis in order if shape[axis] != 1] == [axis for axis in other_order if shape[axis] != 1]


@functools.cache
def resolve_shape(shape: Shape, new_shape: Shape) -> Shape:
    """Replace any -1 in `new_shape`."""
    return tuple(math.prod(shape) // -math.prod(new_shape) if size == -1 else size for size in new_shape)


@functools.cache
def find_view_order(shape: Shape, order: Order, new_shape: Shape) -> Order | None:
    """Return the order of a reshape to `new_shape` that moves no element, or None if there is none."""
    if is_same_layout(shape, order, get_plain_order(len(shape))):
        return get_plain_order(len(new_shape))
    # An axis is identified by the number of elements that it spans in the plain order, with the later axes.
    spans, new_spans = _list_spans(shape), _list_spans(new_shape)
    runs: list[list[int]] = []  # of axes that are adjacent in both orders: the outer and the inner span
    for axis in order:
        if runs and runs[-1][1] == spans[axis]:
            runs[-1][1] = spans[axis + 1]
        elif shape[axis] != 1:
            runs.append([spans[axis], spans[axis + 1]])
    if not {span for run in runs for span in run} <= set(new_spans):
        return None
    run_indices = [
        next((index for index, (outer, inner) in enumerate(runs) if outer >= span > inner), len(runs))
        for span in new_spans[:-1]
    ]
    return tuple(sorted(range(len(new_shape)), key=run_indices.__getitem__))


def _list_spans(shape: Shape) -> list[int]:
    return list(itertools.accumulate(reversed(shape), operator.mul, initial=1))[::-1]
