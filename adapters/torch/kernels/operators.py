"""Registers functions as PyTorch operators, which a trace records as one node."""

import zlib
from collections.abc import Callable
from typing import Any

import torch

# One process may import several adopted packages, each with a copy of this module.
NAMESPACE = f"stepbench_{zlib.crc32(__name__.encode()):08x}"


def define_operator(function: Callable[..., Any]) -> Any:
    """The operator has the name of `function`, and its schema comes from the annotations."""
    return torch.library.custom_op(f"{NAMESPACE}::{function.__name__.lstrip('_')}", function, mutates_args=())
