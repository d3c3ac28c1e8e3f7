"""Captures a whole step as one pure graph: `(*changing, *fixed, *inputs) -> (*changing, *results)`.

In inference that is `(*inputs) -> (*outputs)`, and the graph holds the weights.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, GraphModule

from ..job import Job
from ..spec import RANDOM_KEY
from ..step.micro_batches import ScaleLoss, accumulate_gradients, add_gradients, split_inputs
from .blockers import guard_trace, refuse_blockers
from .device import configure_device
from .dynamic_shapes.sizes import SymbolicSizes, select_example_job
from .functional_graph import Tensors, simplify_graph, trace_functional_graph, trace_graph
from .passes.context import Decompositions
from .passes.random_samples import HashedUniform, create_random_decompositions
from .tracing import MODEL_PREFIX, TraceableObjective
from .update.counters import merge_counters
from .update.eager import Update
from .update.traced import trace_update
from .workload.model_state import get_model_tensors
from .workload.objective import Objective, create_objective

aten = torch.ops.aten


def format_graph(graph: GraphModule) -> str:
    return graph.print_readable(print_output=False)


def capture(
    job: Job,
    device: str,
    decompositions: Decompositions | None = None,
    sizes: SymbolicSizes | None = None,
    rewrite_graph: Callable[[Graph], Decompositions] | None = None,
) -> tuple[GraphModule, Tensors]:
    """Return the graph, and example arguments for it on `device`. Without `sizes`, its shapes are static.

    `rewrite_graph` may edit the traced graph, and returns the `decompositions`.
    """
    refuse_blockers(job.spec.blockers.whole_step)
    objective = create_objective(job).move_to(configure_device(device, job.config.precision))
    update = objective.create_update() if job.config.is_training else None

    def step(*tensors: Tensor) -> Tensors:
        if update:
            return _run_training_step(objective, update, tensors)
        return TraceableObjective(objective)(*tensors)

    example_job = select_example_job(job) if sizes else job
    example = tuple(torch.tensor(array, device=device) for array in example_job.load_example_arguments())
    arguments = sizes.create_fake_tensors(example) if sizes else example
    with guard_trace(job):
        graph = trace_functional_graph(step, arguments)
        merge_counters(graph, job, job.spec.changing_names)
        if rewrite_graph:
            decompositions = rewrite_graph(graph.graph)
        if rewrite_graph or decompositions or job.has_random_key:
            graph = _decompose(job, graph, arguments, decompositions or {})
    if sizes:
        sizes.collect_guards()
    job.graphs["captured.py"] = functools.partial(format_graph, graph)
    return graph, example


def _decompose(job: Job, graph: GraphModule, example: Tensors, decompositions: Decompositions) -> GraphModule:
    """Apply `decompositions`, and derive random samples from the state's key if it has one."""
    for node in graph.graph.nodes:
        if node.target in (aten.view.default, aten._unsafe_view.default):
            node.target = aten.reshape.default  # a decomposition may leave other strides than the operator
    graph.recompile()
    sampler = HashedUniform(job.report)
    if job.has_random_key:
        decompositions = decompositions | create_random_decompositions(sampler)

    def step(*tensors: Tensor) -> Tensors:
        if job.has_random_key:
            sampler.key = tensors[job.spec.changing_names.index(RANDOM_KEY)]
        return graph(*tensors)

    return simplify_graph(trace_graph(step, example, decompositions))


class _LossAndGradients(TraceableObjective):
    """Both passes in one call, since a checkpoint reads the model's tensors again in the backward pass."""

    def forward(self, parameters: Any, scale_loss: Any, *batch: Tensor) -> Tensors:
        loss = scale_loss(super().forward(*batch)[0])
        return loss, *self.objective.differentiate(loss, parameters)


def _run_training_step(objective: Objective, update: Update, tensors: Tensors) -> Tensors:
    spec = objective.job.spec
    model_names = list(get_model_tensors(objective.model))
    buffer_names = [name for name in model_names if name in spec.changing_names and name not in spec.trained]
    state = dict(zip(spec.carried_names, tensors, strict=False))
    micro_batches, hyperparameters = split_inputs(spec.options, tensors[len(state) :])
    # The model changes these in place, or else they are returned unchanged, and no output may be an input.
    mutated_names = {*buffer_names, *spec.written_parameters}
    state |= {name: state[name].clone() for name in model_names if name in mutated_names}
    parameters = {name: state[name].detach().requires_grad_() for name in spec.trained}
    module_state = {MODEL_PREFIX + name: parameters.get(name, state[name]) for name in model_names}
    gradients: dict[str, Tensor] = {}

    def run_passes(batch: Sequence[Tensor], scale_loss: ScaleLoss) -> Tensor:
        arguments = (list(parameters.values()), scale_loss, *batch)
        loss, *results = torch.func.functional_call(_LossAndGradients(objective), module_state, arguments)
        add_gradients(gradients, dict(zip(parameters, results, strict=True)))
        return loss.detach()

    loss = accumulate_gradients(micro_batches, run_passes)
    new_state = state | trace_update(objective, update, state, gradients, hyperparameters)
    new_state |= {name: module_state[MODEL_PREFIX + name] for name in buffer_names}
    return *(new_state[name].detach() for name in spec.changing_names), loss
