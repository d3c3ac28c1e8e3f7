"""Compiles a small function once for all sizes, so that its cost does not grow with the model."""

import functools
import hashlib
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch
from torch._inductor.cpu_vec_isa import pick_vec_isa

from ...backend import Program
from ..dynamic_shapes.sizes import SymbolicSizes
from ..functional_graph import trace_graph
from . import activations

# The keys of Inductor's caches cover the name of a custom operator, and not its lowering.
CACHE_KEY_TAG = hashlib.sha256(Path(__file__).with_name("tile_transforms.py").read_bytes()).hexdigest()


@functools.cache
def get_lane_count() -> int:
    """Return the number of float32 values in one of Inductor's vectors."""
    instruction_set = pick_vec_isa()
    return int(instruction_set.nelements()) if instruction_set else 1


def compile_kernel(function: Callable[..., Any], *shapes: Sequence[int]) -> Program:
    """`function` takes contiguous tensors. A negative size varies, and its magnitude is a hint."""
    # The caller may be inside an operator or a trace. A new thread has none of their dispatch state.
    with ThreadPoolExecutor(max_workers=1) as executor:
        return executor.submit(_compile_function, function, shapes).result()


def _compile_function(function: Callable[..., Any], shapes: Sequence[Sequence[int]]) -> Program:
    hints = tuple(tuple(abs(size) for size in shape) for shape in shapes)
    others = tuple(tuple(1 - size if size < 0 else size for size in shape) for shape in shapes)
    sizes = SymbolicSizes([hints, others], offset=0)
    example = sizes.create_fake_tensors(tuple(torch.empty(shape, dtype=torch.float32) for shape in hints))
    graph = trace_graph(function, example, activations.create_decompositions())
    with (
        torch.compiler.config.patch(cache_key_tag=CACHE_KEY_TAG),
        torch._inductor.config.patch(activations.get_inductor_options()),
    ):
        return sizes.compile_graph(graph)
