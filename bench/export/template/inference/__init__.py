"""Runs your model on the backend that `bench adopt` verified. See README.md."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .stepbench_adapters.inference.predictor import Predictor

__all__ = ["load_predictor"]


def load_predictor() -> Predictor:
    """Return a callable that takes the model's arguments, and returns its outputs in eval mode.

    The inputs are NumPy arrays or torch tensors, and the outputs are of the same kind. Loading runs one
    batch, so that the first call does not compile. An input that the program would compute wrongly raises
    `ValueError`, and an argument that it was not built for raises `TypeError`.
    """
    from .stepbench_adapters.inference import predictor

    return predictor.load_predictor(Path(__file__).parent)
