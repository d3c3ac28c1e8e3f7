"""The ordinary loop around `torch.compile` of the model or `compute_loss`, and how much that compiled."""

import contextlib
import os
from collections.abc import Callable, Iterator
from typing import Any, ClassVar
from unittest.mock import patch

import torch
from torch._dynamo.utils import counters, graph_break_reasons
from torch._dynamo.variables.torch import get_overridable_functions

from ..backend import Steps
from ..errors import Unsupported
from ..job import Job
from .blockers import refuse_blockers
from .compiler_logs import collect_warnings, record_generated_code
from .eager import Eager
from .workload.deterministic import NORMAL_SAMPLERS, UNIFORM_SAMPLERS

# Names of profiler events. All but the first are PyTorch's.
MODEL_EVENT = "the model"
COMPILED_FRAME_EVENT = "Torch-Compiled Region"
COMPILED_GRAPH_EVENTS = ("CompiledFunction", "## Call CompiledFxGraph")

DISABLING_VARIABLES = ("TORCHDYNAMO_DISABLE", "TORCH_COMPILE_DISABLE")
RECOMPILE_LIMIT_WARNING = "hit config.recompile_limit"
MAX_CAUSE_LINES = 3
MAX_CAUSE_CHARACTERS = 300


class Dynamo(Eager):
    compile_options: ClassVar[dict[str, Any]] = {}

    def __init__(self, job: Job) -> None:
        refuse_blockers(job.spec.blockers.dynamo)
        super().__init__(job)
        if job.config.is_deterministic:
            self.patches.enter_context(make_samplers_overridable())
        self.patches.enter_context(record_generated_code(job.report))
        self.warnings = self.patches.enter_context(collect_warnings("torch._dynamo"))
        self.functions = self.objective.functions
        self.uncompiled_entry = self.functions.entry
        self.functions.entry = torch.compile(self.uncompiled_entry, **self.compile_options)

    def compilations(self) -> int:
        return counters["stats"]["unique_graphs"]

    def observe(self, step: Steps) -> int:
        """Profile the step: Dynamo's counters also count a graph that it compiled and no longer runs."""
        if self.has_gradient_state:
            self._refuse_omitted_writes(step)
        self._refuse_eager_shapes()
        annotated_call = torch.profiler.record_function(MODEL_EVENT)(self.objective.call_model)
        with (
            patch.object(self.objective, "call_model", annotated_call),
            torch.autograd.profiler.profile() as profiler,
        ):
            step()
        events = profiler.function_events
        has_compiled_frame = any(event.name.startswith(COMPILED_FRAME_EVENT) for event in events)
        if not (counters["stats"]["unique_graphs"] and has_compiled_frame):
            causes = [*self.job.spec.blockers.model_passes, self._find_eager_cause()]
            raise Unsupported(f"torch.compile ran the model in eager mode: {'; '.join(causes)}")
        self.job.fallbacks.update(event.name.replace("::", ".") for event in events if _is_eager_call(event))
        graph_breaks = _list_graph_breaks()
        if graph_breaks:
            self.job.graphs["graph_breaks.txt"] = lambda: "\n\n".join(graph_breaks)
        return len(graph_breaks)

    def _refuse_eager_shapes(self) -> None:
        """Past its limit, Dynamo runs a new shape in eager mode, which a profile of one step would miss."""
        shapes = self.job.spec.shapes
        if shapes is None:
            return
        limit = torch._dynamo.config.recompile_limit
        if len(shapes.batch_shapes) > limit:  # warm-up may have had too few shapes to reach the limit
            for index in shapes.first_batches[: limit + 1]:
                self.step(self.put_example_inputs(index // self.options.accumulation_steps))
                self.wait()
        if any(RECOMPILE_LIMIT_WARNING in warning for warning in self.warnings):
            raise Unsupported(
                f"torch.compile hit its recompile_limit of {limit}, and runs other shapes in eager mode. "
                "Pad to fewer lengths, with pad_to_multiple_of or bucketing"
            )

    def _refuse_omitted_writes(self, step: Steps) -> None:
        """Dynamo 2.9 treats a class attribute as a constant, so a counter there never advances."""

        def list_changes(run_step: Callable[[], object]) -> set[str]:
            snapshot = self.take_snapshot()
            run_step()
            changes = {variable.description for variable in snapshot.find_changes()}
            snapshot.restore()
            return changes

        with patch.object(self.functions, "entry", self.uncompiled_entry):
            expected = list_changes(lambda: self.step(self.put_example_inputs()))
        omitted = tuple(expected - list_changes(step))
        blockers = self.job.spec.blockers.model_passes
        refuse_blockers([blocker for blocker in blockers if blocker.startswith(omitted)])

    def _find_eager_cause(self) -> str:
        causes = [f"{name} is set" for name in DISABLING_VARIABLES if os.environ.get(name) == "1"]
        causes += [*self.warnings, *counters["graph_break"], *counters["unimplemented"]]
        if not causes:
            return "it found no graph"
        first_lines = " ".join(causes[0].splitlines()[:MAX_CAUSE_LINES])
        return " ".join(first_lines.split())[:MAX_CAUSE_CHARACTERS]


@contextlib.contextmanager
def make_samplers_overridable() -> Iterator[None]:
    """Dynamo passes only the functions in one set to a TorchFunctionMode. 2.16 omits `randn_like`."""
    functions = get_overridable_functions()
    missing = {*NORMAL_SAMPLERS, *UNIFORM_SAMPLERS} - functions
    functions |= missing
    try:
        yield
    finally:
        functions -= missing


def _list_graph_breaks() -> list[str]:
    """Return one description per source location.

    Dynamo's counter omits a branch on data, and its list omits a frame that it skipped entirely.
    """
    reasons = {
        (frame.filename, frame.lineno): graph_break.reason
        for graph_break in graph_break_reasons
        for frame in graph_break.user_stack[-1:]
    }
    descriptions = [f"{file}, line {line}: {reason}" for (file, line), reason in reasons.items()]
    return max(descriptions, list(counters["graph_break"]), key=len)


def _is_eager_call(event: Any) -> bool:
    """Return whether `event` is an operator that the model called, and not a graph or another operator."""
    if not event.name.startswith("aten::"):
        return False
    while event := event.cpu_parent:
        if event.name.startswith(("aten::", *COMPILED_GRAPH_EVENTS)):
            return False
        if event.name == MODEL_EVENT:
            return True
    return False
