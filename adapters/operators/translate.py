"""Turns the exported graphs into plain functions, through a framework's operator table."""

import json
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..arrays import load_arrays
from ..backend import Tensor
from ..errors import Unsupported
from ..job import Job
from ..shapes.mix import get_shape
from ..shapes.table import ShapeTable
from ..spec import GRADIENT_SLOT, RANDOM_KEY, format_slot_name
from ..workspace import get_constants_file
from .table import INDEX_SIZES, OperatorTable

Tensors = dict[str, Tensor]
Objective = Callable[[Tensors, Any], tuple[list[Tensor], Tensors]]
Update = Callable[[Tensors, Tensors, Tensor], Tensors]


def translate_graph(job: Job, table: OperatorTable) -> Objective:
    """Return the function `(state, batch) -> (the loss or the outputs, the buffers that changed)`."""

    def translate(index: int) -> Objective:
        file = job.workspace.get_graph_file(job.config, index)
        return _translate_file(job, file, table, f"translated{index or ''}.py")

    shapes = job.spec.shapes
    if shapes is None:
        return translate(0)
    steps = shapes.steps if job.shape_index is None else [shapes.steps[shapes.first_steps[job.shape_index]]]
    indices = sorted({index for step in steps for index in step})
    objectives = ShapeTable({shapes.get_batch_shape(index): translate(index) for index in indices})
    return lambda state, batch: objectives[get_shape(batch)](state, batch)


def translate_update(job: Job, table: OperatorTable) -> Update:
    """Return the function `(state, gradients, hyperparameters) -> the new parameters, slots and key`."""
    run_graph = _translate_file(job, job.workspace.update_graph_file, table, "update.py")
    gradient_names = {name: format_slot_name(name, GRADIENT_SLOT) for name in job.spec.trained}

    def update(state: Tensors, gradients: Tensors, hyperparameters: Tensor) -> Tensors:
        inputs = state | {gradient_names[name]: gradient for name, gradient in gradients.items()}
        _, new_state = run_graph(inputs, [hyperparameters])
        if RANDOM_KEY in state:
            new_state[RANDOM_KEY] = state[RANDOM_KEY] + 1
        return new_state

    return update


def _translate_file(job: Job, file: Path, table: OperatorTable, source_name: str) -> Objective:
    graph = json.loads(file.read_text())
    if "refused" in graph:
        raise Unsupported(graph["refused"])
    # Generated source runs as fast as a hand-written model. An interpreter would slow every operator.
    lines = [f"{name} = __state[{key!r}]" for name, key in graph["state"].items()]
    lines += [f"{name} = __batch[{index}]" for index, name in enumerate(graph["batch"])]
    for node in graph["nodes"]:
        arguments = ", ".join(
            f"{key}={_format_argument(value)}"
            for key, value in node["arguments"].items()
            if key != INDEX_SIZES
        )
        lines.append(f"{node['name']} = __table.{node['op']}({arguments})")
    buffers = ", ".join(f"{key!r}: {_format_argument(value)}" for key, value in graph["buffers"].items())
    lines.append(f"return {_format_argument(graph['results'])}, {{{buffers}}}")
    constants = load_arrays(get_constants_file(file))
    scope: dict[str, Any] = {name: table._create_constant(array) for name, array in constants.items()}
    scope |= {"__table": table, "inf": math.inf, "nan": math.nan}
    source = "def objective(__state, __batch):\n    " + "\n    ".join(lines) + "\n"
    exec(source, scope)
    job.graphs[source_name] = lambda: source
    return scope["objective"]


def _format_argument(value: Any) -> str:
    if isinstance(value, dict):
        return value["node"]
    return f"[{', '.join(map(_format_argument, value))}]" if isinstance(value, list) else repr(value)
