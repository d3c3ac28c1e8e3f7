"""Stores a shape guard with a PyTorch program, and checks it before a batch reaches the program."""

import json
import zipfile
from collections.abc import Sequence
from pathlib import Path

from torch.fx.experimental.symbolic_shapes import SYMPY_INTERP

from ...arrays import Array
from ...backend import ShapeSupport, Tensor
from ...shapes.guard import ShapeGuard
from ...shapes.mix import get_shape
from ..device import TorchBackend

ARCHIVE_MEMBER = "extra/shape_guard.json"  # PyTorch's loaders accept any file in `extra`


def save_guard(guard: ShapeGuard, program_file: Path) -> None:
    """Add the conditions to the program's archive, so that no copy of the program lacks them."""
    with zipfile.ZipFile(program_file, "a") as archive:
        archive.writestr(_get_member_name(archive), json.dumps(guard.conditions))


def _get_member_name(archive: zipfile.ZipFile) -> str:
    root_directory = archive.namelist()[0].partition("/")[0]
    return f"{root_directory}/{ARCHIVE_MEMBER}"


class GuardedBackend(TorchBackend):
    """A compiled program checks few of its guards, so `put_inputs` checks all, outside the timed step."""

    shape_support = ShapeSupport.DYNAMIC
    guard: ShapeGuard | None = None  # None for static shapes

    def load_guard(self, program_file: Path) -> None:
        if self.job.has_variable_shapes:
            with zipfile.ZipFile(program_file) as archive:
                self.guard = ShapeGuard(json.loads(archive.read(_get_member_name(archive))), SYMPY_INTERP)

    def put_inputs(self, inputs: Sequence[Array]) -> list[Tensor]:
        if self.guard:
            self.guard.validate_shape(get_shape(inputs))
        return super().put_inputs(inputs)
