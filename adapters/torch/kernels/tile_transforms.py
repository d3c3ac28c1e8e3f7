"""The image transforms of Winograd's F(4×4, 3×3), as lowerings for Inductor.

Each is one loop over tiles and channels, which loads a tile once and stores all of its results. Written with
tensor operators, every result would be a separate loop. Channels are two dimensions, vectors × lanes, which
spares the compiler a loop for the remainder.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import sympy
import torch
from torch import Tensor
from torch._inductor import ir, lowering
from torch._inductor.virtualized import V, ops

from .operators import define_operator

TILE_SIZE = 4
WINDOW_SIZE = 6  # a tile with its margin
POSITION_COUNT = WINDOW_SIZE**2
# The polynomials are evaluated at 0, ±NEAR, ±FAR and infinity. The usual ±1 and ±2 have more rounding error.
NEAR, FAR = 5 / 8, 3 / 2
SPARE_TILE_COUNT = 1  # never written; with a power of two, all 36 matrices would map to one set of the cache

Values = Sequence[Any]  # of Inductor's `ops`
Stores = list[tuple[list[Any], Any]]  # each has an index and a value


@define_operator
def transform_tiles(pixels: Tensor, margin: int) -> Tensor:
    """From batch × rows × 4 × columns × 4 × channels to positions × tiles × channels. `margin` is 0 or 1."""
    raise NotImplementedError("only Inductor's lowering computes transform_tiles")


@define_operator
def assemble_tiles(products: Tensor, grid: Tensor) -> Tensor:
    """The reverse layout. `grid` has no elements: its sizes are the counts of images, rows and columns."""
    raise NotImplementedError("only Inductor's lowering computes assemble_tiles")


@transform_tiles.register_fake
def _create_transformed(pixels: Tensor, margin: int) -> Tensor:
    batch_size, row_count, _, column_count, _, *channel_shape = pixels.shape
    tile_count = batch_size * row_count * column_count
    return pixels.new_empty(POSITION_COUNT, tile_count + SPARE_TILE_COUNT, *channel_shape)


@assemble_tiles.register_fake
def _create_assembled(products: Tensor, grid: Tensor) -> Tensor:
    batch_size, row_count, column_count, _ = grid.shape
    return products.new_empty(
        batch_size, TILE_SIZE * row_count, TILE_SIZE * column_count, *products.shape[2:]
    )


@lowering.register_lowering(transform_tiles._opoverload, type_promotion_kind=None)
def _lower_transform_tiles(pixels: Any, margin: int) -> Any:
    batch_size, row_count, _, column_count, _, *channel_shape = pixels.get_size()
    transform_lines = _transform_window if margin else _transform_tile
    load = pixels.make_loader()

    def compute_stores(image: Any, row: Any, column: Any, *channel: Any) -> Stores:
        def transform_row(*y: Any) -> Values:
            return transform_lines(lambda *x: [load([image, *y, *x, *channel])], column, column_count)[0]

        columns = transform_lines(transform_row, row, row_count)
        tile = (image * row_count + row) * column_count + column
        return [
            ([WINDOW_SIZE * i + j, tile, *channel], value)
            for j, values in enumerate(columns)
            for i, value in enumerate(values)
        ]

    return _create_loop([batch_size, row_count, column_count, *channel_shape], compute_stores)


@lowering.register_lowering(assemble_tiles._opoverload, type_promotion_kind=None)
def _lower_assemble_tiles(products: Any, grid: Any) -> Any:
    batch_size, row_count, column_count, _ = grid.get_size()
    load = products.make_loader()

    def compute_stores(image: Any, row: Any, column: Any, *channel: Any) -> Stores:
        tile = (image * row_count + row) * column_count + column
        values = [load([position, tile, *channel]) for position in range(POSITION_COUNT)]
        columns = [_combine_products(values[j::WINDOW_SIZE]) for j in range(WINDOW_SIZE)]
        return [
            ([image, TILE_SIZE * row + i, TILE_SIZE * column + j, *channel], value)
            for i, line in enumerate(zip(*columns, strict=True))
            for j, value in enumerate(_combine_products(line))
        ]

    return _create_loop([batch_size, row_count, column_count, *products.get_size()[2:]], compute_stores)


def _transform_tile(load_line: Callable[[Any, int], Values], tile: Any, tile_count: Any) -> list[Values]:
    """Transform along one axis. `load_line` takes the index of a tile on that axis, and an offset in it."""
    lines = [load_line(tile, offset) for offset in range(TILE_SIZE)]
    return list(map(_evaluate_polynomial, zip(*lines, strict=True)))


def _transform_window(load_line: Callable[[Any, int], Values], tile: Any, tile_count: Any) -> list[Values]:
    """In place of a line outside the image, one of `tile` is multiplied by 0. Masked loads are slower."""
    has_previous, has_next = sympy.Min(tile, 1), sympy.Min(tile_count - 1 - tile, 1)
    lines = [
        [value * ops.index_expr(has_previous, torch.float32) for value in load_line(tile - has_previous, 3)],
        *(load_line(tile, offset) for offset in range(TILE_SIZE)),
        [value * ops.index_expr(has_next, torch.float32) for value in load_line(tile + has_next, 0)],
    ]
    return list(map(_interpolate_window, zip(*lines, strict=True)))


def _scale(value: Any, factor: float) -> Any:
    return value * ops.constant(factor, torch.float32)


def _interpolate_window(x: Values) -> Values:
    """Multiply by Bᵀ, whose rows are the coefficients of the polynomial that is zero at all other points."""
    first, last = (
        _scale(x[i], (NEAR * FAR) ** 2) - _scale(x[i + 2], NEAR**2 + FAR**2) + x[i + 4] for i in (0, 1)
    )
    middle = []
    for point, other in ((NEAR, FAR), (FAR, NEAR)):
        even, odd = x[4] - _scale(x[2], other**2), _scale(x[3] - _scale(x[1], other**2), point)
        middle += [even + odd, even - odd]
    return [first, *middle, last]


def _evaluate_polynomial(x: Values) -> Values:
    """Multiply by A, which evaluates at each point the polynomial with the coefficients `x`."""
    middle = []
    for point in (NEAR, FAR):
        even, odd = x[0] + _scale(x[2], point**2), _scale(x[1] + _scale(x[3], point**2), point)
        middle += [even + odd, even - odd]
    return [x[0], *middle, x[3]]


def _combine_products(x: Values) -> Values:
    """Multiply by Aᵀ."""
    near, far = (x[1] + x[2], x[1] - x[2]), (x[3] + x[4], x[3] - x[4])
    second, third, fourth = (_scale(near[i % 2], NEAR**i) + _scale(far[i % 2], FAR**i) for i in (1, 2, 3))
    return [x[0] + near[0] + far[0], second, third, fourth + x[5]]


@ir.ir_dataclass
class _MultipleStores(ir.Pointwise):
    compute_stores: Callable[..., Stores]

    def store_output(self, output_name: str | None, indexer: Any, variables: Sequence[Any]) -> None:
        for index, value in self.compute_stores(*variables):
            ops.store(output_name or "unnamed", indexer(index), value)


def _create_loop(ranges: Sequence[Any], compute_stores: Callable[..., Stores]) -> Any:
    """Return the result of the node that is being lowered, in the layout of its fake tensor."""

    def sum_values(index: Sequence[Any]) -> Any:  # Inductor inspects this, and generates no code from it
        return functools.reduce(ops.add, (value for _, value in compute_stores(*index)))

    layout = ir.FallbackKernel.tensor_to_layout(V.graph.current_node.meta["val"])
    loop = _MultipleStores(
        device=layout.device,
        dtype=layout.dtype,
        ranges=ranges,
        inner_fn=sum_values,
        compute_stores=compute_stores,
    )
    buffer = ir.ComputedBuffer(name=None, layout=layout, data=loop)
    buffer.name = V.graph.register_buffer(buffer)
    V.graph.register_operation(buffer)
    return ir.TensorBox.create(buffer)
