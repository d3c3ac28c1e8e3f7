"""A 3×3 convolution and its gradients by Winograd's F(4×4, 3×3), which takes a quarter of the products.

For a 6×6 window d and a kernel g, the 4×4 tile of the output is Aᵀ [(G g Gᵀ) ⊙ (Bᵀ d B)] A. Summed over
channels, each of the 36 positions is a matrix product. Images are batch × height × width × channels, the
stride is 1, and so is the padding.
"""

import functools
import math
from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ...backend import Program
from .compilation import compile_kernel, get_lane_count
from .operators import define_operator
from .tile_transforms import (
    FAR,
    NEAR,
    POSITION_COUNT,
    SPARE_TILE_COUNT,
    TILE_SIZE,
    assemble_tiles,
    transform_tiles,
)

KERNEL_SIZE = 3
CHUNK_BYTES = 2**22  # of transformed tiles, which are to stay in the cache
MIN_CHUNK_TILES = 256  # fewer would read the transformed kernels too often


def _build_kernel_transform() -> Tensor:
    """Return G ⊗ G, which takes a flattened kernel to its 36 positions."""
    points = [0, NEAR, -NEAR, FAR, -FAR]
    divisors = [[math.prod(point - other for other in points if other != point)] for point in points]
    matrix = np.vstack([np.vander(points, KERNEL_SIZE, increasing=True) / divisors, np.eye(KERNEL_SIZE)[-1]])
    return torch.from_numpy(np.kron(matrix, matrix)).float()


KERNEL_TRANSFORM = _build_kernel_transform()
FLIPPED_KERNEL_TRANSFORM = KERNEL_TRANSFORM.flip(1)


def supports_weight(weight: Tensor) -> bool:
    has_whole_vectors = all(size % get_lane_count() == 0 for size in weight.shape[:2])
    return has_whole_vectors and weight.shape[2:] == (KERNEL_SIZE, KERNEL_SIZE)


@define_operator
def convolve_by_winograd(pixels: Tensor, weight: Tensor) -> Tensor:
    kernels = _transform_kernels(KERNEL_TRANSFORM, weight).mT
    chunks = [
        _assemble_image(torch.bmm(_split_image(chunk, margin=1), kernels), chunk)
        for chunk in pixels.split(_select_chunk_size(pixels, weight))
    ]
    return _join_chunks(chunks)


@define_operator
def compute_winograd_gradients(grad: Tensor, pixels: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    """That of `pixels` is a convolution with the flipped kernels, and that of `weight` shares its windows."""
    kernels = _transform_kernels(FLIPPED_KERNEL_TRANSFORM, weight)
    kernel_grads = weight.new_empty(kernels.shape)
    chunk_size = _select_chunk_size(pixels, weight)
    chunks: list[Tensor] = []
    for grad_chunk, chunk in zip(grad.split(chunk_size), pixels.split(chunk_size), strict=True):
        windows = _split_image(grad_chunk, margin=1)
        tiles = _split_image(chunk, margin=0)[:, :-SPARE_TILE_COUNT]
        kernel_grads.baddbmm_(windows[:, :-SPARE_TILE_COUNT].mT, tiles, beta=1 if chunks else 0)
        chunks.append(_assemble_image(torch.bmm(windows, kernels), chunk))
    weight_grad = FLIPPED_KERNEL_TRANSFORM.T @ kernel_grads.flatten(1)
    return _join_chunks(chunks), weight_grad.T.contiguous().view(weight.shape)


@convolve_by_winograd.register_fake
def _create_output(pixels: Tensor, weight: Tensor) -> Tensor:
    return pixels.new_empty(*pixels.shape[:3], weight.shape[0])


@compute_winograd_gradients.register_fake
def _create_gradients(grad: Tensor, pixels: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    return pixels.new_empty(pixels.shape), weight.new_empty(weight.shape)


def _count_tiles(size: int) -> int:
    return math.ceil(size / TILE_SIZE)


def _select_chunk_size(pixels: Tensor, weight: Tensor) -> int:
    """Return a number of images that divides the batch about evenly."""
    batch_size, height, width, _ = pixels.shape
    tile_bytes = POSITION_COUNT * max(weight.shape[:2]) * pixels.itemsize
    chunk_tile_count = max(CHUNK_BYTES // tile_bytes, MIN_CHUNK_TILES)
    chunk_count = max(batch_size * _count_tiles(height) * _count_tiles(width) // chunk_tile_count, 1)
    return math.ceil(len(pixels) / chunk_count)


def _join_chunks(chunks: Sequence[Tensor]) -> Tensor:
    return torch.cat(chunks) if len(chunks) > 1 else chunks[0].contiguous()


def _transform_kernels(transform: Tensor, weight: Tensor) -> Tensor:
    """Return positions × output channels × input channels."""
    taps = weight.flatten(2).mT
    return torch.bmm(transform.expand(len(weight), -1, -1), taps).transpose(0, 1)


def _split_image(pixels: Tensor, margin: int) -> Tensor:
    batch_size, height, width, _ = pixels.shape
    if height % TILE_SIZE or width % TILE_SIZE:
        pixels = F.pad(pixels, (0, 0, 0, -width % TILE_SIZE, 0, -height % TILE_SIZE))
    shape = batch_size, _count_tiles(height), TILE_SIZE, _count_tiles(width), TILE_SIZE, -1, get_lane_count()
    return _compile_transform(margin)(pixels.contiguous().view(shape))[0].flatten(2)


def _assemble_image(products: Tensor, pixels: Tensor) -> Tensor:
    batch_size, height, width, _ = pixels.shape
    grid = products.new_empty(batch_size, _count_tiles(height), _count_tiles(width), 0)
    image = _compile_assembly()(products.unflatten(2, (-1, get_lane_count())), grid)[0]
    return image.flatten(3)[:, :height, :width]


@functools.cache
def _compile_transform(margin: int) -> Program:
    shape = -8, -5, TILE_SIZE, -7, TILE_SIZE, -6, get_lane_count()
    return compile_kernel(lambda pixels: (transform_tiles(pixels, margin),), shape)


@functools.cache
def _compile_assembly() -> Program:
    shapes = (POSITION_COUNT, -281, -6, get_lane_count()), (-8, -5, -7, 0)
    return compile_kernel(lambda *tensors: (assemble_tiles(*tensors),), *shapes)
