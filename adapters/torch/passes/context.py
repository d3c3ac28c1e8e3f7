"""The argument of a pass's function."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ...job import BuildReport
from ...job_config import JobConfig
from ...spec import Spec
from .patching import PatchStack, patch_attribute

Decompositions = dict[Any, Callable[..., Any]]  # by operator; one returns NotImplemented to decline a call


@dataclass(frozen=True)
class PassContext:
    config: JobConfig
    spec: Spec
    report: BuildReport
    workaround: str
    decompositions: Decompositions  # for `capture`; a later pass overrides the entries of an earlier one
    patches: PatchStack  # every change to global state is entered here
    graph: Any = None  # the captured `fx.Graph`, for a pass that edits it before the decompositions apply

    def patch(self, owner: Any, name: str, replacement: Any) -> None:
        self.patches.install(patch_attribute, owner, name, replacement)

    def record_workaround(self, **fields: Any) -> None:
        """Report that the pass changed the step. `fields` fill in the placeholders of `self.workaround`."""
        self.report.workarounds.add(self.workaround.format(**fields))

    def create_traceable_recorder(self) -> Callable[[], None]:
        """Return a `record_workaround` that `torch.compile` runs while tracing, and omits from the graph."""
        import torch  # the registry is importable without it

        workarounds = self.report.workarounds
        workaround = self.workaround
        return torch.compiler.assume_constant_result(lambda: workarounds.add(workaround))
