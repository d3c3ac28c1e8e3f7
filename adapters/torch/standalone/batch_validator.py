"""Validates a batch on the host, for the backends whose environment has torch.

Compiled code clamps an index that is out of range, reads out of bounds or aborts. So one eager forward pass
is traced, and the calls that compute indices from the batch are replayed on every batch. Only a batch that
fails the replay costs a whole forward pass, and it is refused only if eager PyTorch raises on it.
"""

import collections
import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from ...arrays import Array, State
from ...bounds import Constraint, IndexRange, InvalidBatch, NonzeroDivisor, describe_violation
from ...errors import summarize_error
from ...job import Job
from ...shapes.mix import get_shape
from ...step.batch_signature import BatchSignature
from ..python_state.snapshot import Snapshot
from ..python_state.storages import bind_arguments, get_storage_id, get_storage_ids, list_mutated_tensors
from ..workload.objective import create_objective
from ..workload.source_locations import locate_error

MAX_TRACE_COUNT = 16  # one for each path through the model's data-dependent branches
MAX_TRACED_SHAPE_COUNT = 512  # the least recently used shape is traced again
# The results of these are too expensive for the host, even if they depend on no parameter.
EXPENSIVE_OPERATORS = {"mm", "bmm", "addmm", "baddbmm", "convolution", "cdist_forward", "euclidean_dist"}
DIVISION_OPERATORS = {"div", "floor_divide", "remainder", "fmod"}

Buffers = dict[str, Tensor]


class BatchValidator:
    def __init__(self, job: Job) -> None:
        self.job = job
        self.objective = create_objective(job.replace_config(precision="fp32"))
        # Their values before the next step. One may be a counter that indexes a table.
        self.counters = {name: job.initial_state[name] for name in self._get_integer_buffers()}
        # A trace holds sizes as constants, so each shape has its traces.
        self.get_traces = functools.lru_cache(MAX_TRACED_SHAPE_COUNT)(
            lambda _: collections.deque[_Trace](maxlen=MAX_TRACE_COUNT)
        )
        example = job.load_batch(0)
        self.get_traces(get_shape(example)).append(self._trace_forward(example))

    def validate(self, batch: Sequence[Array]) -> None:
        """Raise `InvalidBatch` if eager PyTorch rejects an integer operand. Call it once per micro-batch."""
        violation = ""
        traces = self.get_traces(get_shape(batch))
        for trace in traces:
            try:
                updated = trace.replay(batch, self.counters)
                if updated is not None:
                    self.counters |= updated
                    return
            except InvalidBatch as error:
                violation = f"{error}. "
            except (IndexError, RuntimeError):  # a shape that depends on the data differs from the traced one
                continue
        try:
            traces.appendleft(self._trace_forward(batch))
        except Exception as error:
            location = locate_error(self.job.workspace, error)
            raise InvalidBatch(
                f"{violation}Eager PyTorch raises at {location}: {summarize_error(error)}"
            ) from error
        self.counters = {name: buffer.numpy().copy() for name, buffer in self._get_integer_buffers().items()}

    def find_index_limits(self, batch: Sequence[Array]) -> dict[int, int] | None:
        """Return limits by column, such that any batch of this shape with indices in [0, limit) is valid.

        Return None if that takes `validate`, which must have accepted `batch`.
        """
        traces = self.get_traces(get_shape(batch))
        return traces[0].find_index_limits() if len(traces) == 1 else None

    def _get_integer_buffers(self) -> Buffers:
        return {
            name: buffer
            for name, buffer in self.objective.model.named_buffers()
            if not buffer.is_floating_point() and not name.endswith("num_batches_tracked")  # BatchNorm's
        }

    def _trace_forward(self, batch: Sequence[Array]) -> "_Trace":
        inputs = [torch.tensor(array) for array in batch]
        all_buffers = set(self.objective.buffers())
        before = self._get_integer_buffers()
        for name, value in self.counters.items():
            before[name].data = torch.tensor(value)
        # This model shares the workload's globals with the one that trains, such as a step counter.
        user_globals = Snapshot(self.job.workspace, {}) if self.job.spec.has_python_state else None
        with torch.random.fork_rng(devices=[]), _Recorder() as recorder:
            self.objective(*inputs)
        if user_globals:
            user_globals.restore()
        calls = recorder.calls
        after = self._get_integer_buffers()

        changing = get_storage_ids(list(all_buffers - set(self.objective.buffers())))  # by assignment
        changing |= _find_mutated_state(calls, inputs)
        updates = {name: after[name] for name, buffer in before.items() if get_storage_id(buffer) in changing}
        while True:  # the host cannot track a buffer whose update reads an unknown value
            tracked = get_storage_ids([before[name] for name in updates])
            unknown = get_storage_ids(list(self.objective.parameters())) | (changing - tracked)
            unknown_at_end = _propagate_unknown(calls, unknown)
            known = {name: new for name, new in updates.items() if get_storage_id(new) not in unknown_at_end}
            if len(known) == len(updates):
                return _Trace(calls, inputs, before, updates, self.objective.signature)
            updates = known


@dataclasses.dataclass
class _Call:
    operator: Any
    args: Sequence[Any]
    kwargs: dict[str, Any]
    result: Any
    constraints: list[tuple[Tensor, Constraint]]
    is_computable: bool = False
    is_replayed: bool = False

    def get_read_storages(self) -> set[int]:
        return get_storage_ids((self.args, self.kwargs))

    def get_mutated_storages(self) -> set[int]:
        return get_storage_ids(list_mutated_tensors(self.operator, self.args, self.kwargs))

    def get_written_storages(self) -> set[int]:
        return get_storage_ids(self.result) | self.get_mutated_storages()


class _Recorder(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.calls: list[_Call] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        call = _Call(func, args, kwargs or {}, result=None, constraints=[])
        call.constraints = list(_get_constraints(call))
        call.result = func(*args, **call.kwargs)
        self.calls.append(call)
        return call.result


class _Trace:
    """The calls of one forward pass that constrain the batch, or that compute what those read.

    Dependencies are tracked by storage, so that a write through a view counts.
    """

    def __init__(
        self,
        calls: list[_Call],
        inputs: list[Tensor],
        buffers: Buffers,
        updates: Buffers,
        signature: BatchSignature,
    ) -> None:
        """`updates` holds the new values of those `buffers` that the forward pass changes."""
        self.inputs = inputs
        self.buffers = buffers
        self.updates = updates
        self.signature = signature
        self.columns = collections.defaultdict[int, set[int]](set)  # by storage, its source columns
        for column, tensor in enumerate(inputs):
            self.columns[get_storage_id(tensor)].add(column)
        computable = [call for call in calls if call.is_computable]
        for call in computable:
            sources = {column for storage in call.get_read_storages() for column in self.columns[storage]}
            for storage in call.get_written_storages():
                self.columns[storage] |= sources
        required = get_storage_ids([updates, [call.constraints for call in calls]])
        for call in reversed(computable):
            is_branch = isinstance(call.result, bool)
            if is_branch or call.get_written_storages() & required:
                call.is_replayed = True
                required |= call.get_read_storages()
        # The activations of a call that is not replayed are released.
        self.calls = [
            call if call.is_replayed else dataclasses.replace(call, args=(), kwargs={}, result=None)
            for call in calls
            if call.is_replayed or call.constraints
        ]

    def find_index_limits(self) -> dict[int, int] | None:
        """There are limits if each constrained operand is a view of an input, or a constant."""
        input_columns = {get_storage_id(tensor): column for column, tensor in enumerate(self.inputs)}
        buffer_storages = get_storage_ids(self.buffers)
        limits: dict[int, int] = {}
        for call in self.calls:
            if call.is_replayed:
                is_random = torch.Tag.nondeterministic_seeded in call.operator.tags
                is_branch = isinstance(call.result, bool)
                reads_buffer = call.get_read_storages() & buffer_storages
                if is_random or is_branch or reads_buffer or call.get_mutated_storages():
                    return None
            for operand, constraint in call.constraints:
                storage = get_storage_id(operand)
                if storage in input_columns and isinstance(constraint, IndexRange):
                    column = input_columns[storage]
                    limits[column] = min(constraint.size, limits.get(column, constraint.size))
                elif self.columns[storage] or storage in buffer_storages:
                    return None
        return limits

    def replay(self, batch: Sequence[Array], buffers: State) -> State | None:
        """Return the changed buffers, or None if `batch` takes another branch. May raise `InvalidBatch`."""
        values = {
            id(traced): torch.from_numpy(array) for traced, array in zip(self.inputs, batch, strict=True)
        }
        for name, value in buffers.items():
            values[id(self.buffers[name])] = (
                torch.tensor(value) if name in self.updates else torch.from_numpy(value)
            )

        def substitute_values(argument: Any) -> Any:
            if isinstance(argument, list | tuple):
                return [substitute_values(item) for item in argument]
            return values.get(id(argument), argument)

        for call in self.calls:
            for operand, constraint in call.constraints:
                if violation := constraint.find_violation(substitute_values(operand).numpy()):
                    operator = str(call.operator.overloadpacket)
                    columns = self.columns[get_storage_id(operand)]
                    raise InvalidBatch(describe_violation(violation, operator, self.signature, columns))
            if not call.is_replayed:
                continue
            kwargs = {name: substitute_values(value) for name, value in call.kwargs.items()}
            result = call.operator(*substitute_values(call.args), **kwargs)
            if isinstance(result, bool) and result != call.result:
                return None
            pairs = zip(tree_leaves(call.result), tree_leaves(result), strict=False)
            values |= {id(traced): value for traced, value in pairs if torch.is_tensor(traced)}
        return {name: substitute_values(update).numpy() for name, update in self.updates.items()}


def _propagate_unknown(calls: list[_Call], unknown: set[int]) -> set[int]:
    """Mark the calls that the host can compute, and drop constraints on other values.

    Return the storages that are unknown after the last call.
    """
    unknown = set(unknown)
    for call in calls:
        call.constraints = [pair for pair in call.constraints if get_storage_id(pair[0]) not in unknown]
        is_expensive = _get_operator_name(call.operator) in EXPENSIVE_OPERATORS
        call.is_computable = not (is_expensive or call.get_read_storages() & unknown)
        if not call.is_computable:
            unknown |= call.get_written_storages()
    return unknown


def _find_mutated_state(calls: list[_Call], inputs: list[Tensor]) -> set[int]:
    """Return the storages that outlive the forward pass, and that it changes in place."""
    temporary = get_storage_ids(inputs)
    mutated: set[int] = set()
    for call in calls:
        temporary |= get_storage_ids(call.result) - call.get_read_storages()
        mutated |= call.get_mutated_storages()
    return mutated - temporary


def _get_constraints(call: _Call) -> Iterator[tuple[Tensor, Constraint]]:
    name = _get_operator_name(call.operator)
    arguments = bind_arguments(call.operator, call.args, call.kwargs)
    source: Any = arguments.get("self")
    index: Any = arguments.get("index")
    target: Any = arguments.get("target")
    if name in ("embedding", "embedding_bag", "embedding_bag_forward_only", "embedding_renorm"):
        yield arguments["indices"], IndexRange(len(arguments.get("weight", source)))
    elif name in ("nll_loss_forward", "nll_loss2d_forward", "multi_margin_loss"):
        class_count = source.shape[min(source.ndim - 1, 1)]
        yield target, IndexRange(class_count, ignore_index=arguments.get("ignore_index"))
    elif name == "multilabel_margin_loss_forward":
        yield target, IndexRange(source.shape[-1], ignore_index=-1)
    elif name in ("index", "index_put", "index_put_impl"):
        dim = 0
        for index in arguments["indices"]:
            is_mask = index is not None and index.dtype in (torch.bool, torch.uint8)
            if index is not None and not is_mask:
                yield index, IndexRange(source.shape[dim], allows_negative=True)
            dim += index.ndim if is_mask else 1
    elif name in ("take", "put"):
        yield index, IndexRange(source.numel(), allows_negative=True)
    elif torch.is_tensor(index) and torch.is_tensor(source) and "dim" in arguments:
        # gather, scatter and index_*
        size = source.shape[arguments["dim"]] if source.ndim else 1
        yield index, IndexRange(size, allows_negative=name == "index_fill")
    elif name in DIVISION_OPERATORS and (name != "div" or arguments.get("rounding_mode")):
        divisor = arguments["other"]
        if torch.is_tensor(divisor) and not torch.result_type(source, divisor).is_floating_point:
            yield divisor, NonzeroDivisor()


def _get_operator_name(operator: Any) -> str:
    return operator.overloadpacket.__name__.strip("_")
