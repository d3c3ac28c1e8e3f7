"""Records the names that running code uses, and extends a snapshot by them before that code runs."""

import builtins
import contextlib
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from types import FrameType
from typing import Any

import torch
from torch import nn

from ....user_code import ADAPTERS_DIRECTORY, is_library_file
from ....workspace import Workspace
from ...python_state.side_effects import profile_calls
from ...python_state.snapshot import FRAMEWORK_PACKAGES, Snapshot

# In train.py, the model is an `Objective`. The adapters' other code runs around the step.
OBJECTIVE_DIRECTORIES = (ADAPTERS_DIRECTORY / "torch" / "workload", ADAPTERS_DIRECTORY / "step")
ATTRIBUTE_FUNCTIONS = {"getattr", "hasattr", "setattr"}  # their argument may be a computed name
RECORD_READERS = {"vars", "__dict__", "asdict", "astuple"}


class NameRecorder:
    def __init__(self, workspace: Workspace, snapshot: Snapshot, on_extend: Callable[[], None]) -> None:
        assert snapshot.used_names
        self.workspace = workspace
        self.snapshot = snapshot
        self.names = snapshot.used_names
        self.on_extend = on_extend
        self.import_frame: FrameType | None = None  # what an import initializes must not be undone
        self.codes: dict[tuple[int, int], Any] = {}
        self.patches = contextlib.ExitStack()

    @contextlib.contextmanager
    def record_calls(self) -> Iterator[None]:
        # On a GPU, the backward pass would run in a thread without the profiler.
        with (
            self.patches,
            torch.autograd.set_multithreading_enabled(False),
            profile_calls(self._handle_event),
        ):
            yield

    def _handle_event(self, frame: FrameType, event: str, _: Any) -> None:
        if self.import_frame:
            if event == "return" and frame is self.import_frame:
                self.import_frame = None
        elif event == "call":
            code = frame.f_code
            if code.co_name == "_find_and_load":
                self.import_frame = frame
            elif (key := (id(code), id(frame.f_globals))) not in self.codes:
                self.codes[key] = code  # keeps its id unique
                self._add_frame(frame)

    def _add_frame(self, frame: FrameType) -> None:
        code, variables = frame.f_code, frame.f_globals
        module_name = str(variables.get("__name__"))
        if module_name != "__main__" and module_name.partition(".")[0] in FRAMEWORK_PACKAGES:
            if not module_name.startswith("torch.nn."):
                return
            self.names.add_code(code, None)
        elif Path(code.co_filename).is_relative_to(ADAPTERS_DIRECTORY):
            if Path(code.co_filename).parent not in OBJECTIVE_DIRECTORIES:
                return
            self.names.add_code(code, None)
        else:
            is_user_code = not is_library_file(self.workspace, code.co_filename)
            is_layer_code = issubclass(type(frame.f_locals.get("self")), nn.Module)
            self.names.add_code(code, variables if is_user_code or is_layer_code else None)
            for name in ATTRIBUTE_FUNCTIONS.intersection(code.co_names) - variables.keys():
                variables[name] = self._wrap_attribute_function(getattr(builtins, name))
                self.patches.callback(variables.pop, name, None)
            if is_user_code:
                self._add_imports(code.co_names, variables)
                self.names.reads_records |= not RECORD_READERS.isdisjoint(code.co_names)
        self._extend_snapshot(
            list(self.snapshot.skipped_entries) if self.names.reads_records else code.co_names
        )

    def _add_imports(self, names: tuple[str, ...], variables: dict[str, Any]) -> None:
        """A function may import a module of settings by itself."""
        for name in (sys.modules.keys() & names) - variables.keys():
            if not is_library_file(self.workspace, getattr(sys.modules[name], "__file__", None) or __file__):
                self.names.roots[name] = sys.modules[name]

    def _extend_snapshot(self, names: Any) -> None:
        self.snapshot.follow_names(names)
        self.on_extend()

    def _wrap_attribute_function(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def call_function(target: Any, name: str, *args: Any) -> Any:
            if name not in self.names.read_attributes:
                self.names.read_attributes.add(name)
                self._extend_snapshot([name])
            return function(target, name, *args)

        return call_function
