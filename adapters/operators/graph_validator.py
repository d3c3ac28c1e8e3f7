"""Validates a batch on the host, for the backends that run the exported graph without torch.

They compute int64 in 32 bits and do not check indices. So the nodes that depend on no trained
parameter, and that lead to an integer operand, are evaluated here in NumPy.
"""

import json
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..arrays import Array, State, load_arrays
from ..bounds import Constraint, IndexRange, InvalidBatch, NonzeroDivisor, describe_violation
from ..job import Job
from ..shapes.mix import get_shape
from ..shapes.table import ShapeTable
from ..workspace import get_constants_file
from .host import HostOperators
from .reductions import Reductions
from .table import INDEX_SIZES

Graph = dict[str, Any]  # as torch/graph_export/serialization.py writes it
Node = dict[str, Any]
Values = dict[str, Any]  # by node name: an array, or a list of arrays
BATCH_COUNTER = "num_batches_tracked"  # BatchNorm's, which no traced step reads
VIEW_OPERATORS = ("view", "clone", "permute")
INT32 = np.iinfo(np.int32)


class GraphValidator:
    def __init__(self, job: Job, has_int64: bool = False, max_exact_integer: int | None = None) -> None:
        """With `has_int64`, the backend's integers do not overflow, and only constraints are checked.

        With `max_exact_integer`, it may round any integer of a greater magnitude, and does not wrap around.
        """
        shapes = job.spec.shapes
        batches = {
            shape_index: job.load_batch(batch_index)
            for shape_index, batch_index in enumerate(shapes.first_batches if shapes else [0])
            if job.workspace.get_graph_file(job.config, shape_index).exists()  # see `write_validation_graph`
        }
        self.validators = ShapeTable(
            (get_shape(batch), _ShapeValidator(job, shape_index, batch, has_int64, max_exact_integer))
            for shape_index, batch in batches.items()
        )
        self.state_names = {name for validator in self.validators.values() for name in validator.state_names}
        # The integer buffers that it tracks, with their values before the next step.
        self.counters = {
            key: job.initial_state[key] for each in self.validators.values() for key in each.keys.values()
        }

    def validate(self, batch: Sequence[Array]) -> None:
        """Raise `InvalidBatch` unless the backend computes eager's integers. Call it for each micro-batch."""
        validator = self.validators[get_shape(batch)]
        validator.counters = {name: self.counters[key] for name, key in validator.keys.items()}
        validator.validate(batch)
        self.counters |= {key: validator.counters[name] for name, key in validator.keys.items()}

    def find_index_limits(self, batch: Sequence[Array]) -> dict[int, int] | None:
        """Return limits by column, such that any batch of this shape with indices in [0, limit) is valid.

        Return None if that takes `validate`, which must have accepted `batch`.
        """
        return self.validators[get_shape(batch)].find_index_limits()


class _ShapeValidator:
    def __init__(
        self,
        job: Job,
        shape_index: int,
        batch: Sequence[Array],
        has_int64: bool,
        max_exact_integer: int | None,
    ) -> None:
        self.wraps_around = max_exact_integer is None
        self.bounds = (-max_exact_integer, max_exact_integer) if max_exact_integer else (INT32.min, INT32.max)
        graph_file = job.workspace.get_graph_file(job.config, shape_index)
        graph = json.loads(graph_file.read_text())
        self.signature = job.spec.signature
        self.table = HostOperators(job)
        self.batch_names = graph["batch"]
        changing = {*job.spec.trained, *graph["buffers"]}
        self.constants = load_arrays(get_constants_file(graph_file))
        fixed = job.initial_state.keys() - changing  # beside a saved program, it holds only `state_names`
        self.constants |= {
            name: job.initial_state[key] for name, key in graph["state"].items() if key in fixed
        }
        example = self._select_counters(graph, job.initial_state, batch)
        self.keys = {name: graph["state"][name] for name in self.updates}  # in a state
        for node in graph["nodes"]:
            node["constraints"] = list(_get_constraints(node, example))
        inexact_dtypes = [np.int64, np.int32] if max_exact_integer else [] if has_int64 else [np.int64]
        int64_names = {name for name, value in example.items() if _has_dtype(value, inexact_dtypes)}
        self.boundary = _find_boundary(graph, int64_names)
        self.required = _find_required_names(graph["nodes"], self.boundary | set(self.updates.values()))
        self.nodes = [node for node in graph["nodes"] if node["name"] in self.required or node["constraints"]]
        self.constants = {name: array for name, array in self.constants.items() if name in self.required}
        self.state_names = {key for name, key in graph["state"].items() if name in self.constants}
        # A constant that fits is not scanned again for each batch.
        self.overflow_candidates = [
            name
            for name in example
            if name in int64_names & self.required
            and (name not in self.constants or _find_overflow(example[name], *self.bounds) is not None)
        ]

    def _select_counters(self, graph: Graph, state: State, batch: Sequence[Array]) -> Values:
        """Track each integer buffer whose update the host can evaluate. Return the values for `batch`."""
        self.updates = {
            name: graph["buffers"][key]["node"]
            for name, key in graph["state"].items()
            if key in graph["buffers"] and state[key].dtype.kind in "iu" and not key.endswith(BATCH_COUNTER)
        }
        while True:
            self.counters = {name: state[graph["state"][name]] for name in self.updates}
            example = self._evaluate_example(graph["nodes"], batch)
            if all(update in example for update in self.updates.values()):
                return example
            self.updates = {name: update for name, update in self.updates.items() if update in example}

    def _evaluate_example(self, nodes: list[Node], batch: Sequence[Array]) -> Values:
        """Evaluate every node that the host can, to learn its dtype and the batch columns that it reads."""
        values: Values = self.constants | self.counters | dict(zip(self.batch_names, batch, strict=True))
        self.columns = {name: {column} for column, name in enumerate(self.batch_names)}
        self.operators = {node["name"]: f"aten.{node['op']}" for node in nodes}
        for node in nodes:
            operands = _get_operands(node)
            # Products, convolutions and norms are too expensive for the host, and NumPy has no bfloat16.
            is_cheap = hasattr(Reductions, node["op"]) and node["arguments"].get("dtype") != "bfloat16"
            if is_cheap and all(name in values for name in operands):
                values[node["name"]] = self._evaluate_node(node, values)
                self.columns[node["name"]] = {
                    column for name in operands for column in self.columns.get(name, ())
                }
            else:
                values.pop(node["name"], None)  # a cast to bfloat16 reuses the name of its operand
        return values

    def validate(self, batch: Sequence[Array]) -> None:
        inputs = self.constants | self.counters | dict(zip(self.batch_names, batch, strict=True))
        exact = dict(inputs)
        for node in self.nodes:
            for name, constraint in node["constraints"]:
                if violation := constraint.find_violation(exact[name]):
                    raise InvalidBatch(self._describe_violation(violation, f"aten.{node['op']}", name))
            if node["name"] in self.required:
                exact[node["name"]] = self._evaluate_node(node, exact)
        for name in self.overflow_candidates:
            if (value := _find_overflow(exact[name], *self.bounds)) is not None:
                if self.wraps_around and self._matches_in_int32(inputs, exact):
                    break
                cause = "takes only 32-bit integers" if self.wraps_around else "rounds large integers"
                violation = f"this backend {cause}, and {value} is out of range {list(self.bounds)}"
                operator = self.operators.get(name, "the data")
                raise InvalidBatch(self._describe_violation(violation, operator, name))
        self.counters = {name: exact[update] for name, update in self.updates.items()}

    def find_index_limits(self) -> dict[int, int] | None:
        ranges = self.find_index_ranges()
        if ranges is None:
            return None
        return {column: min(each.size for each in column_ranges) for column, column_ranges in ranges.items()}

    def find_index_ranges(self) -> dict[int, list[IndexRange]] | None:
        """Return them by column, if each integer that matters is a view of an input, or a constant."""
        if self.updates or any(node["op"] == "rand" for node in self.nodes):
            return None
        sources = {name: column for column, name in enumerate(self.batch_names)}
        for node in self.nodes:
            if node["op"] in VIEW_OPERATORS and (source := node["arguments"]["x"]["node"]) in sources:
                sources[node["name"]] = sources[source]
        constraints = [constraint for node in self.nodes for constraint in node["constraints"]]
        exact_range = IndexRange(self.bounds[1], allows_negative=True)
        constraints += [(name, exact_range) for name in self.overflow_candidates]
        ranges: dict[int, list[IndexRange]] = {}
        for name, constraint in constraints:
            if name in sources and isinstance(constraint, IndexRange):
                ranges.setdefault(sources[name], []).append(constraint)
            elif self.columns.get(name):
                return None
        return ranges

    def _matches_in_int32(self, inputs: Values, exact: Values) -> bool:
        """Return whether wrapping around is harmless, as it is before a remainder by a power of two."""
        wrapped = {name: _wrap_to_int32(value) for name, value in inputs.items()}
        for node in self.nodes:
            for name, constraint in node["constraints"]:
                if constraint.find_violation(wrapped[name]):
                    return False
            if node["op"] == "rand" and node["name"] in self.required:
                wrapped[node["name"]] = exact[node["name"]]
            elif node["name"] in self.required:
                wrapped[node["name"]] = _wrap_to_int32(self._evaluate_node(node, wrapped))
        return all(np.array_equal(wrapped[name], exact[name]) for name in self.boundary)

    def _evaluate_node(self, node: Node, values: Values) -> Any:
        arguments = {
            key: _substitute_values(value, values)
            for key, value in node["arguments"].items()
            if key != INDEX_SIZES
        }
        with np.errstate(all="ignore"):
            return getattr(self.table, node["op"])(**arguments)

    def _describe_violation(self, violation: str, operator: str, name: str) -> str:
        return describe_violation(violation, operator, self.signature, self.columns.get(name, ()))


def _find_boundary(graph: Graph, int64_names: set[str]) -> set[str]:
    """Return the int64 values at the boundary of the integer arithmetic. Inside it, overflows may cancel."""
    outputs = [*graph["results"], *graph["buffers"].values()]
    boundary = int64_names.intersection(_get_names(outputs))
    for node in graph["nodes"]:
        operands = int64_names.intersection(_get_operands(node))
        if node["name"] not in int64_names:
            boundary |= operands
        elif node["op"] == "to_copy" and not operands:  # from a float, XLA saturates and does not wrap
            boundary.add(node["name"])
    return boundary


def _find_required_names(nodes: list[Node], roots: set[str]) -> set[str]:
    """Return `roots`, the constrained operands, and all the values that those are computed from."""
    required = roots | {name for node in nodes for name, _ in node["constraints"]}
    for node in reversed(nodes):
        if node["name"] in required:
            required.update(_get_operands(node))
    return required


def _get_constraints(node: Node, example: Values) -> Iterator[tuple[str, Constraint]]:
    """Yield the constraints on those of the node's operands that the host can evaluate."""
    arguments = node["arguments"]
    if INDEX_SIZES in arguments:
        operand = next(arguments[key] for key in ("indices", "index", "target", "x") if key in arguments)
        allows_negative = node["op"] == "index"
        for name, size in zip(_get_names(operand), arguments[INDEX_SIZES], strict=True):
            if name in example:
                yield name, IndexRange(size, allows_negative, arguments.get("ignore_index"))
    elif node["op"] in ("floor_divide", "remainder"):
        for name in _get_names(arguments["other"]):
            if name in example and example[name].dtype.kind in "iu":
                yield name, NonzeroDivisor()


def _get_operands(node: Node) -> list[str]:
    return _get_names(list(node["arguments"].values()))


def _get_names(argument: Any) -> list[str]:
    if isinstance(argument, list):
        return [name for item in argument for name in _get_names(item)]
    return [argument["node"]] if isinstance(argument, dict) else []


def _substitute_values(argument: Any, values: Values) -> Any:
    if isinstance(argument, list):
        return [_substitute_values(item, values) for item in argument]
    return values[argument["node"]] if isinstance(argument, dict) else argument


def _has_dtype(value: Any, dtypes: Sequence[Any]) -> bool:
    return any(array.dtype in dtypes for array in (value if isinstance(value, list) else [value]))


def _find_overflow(value: Any, lowest: int, highest: int) -> int | None:
    for array in value if isinstance(value, list) else [value]:
        if array.dtype.kind == "i" and array.size:
            for extreme in (int(array.max()), int(array.min())):
                if not lowest <= extreme <= highest:
                    return extreme
    return None


def _wrap_to_int32(value: Any) -> Any:
    if isinstance(value, list):
        return [_wrap_to_int32(item) for item in value]
    return value.astype(np.int32).astype(np.int64) if value.dtype == np.int64 else value
