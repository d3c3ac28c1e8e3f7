"""Finds which Python variables a step's results depend on, by replacing their values with a poison."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from ...workspace import Workspace
from ..workload.source_locations import locate_caller, locate_error
from .mutables import MISSING
from .snapshot import Variable

MAX_REPORTED_COUNT = 3
BINARY_METHODS = "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift"
PROPAGATING_METHODS = [f"{side}{name}" for name in BINARY_METHODS.split() for side in ("", "r")]
PROPAGATING_METHODS += ["neg", "pos", "abs", "invert", "round", "eq", "ne", "lt", "le", "gt", "ge"]
PROPAGATING_METHODS += ["call", "next", "getitem", "setitem", "delitem"]
ESCAPING_METHODS = ["bool", "int", "float", "complex", "index", "len", "iter", "contains", "hash", "array"]


class PoisonEscape(BaseException):
    """The poison reached a branch, a conversion or a tensor. The user's `except Exception` lets this pass."""


class Poison:
    """Whatever is computed from it is poison too, so state that only feeds logs never escapes."""

    def __init__(self, workspace: Workspace, description: str = "a value") -> None:
        self._workspace = workspace
        self._description = description  # of what it replaces
        self._first_use: str | None = None

    def _propagate(self, *_: Any, **__: Any) -> "Poison":
        self._first_use = self._first_use or locate_caller(self._workspace)
        return self

    def _escape(self, *_: Any, **__: Any) -> NoReturn:
        self._propagate()
        raise PoisonEscape(f"{self._description} ({self._first_use})")

    def __getattr__(self, name: str) -> "Poison":
        if name.startswith("__"):
            raise AttributeError(name)
        return self._propagate()

    def __format__(self, _: str) -> str:
        return "?"

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> "Poison":
        poison = next(leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, cls))
        name = getattr(func, "__name__", "")
        is_in_place = name.endswith("_") and (not name.endswith("__") or name.startswith(("__i", "__set")))
        if (is_in_place and args[0] is not poison) or (kwargs or {}).get("out") is not None:
            poison._escape()
        return poison._propagate()


for _names, _method in ((PROPAGATING_METHODS, Poison._propagate), (ESCAPING_METHODS, Poison._escape)):
    for _name in _names:
        setattr(Poison, f"__{_name}__", _method)


@contextlib.contextmanager
def replace_variables(variables: Sequence[Variable], poison: Poison) -> Iterator[None]:
    references = [reference for variable in variables for reference in variable.references]
    originals = [namespace.read().get(key, MISSING) for namespace, key in references]
    for namespace, key in references:
        namespace.write(key, poison)
    try:
        yield
    finally:
        for (namespace, key), original in zip(references, originals, strict=True):
            namespace.write(key, original)


def find_influential_variables(
    workspace: Workspace,
    variables: Sequence[Variable],
    reset: Callable[[], None],
    run: Callable[[], list[Tensor]],
) -> list[str]:
    """Describe some of the variables that the results of `run` depend on, each with the line that uses it.

    The list is empty only if there is none.
    `reset` restores the state that `run` starts from, and is called last too.
    """
    if not variables:
        return []
    reset()
    expected = run()

    def bisect_group(group: Sequence[Variable]) -> Iterator[str]:
        reset()
        poison = Poison(workspace)
        try:
            with replace_variables(group, poison):
                torch.testing.assert_close(run(), expected, equal_nan=True)
            if all(variable.references for variable in group):
                return
            location = workspace.workload_file.name
        except (Exception, PoisonEscape) as error:
            location = poison._first_use or locate_error(workspace, error)
        is_found = False
        if len({variable.description for variable in group}) > 1:
            for half in (group[: len(group) // 2], group[len(group) // 2 :]):
                for description in bisect_group(half):
                    is_found = True
                    yield description
        if not is_found:  # one variable, or several that matter only together
            yield f"{group[0].description} ({location})"

    found: dict[str, str] = {}
    for description in bisect_group(sorted(variables, key=lambda variable: variable.description)):
        found.setdefault(description.partition(" (")[0], description)
        if len(found) == MAX_REPORTED_COUNT:
            break
    reset()
    return list(found.values())
