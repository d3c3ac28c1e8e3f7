"""Describes the exported graph of the objective as JSON, for frameworks that have no torch."""

import contextlib
import functools
import json
import operator
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import GraphModule, Node, map_arg

from ...arrays import State, save_arrays
from ...bounds import InvalidBatch
from ...errors import Unsupported, summarize_error
from ...inference.indices import find_common_ranges
from ...job import Job
from ...operators.graph_validator import Graph, GraphValidator
from ...workspace import get_constants_file
from .. import blockers
from ..reference.model_properties import find_custom_gradients
from ..tracing import MODEL_PREFIX
from ..workload.model_state import get_canonical_names
from ..workload.objective import create_objective
from ..workload.source_locations import locate_error
from .entries import DTYPE_NAMES, canonicalize_call, convert_call, find_blocker, get_dtype, get_operand_dtype
from .lowering import create_decompositions, export_objective
from .update import export_update

DATA_DEPENDENCE_PATTERN = re.compile(r"_local_scalar_dense|aten.item|aten.is_nonzero|depends on the data")


def write_graph(job: Job) -> None:
    """Write a graph for each shape of the micro-batches. A refusal replaces the first graph."""
    with _write_refusal(job.workspace.get_graph_file(job.config)):
        shapes = job.spec.shapes
        if shapes:
            shapes.enforce_limit()
        for shape_index, batch_index in enumerate(shapes.first_batches if shapes else [0]):
            describe = functools.partial(_describe_graph, batch_index=batch_index)
            _write_description(job, job.workspace.get_graph_file(job.config, shape_index), describe)
        _validate_prepared_batches(job)


def write_validation_graph(job: Job) -> None:
    """Write what `GraphValidator` needs for a backend that runs operators which the table lacks.

    A shape that is not sampled gets a graph only if the index limits of the others do not apply to it.
    """
    shapes = job.spec.shapes
    objective = create_objective(job)
    batch_indices = shapes.first_batches if shapes else [0]

    def write_shape_graph(batch_index: int) -> _GraphSerializer:
        serializer = _GraphSerializer(get_canonical_names(objective.model))
        graph = serializer.serialize_program(export_objective(objective, torch.export.export, batch_index))
        file = job.workspace.get_graph_file(job.config, batch_indices.index(batch_index))
        file.write_text(json.dumps(graph))
        save_arrays(get_constants_file(file), serializer.constants)
        return serializer

    sampled_indices = sorted({0, *shapes.sampled_steps}) if shapes else [0]
    *_, serializer = map(write_shape_graph, sampled_indices)
    graph_validator = GraphValidator(job)  # as for 32-bit integers, which some runtimes have
    *_, validator = graph_validator.validators.values()
    for name, blocker in serializer.blockers_by_integer_operand.items():
        if validator.columns.get(name):
            raise Unsupported(
                f"integers from the inputs reach {blocker}, and without PyTorch this backend's predictor "
                "could not detect one that is out of range. Adopt a torch or xla backend"
            )
    if find_common_ranges(graph_validator) is None:
        for batch_index in set(batch_indices).difference(sampled_indices):
            write_shape_graph(batch_index)


def write_update_graph(job: Job) -> None:
    with _write_refusal(job.workspace.update_graph_file):
        _write_description(job, job.workspace.update_graph_file, _describe_update)


@contextlib.contextmanager
def _write_refusal(file: Path) -> Iterator[None]:
    try:
        yield
    except Unsupported as error:
        file.write_text(json.dumps({"refused": str(error)}))


def _write_description(job: Job, file: Path, describe: Callable[[Job], tuple[Graph, State]]) -> None:
    """Write what operators/translate.py reads: the graph and its constants."""
    try:
        blockers.refuse_blockers(job.spec.blockers.translation)
        description, constants = describe(job)
        save_arrays(get_constants_file(file), constants)
    except Unsupported:
        raise
    except Exception as error:
        location = locate_error(job.workspace, error)
        is_update = describe is _describe_update
        failure = "the optimizer's step cannot be exported" if is_update else "torch.export refuses the model"
        raise Unsupported(f"{location}: {failure} ({summarize_error(error)})") from error
    file.write_text(json.dumps(description))


def _validate_prepared_batches(job: Job) -> None:
    validator = GraphValidator(job)
    for index in range(job.spec.step_count * job.spec.options.accumulation_steps):
        try:
            validator.validate(job.load_batch(index))
        except InvalidBatch as error:
            raise Unsupported(f"batch {index + 1} of data(): {error}") from error


def _describe_update(job: Job) -> tuple[Graph, State]:
    serializer = _GraphSerializer({})
    description = serializer.serialize_update(*export_update(job))
    if serializer.blockers:
        missing = "; ".join(sorted(serializer.blockers))
        raise Unsupported(f"the operator table has no entry for {missing}, in the optimizer's step")
    return description, serializer.constants


def _describe_graph(job: Job, batch_index: int) -> tuple[Graph, State]:
    """Raise `Unsupported` with every reason that applies."""
    objective = create_objective(job)
    reasons = []
    custom_gradients = find_custom_gradients(objective) if job.config.is_training else []
    if custom_gradients:
        reasons.append(f"an exported graph loses the backward of {', '.join(custom_gradients)}")
    serializer = _GraphSerializer(get_canonical_names(objective.model))
    description: dict[str, Any] = {}
    try:
        description = serializer.serialize_program(
            export_objective(objective, torch.export.export, batch_index)
        )
    except blockers.DATA_DEPENDENCE_ERRORS as error:
        reasons.append(blockers.describe_data_dependence(job, error))
        with contextlib.suppress(Exception):  # a draft follows one batch, and shows the other blockers
            serializer.serialize_program(export_objective(objective, torch.export.draft_export, batch_index))
        serializer.blockers = {
            name for name in serializer.blockers if not DATA_DEPENDENCE_PATTERN.search(name)
        }
    if serializer.blockers:
        missing = blockers.describe_operators(
            job,
            serializer.blockers,
            create_decompositions(),
            classify_call=lambda overload, _: serializer.blockers_by_operator.get(overload.overloadpacket),
        )
        reasons.append(f"the operator table has no entry for {missing}")
    if reasons:
        raise Unsupported(". And ".join(reasons))
    return description, serializer.constants


class _GraphSerializer:
    """A value that depends on no state, batch or random sample is computed here, and becomes a constant."""

    def __init__(self, canonical_names: dict[str, str]) -> None:
        self.state_names = {MODEL_PREFIX + name: canonical for name, canonical in canonical_names.items()}
        self.folded_values: dict[Node, Any] = {}
        self.constants: State = {}
        self.nodes: list[dict[str, Any]] = []
        self.blockers: set[str] = set()
        self.blockers_by_operator: dict[Any, str] = {}
        self.blockers_by_integer_operand: dict[str, str] = {}

    def serialize_program(self, program: ExportedProgram) -> dict[str, Any]:
        signature = program.graph_signature
        nodes_by_name = {node.name: node for node in program.graph.nodes}
        program_tensors = program.state_dict | program.constants
        state = {}
        for input_spec in signature.input_specs:
            if input_spec.target in self.state_names:
                state[input_spec.arg.name] = self.state_names[input_spec.target]
            elif input_spec.kind != InputKind.USER_INPUT:
                node = nodes_by_name[input_spec.arg.name]
                self.folded_values[node] = program_tensors[input_spec.target].detach()
        for output_spec in signature.output_specs:
            if output_spec.kind not in (OutputKind.USER_OUTPUT, OutputKind.BUFFER_MUTATION):
                target = str(output_spec.target).removeprefix(MODEL_PREFIX)
                self.blockers.add(f"changing {target} in the forward pass")
        for node in program.graph.nodes:
            if node.op == "call_function" and node.users:  # the others are assertions
                self._add_node(node)
        buffers = {
            self.state_names[target]: self._serialize_value(nodes_by_name[name])
            for name, target in signature.buffers_to_mutate.items()
        }
        return {
            "state": state,
            "batch": signature.user_inputs,
            "buffers": buffers,
            "results": [self._serialize_value(nodes_by_name[name]) for name in signature.user_outputs],
            "nodes": self.nodes,
        }

    def serialize_update(self, module: GraphModule, input_names: list[str], output_names: list[str]) -> Graph:
        """Describe it as a graph without results, whose batch is the vector of hyperparameters."""
        for node in module.graph.nodes:
            if node.op == "get_attr":
                self.folded_values[node] = getattr(module, node.target)
            elif node.op == "call_function":
                self._add_node(node)
        inputs = [node.name for node in module.graph.find_nodes(op="placeholder")]
        (outputs,) = module.graph.output_node().args
        return {
            "state": dict(zip(inputs, input_names, strict=False)),
            "batch": inputs[len(input_names) :],
            "buffers": dict(zip(output_names, self._serialize_value(outputs), strict=True)),
            "results": [],
            "nodes": self.nodes,
        }

    def _add_node(self, node: Node) -> None:
        if isinstance(node.target, torch._ops.HigherOrderOperator):
            self.blockers.add(f"torch.{node.target.__name__}")
        elif node.target is not operator.getitem and not isinstance(node.target, torch._ops.OpOverload):
            if not isinstance(node.meta.get("val"), torch.SymBool):
                self.blockers.add(blockers.DATA_DEPENDENCE_BLOCKER)
        elif self._is_constant(node):
            args, kwargs = map_arg((node.args, node.kwargs), self._get_folding_operand)
            self.folded_values[node] = node.target(*args, **kwargs)
        elif node.target is operator.getitem:
            source, index = node.args
            self._emit_call(node, "getitem", {"x": self._serialize_value(source), "index": index})
        else:
            self._add_call(node)

    def _add_call(self, node: Node) -> None:
        call = canonicalize_call(convert_call(node.target, node.args, node.kwargs), node.meta.get("val"))
        if blocker := find_blocker(node, call):
            self.blockers_by_operator[node.target.overloadpacket] = blocker
            self.blockers.add(blocker)
            for source in node.all_input_nodes:
                if get_dtype(source.meta.get("val")) in (torch.int32, torch.int64):
                    self.blockers_by_integer_operand[source.name] = blocker
            return
        dtype = get_operand_dtype(node, call)
        arguments = {
            key: self._serialize_value(value, None if key == "condition" else dtype)
            for key, value in call.arguments.items()
        }
        self._emit_call(node, call.name, arguments)

    def _is_constant(self, node: Node) -> bool:
        if torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ()):
            return False
        name = node.target.__name__.partition(".")[0]
        is_shape_only = name.endswith("_like") or name.startswith("new_")
        return is_shape_only or all(source in self.folded_values for source in node.all_input_nodes)

    def _get_folding_operand(self, node: Node) -> Any:
        """Return the value of `node`, or an uninitialized tensor where only its shape and dtype are read."""
        if node in self.folded_values:
            return self.folded_values[node]
        return torch.empty(node.meta["val"].shape, dtype=node.meta["val"].dtype)

    def _emit_call(self, node: Node, name: str, arguments: dict[str, Any]) -> None:
        self.nodes.append({"name": node.name, "op": name, "arguments": arguments})
        if get_dtype(node.meta.get("val")) == torch.bfloat16 and name != "to_copy":
            self._emit_cast(node.name, node.name, torch.bfloat16)

    def _emit_cast(self, name: str, source: str, dtype: torch.dtype) -> dict[str, str]:
        arguments = {"x": {"node": source}, "dtype": DTYPE_NAMES[dtype]}
        self.nodes.append({"name": name, "op": "to_copy", "arguments": arguments})
        return {"node": name}

    def _serialize_value(self, value: Any, dtype: torch.dtype | None = None) -> Any:
        """Return `value` as JSON, with each tensor in it cast to `dtype` if that is given."""
        if isinstance(value, list | tuple):
            return [self._serialize_value(item, dtype) for item in value]
        if not isinstance(value, Node):
            return DTYPE_NAMES.get(value, value) if isinstance(value, torch.dtype) else value
        stored_dtype = get_dtype(value.meta.get("val"))
        if value in self.folded_values:
            dtype = dtype or stored_dtype
            constant = self.folded_values[value]
            if constant.is_floating_point():
                constant = constant.float()
            self.constants[value.name] = constant.numpy()
            stored_dtype = constant.dtype
        if dtype and DTYPE_NAMES.get(dtype, "float32") != DTYPE_NAMES.get(stored_dtype):
            return self._emit_cast(f"{value.name}_as_{DTYPE_NAMES[dtype]}", value.name, dtype)
        return {"node": value.name}
