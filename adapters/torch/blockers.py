"""Describes why a backend refuses a workload: every blocker, each with its source locations.

Compilers discard those locations, so they are found again by observing one eager step.
"""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch._subclasses.fake_tensor import DataDependentOutputException, DynamicOutputShapeException
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from ..errors import Unsupported
from ..job import Job
from ..workspace import Workspace
from .passes.context import Decompositions
from .tracing import make_traceable
from .workload.objective import create_objective
from .workload.source_locations import locate_caller, locate_error

# From an operator and its positional arguments to the name of a blocker, or None.
CallClassifier = Callable[[Any, Any], str | None]

DATA_DEPENDENCE_ERRORS = (
    GuardOnDataDependentSymNode,
    DataDependentOutputException,
    DynamicOutputShapeException,
)
DATA_DEPENDENCE_BLOCKER = "a branch or shape depends on the data, and a graph is fixed"
MAX_LOCATION_COUNT = 4  # for each blocker
MAX_BLOCKER_COUNT = 8
LOCATION_KEY = "stepbench_location"  # in an autograd node's metadata


def get_operator_name(operator: Any, args: Any = ()) -> str:
    return str(operator.overloadpacket)


def describe_operators(
    job: Job,
    names: Iterable[str],
    decompositions: Decompositions,
    classify_call: CallClassifier = get_operator_name,
) -> str:
    """Return each of `names` with the source locations of the calls that `classify_call` gives that name."""
    locations = _locate_calls(job, decompositions, classify_call)
    unknown = [job.workspace.workload_file.name]
    return "; ".join(
        f"{name} at {_join_distinct(locations.get(name, unknown))}" for name in sorted(set(names))
    )


def describe_data_dependence(job: Job, error: BaseException) -> str:
    """Return the location of `error`, at which the trace ended, and those of other data-dependent calls."""
    locations = _locate_calls(job, {}, _classify_data_dependence).get(DATA_DEPENDENCE_BLOCKER, [])
    # A location inside a library ends with "(LayerName)". Libraries often skip such calls while traced.
    user_locations = [location for location in locations if not location.endswith(")")]
    error_location = locate_error(job.workspace, error)
    return f"{_join_distinct([error_location, *user_locations])}: {DATA_DEPENDENCE_BLOCKER}"


def refuse_blockers(blockers: list[str]) -> None:
    """Raise `Unsupported` unless `blockers`, one of the lists in `spec.blockers`, is empty."""
    if blockers:
        raise Unsupported(
            f"a fixed graph cannot reproduce {_join_distinct(blockers, '; ', MAX_BLOCKER_COUNT)}"
        )


@contextlib.contextmanager
def guard_trace(job: Job) -> Iterator[None]:
    """Make the model traceable, and raise `Unsupported` if the trace depends on the data."""
    try:
        with make_traceable(job.workspace, job.spec):
            yield
    except DATA_DEPENDENCE_ERRORS as error:
        raise Unsupported(describe_data_dependence(job, error)) from error


def _classify_data_dependence(operator: Any, args: Any) -> str | None:
    if operator is torch.ops.aten.index.Tensor:
        is_dependent = any(index is not None and index.dtype == torch.bool for index in args[1])
    else:
        tags = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
        is_dependent = not tags.isdisjoint(operator.tags)
    return DATA_DEPENDENCE_BLOCKER if is_dependent else None


def _join_distinct(items: list[str], separator: str = " and ", max_count: int = MAX_LOCATION_COUNT) -> str:
    distinct = list(dict.fromkeys(items))
    if len(distinct) > max_count:
        distinct[max_count:] = [f"{len(distinct) - max_count} more"]
    return separator.join(distinct)


def _locate_calls(
    job: Job, decompositions: Decompositions, classify_call: CallClassifier
) -> dict[str, list[str]]:
    """Run one eager step, and return the source locations of its calls by the name from `classify_call`."""
    objective = create_objective(job)
    batch = [torch.tensor(array) for array in job.load_batch(0)]
    locator = _CallLocatorMode(job.workspace, decompositions, classify_call)
    with locator:
        with _AutogradLocationMode(job.workspace), make_traceable(job.workspace, job.spec):
            results = objective(*batch)
        if job.config.is_training:
            objective.get_backward()(results[0])
    return locator.locations


class _AutogradLocationMode(TorchFunctionMode):
    """Marks autograd's nodes, so that an operator of the backward pass has the location of its forward."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self.workspace = workspace

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        nodes = [leaf.grad_fn for leaf in tree_leaves(result) if torch.is_tensor(leaf)]
        location = None
        while nodes:
            node = nodes.pop()
            if node and LOCATION_KEY not in node.metadata:
                location = location or locate_caller(self.workspace)
                node.metadata[LOCATION_KEY] = location
                nodes += [predecessor for predecessor, _ in node.next_functions]
        return result


class _CallLocatorMode(TorchDispatchMode):
    def __init__(
        self, workspace: Workspace, decompositions: Decompositions, classify_call: CallClassifier
    ) -> None:
        super().__init__()
        self.workspace = workspace
        self.decompositions = decompositions
        self.classify_call = classify_call
        self.locations: dict[str, list[str]] = {}

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if name := self.classify_call(func, args):
            node = torch._C._current_autograd_node()
            location = node.metadata.get(LOCATION_KEY) if node else locate_caller(self.workspace)
            self.locations.setdefault(name, []).append(location or self.workspace.workload_file.name)
        if func in self.decompositions:
            with self, contextlib.suppress(Exception):  # only to locate the operators that it calls
                self.decompositions[func](*args, **kwargs)
        return func(*args, **kwargs)
