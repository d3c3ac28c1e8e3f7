"""Finds the line of the user's code that a layer, an error or an operator comes from."""

import contextlib
import sys
import traceback
import weakref
from collections.abc import Iterable, Iterator
from types import FrameType
from typing import Any
from unittest.mock import patch

from torch import nn

from ...errors import BadWorkload, summarize_error
from ...user_code import find_error_location, format_location, is_user_file
from ...workspace import Workspace
from .missing_modules import describe_missing_module
from .outputs import compute_default_loss

Frames = Iterable[tuple[FrameType, int]]  # with their line numbers, innermost first

_layer_locations: dict[int, tuple[weakref.ref[nn.Module], str]] = {}  # by layer id


@contextlib.contextmanager
def record_layer_locations(workspace: Workspace) -> Iterator[None]:
    """Record where each layer is created: a library's model, or a Sequential, runs no user code later."""
    original_init = nn.Module.__init__

    def initialize_layer(layer: nn.Module, *args: Any, **kwargs: Any) -> None:
        original_init(layer, *args, **kwargs)
        if location := _find_user_location(workspace, traceback.walk_stack(sys._getframe())):
            _layer_locations[id(layer)] = weakref.ref(layer), location

    with patch.object(nn.Module, "__init__", initialize_layer):
        yield


def get_layer_location(layer: Any) -> str | None:
    reference, location = _layer_locations.get(id(layer), (None, None))
    return f"{location} ({type(layer).__name__})" if reference and reference() is layer else None


def locate_caller(workspace: Workspace) -> str:
    return _locate_frames(workspace, list(traceback.walk_stack(sys._getframe(1))))


def locate_error(workspace: Workspace, error: BaseException) -> str:
    frames = list(traceback.walk_tb(error.__traceback__))
    return find_error_location(workspace, error) or _locate_frames(workspace, frames[::-1])


@contextlib.contextmanager
def convert_workload_errors(workspace: Workspace) -> Iterator[None]:
    """Raise any error as `BadWorkload`. Use it around plain eager PyTorch, where no backend can cause one."""
    try:
        yield
    except (Exception, SystemExit) as error:
        cause = str(error) if isinstance(error, BadWorkload) else summarize_error(error)
        if isinstance(error, ModuleNotFoundError):
            cause += describe_missing_module(workspace.workload_file, error.name or "")
        frames = traceback.walk_tb(error.__traceback__)
        if any(frame.f_code is compute_default_loss.__code__ for frame, _ in frames):
            cause = f"there is no loss(), and cross entropy rejects the batch ({cause})"
        raise BadWorkload(f"{locate_error(workspace, error)}: {cause}") from error


def _locate_frames(workspace: Workspace, frames: list[tuple[FrameType, int]]) -> str:
    """Return the user's innermost line, or else where the innermost layer was created, or else the file."""
    if location := _find_user_location(workspace, frames):
        return location
    for frame, _ in frames:
        if location := get_layer_location(frame.f_locals.get("self")):
            return location
    return workspace.workload_file.name


def _find_user_location(workspace: Workspace, frames: Frames) -> str | None:
    for frame, line_number in frames:
        if is_user_file(workspace, frame.f_code.co_filename):
            return format_location(workspace, frame.f_code.co_filename, line_number)
    return None
