"""Traces the update into a graph of the operators that the operator table has."""

import torch
from torch import Tensor
from torch.fx import GraphModule

from ...job import Job
from ...spec import GRADIENT_SLOT, format_slot_name
from ..functional_graph import simplify_graph, trace_functional_graph, trace_graph
from ..passes.context import Decompositions
from ..update.counters import merge_counters
from ..update.traced import trace_update
from ..workload.objective import create_objective
from .lowering import create_decompositions

aten = torch.ops.aten


def _interpolate(start: Tensor, end: Tensor, weight: Tensor | float) -> Tensor:
    return start + (end - start) * weight


def _add_product(x: Tensor, tensor1: Tensor, tensor2: Tensor, value: float = 1) -> Tensor:
    return torch.add(x, tensor1 * tensor2, alpha=value)


def _add_quotient(x: Tensor, tensor1: Tensor, tensor2: Tensor, value: float = 1) -> Tensor:
    return torch.add(x, tensor1 / tensor2, alpha=value)


# PyTorch's decompositions of these take more operators: it multiplies by 1, and computes two forms of `lerp`.
UPDATE_DECOMPOSITIONS: Decompositions = {
    aten.lerp.Scalar: _interpolate,
    aten.lerp.Tensor: _interpolate,
    aten.addcmul.default: _add_product,
    aten.addcdiv.default: _add_quotient,
}


def export_update(job: Job) -> tuple[GraphModule, list[str], list[str]]:
    """Return the graph, the names of its inputs before any hyperparameters, and the names of its outputs."""
    spec = job.spec
    objective = create_objective(job)
    update = objective.create_update()
    gradient_names = {name: format_slot_name(name, GRADIENT_SLOT) for name in spec.trained}
    arrays = {name: job.initial_state[name] for name in spec.updated_names}
    arrays |= {gradient_name: arrays[name] for name, gradient_name in gradient_names.items()}

    def run_update(*tensors: Tensor) -> list[Tensor]:
        state = dict(zip(arrays, tensors, strict=False))
        gradients = {name: state.pop(gradient_name) for name, gradient_name in gradient_names.items()}
        hyperparameters = tensors[-1] if spec.options.has_hyperparameters else None
        new_state = trace_update(objective, update, state, gradients, hyperparameters)
        return [new_state[name] for name in spec.updated_names]

    example = [torch.empty_like(torch.from_numpy(array)) for array in arrays.values()]
    example += [torch.tensor(probe) for probe in spec.probes[:1]]
    graph = trace_functional_graph(run_update, tuple(example))
    merge_counters(graph, job, spec.updated_names)
    decompositions = create_decompositions() | UPDATE_DECOMPOSITIONS
    graph = simplify_graph(trace_graph(graph, tuple(example), decompositions))
    return graph, list(arrays), spec.updated_names
