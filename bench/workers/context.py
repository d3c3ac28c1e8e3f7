"""The host's side of a job."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

from adapters.job_config import JobConfig
from adapters.spec import Spec
from adapters.workspace import Workspace


@dataclass(frozen=True)
class WorkerContext:
    """What the host sends to a worker, which creates its `Job` from it."""

    config: JobConfig
    workspace: Workspace

    @cached_property
    def spec(self) -> Spec:
        """The preparer's spec. Its file exists once the workload has been prepared."""
        return self.workspace.read_spec()

    def replace_config(self, **changes: Any) -> Self:
        return replace(self, config=replace(self.config, **changes))

    def replace_workspace(self, **changes: Any) -> Self:
        return replace(self, workspace=replace(self.workspace, **changes))
