"""Exports the forward pass for an inference runtime's converter.

Unlike `capture`, it keeps whole the operators, such as `linear` and `lstm`, for which a runtime has kernels.
"""

import functools
import re
from typing import Any

import torch
from torch import Tensor
from torch.export import ExportedProgram
from torch.fx import GraphModule, Node
from torch.overrides import TorchFunctionMode

from ..job import Job
from ..user_code import format_location, is_user_file
from .blockers import guard_trace, refuse_blockers
from .dynamic_shapes.sizes import SymbolicSizes, select_example_job
from .tracing import TraceableObjective
from .workload.objective import create_objective
from .workload.source_locations import get_layer_location

STACK_FRAME = re.compile(r'File "([^"]+)", line (\d+)')


def export_forward(job: Job, sizes: SymbolicSizes | None) -> ExportedProgram:
    """Return the program, with the user's line as each node's `stack_trace`, which then has no local path."""
    refuse_blockers(job.spec.blockers.whole_step)
    module = _ExportableObjective(create_objective(job)).eval()
    example = tuple(map(torch.tensor, (select_example_job(job) if sizes else job).load_batch(0)))
    export = sizes.export_graph if sizes else torch.export.export
    with guard_trace(job):
        program = export(module, example)
    _replace_stack_traces(job, program, module)
    job.graphs["exported.txt"] = program.__str__
    return program


class _ExportableObjective(TraceableObjective):
    def forward(self, *batch: Tensor) -> tuple[Tensor, ...]:
        with _DataAttributeMode():
            return super().forward(*batch)


class _DataAttributeMode(TorchFunctionMode):
    """torch.export 2.16 treats `.data` as a new constant."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return args[0].detach() if func == Tensor.data.__get__ else func(*args, **kwargs or {})


def _replace_stack_traces(job: Job, program: ExportedProgram, module: TraceableObjective) -> None:
    workspace = job.workspace
    is_user_code = functools.cache(functools.partial(is_user_file, workspace))
    layers = dict(module.named_modules(remove_duplicate=False))

    def locate_node(node: Node) -> str:
        """Return the user's innermost line, or else where the innermost layer was created."""
        for filename, line_number in reversed(STACK_FRAME.findall(node.stack_trace or "")):
            if is_user_code(filename):
                return format_location(workspace, filename, line_number)
        for path, _ in reversed(node.meta.get("nn_module_stack", {}).values()):
            if location := get_layer_location(layers.get(path)):
                return location
        return workspace.workload_file.name

    for graph_module in program.graph_module.modules():  # a `no_grad` block or a `cond` is a subgraph
        if isinstance(graph_module, GraphModule):
            for node in graph_module.graph.nodes:
                node.stack_trace = locate_node(node)
