"""Finds the entry points of a workload file, and refuses the definitions that would be silently ignored."""

import functools
import math
import numbers
import re
from collections.abc import Container
from types import ModuleType
from typing import Any

from ...errors import BadWorkload
from ...step.options import StepOptions
from .references import DEFINITION_NODES, read_references

MAX_ACCUMULATION_STEPS = 64  # the micro-batches are unrolled in a compiled step
STEP_CONSTANTS = ("MAX_GRAD_NORM", "ACCUMULATION_STEPS")
# Each key replaces its value. A file may instead define the key as a function that its code calls.
ALTERNATIVES = {"compute_loss": "loss", "configure_optimizer": "optimizer"}
ENTRY_POINTS = ("model", "data", "test_data", "scheduler", *ALTERNATIVES, *ALTERNATIVES.values())
# For each entry point, the other names with its purpose, in lower case and without underscores.
SYNONYM_PATTERNS = {
    "loss": r"loss(fn|func|function)|criterion",
    "optimizer": r"optimiser",
    "compute_loss": r"(compute|calc|calculate)loss(es|fn)?",
    "configure_optimizer": r"(config|configure)optimi[sz]ers?",
    "scheduler": r"(configure)?(lr)?schedul(e|ers?)",
    "MAX_GRAD_NORM": r"(max)?(grad(ient)?clip(ping)?|clipgrad(ient)?s?)(norm|val)?"
    r"|maxgrad(ient)?norm|clipnorm",
    "ACCUMULATION_STEPS": r"(num|n)?(grad(ient)?)?acc(um(ulat(e|ion))?)?steps?"
    r"|grad(ient)?accum(ulation)?|accumulategradbatches",
}
ORDINARY_WORDS = ("optimize", "optimized", "scheduled")  # one edit away from an entry point
MIN_TYPO_LENGTH = 9  # a shorter name, such as `loss`, is one edit away from ordinary words


class LiveWorkload(ModuleType):
    """The workload of `compile_step`. It has no source, and its model stays as the user has set it up."""


def get_entry_point(workload: ModuleType, name: str) -> Any:
    """Return the file's callable `name`, unless it has none, or its code calls that."""
    function = getattr(workload, name, None)
    is_entry_point = callable(function) and (
        type(workload) is LiveWorkload or _is_entry_point(workload, name)
    )
    return function if is_entry_point else None


@functools.cache
def _is_entry_point(workload: ModuleType, name: str) -> bool:
    if name not in ALTERNATIVES:
        return not is_used(workload, name)
    replaced_name = ALTERNATIVES[name]
    if not callable(getattr(workload, replaced_name, None)):
        code = getattr(getattr(workload, name), "__code__", None)
        return not _refers_to(workload, "model", name) or bool(code and code.co_varnames[:1] == ("model",))
    return _refers_to(workload, name, replaced_name) and not _refers_to(workload, replaced_name, name)


def _refers_to(workload: ModuleType, name: str, other_name: str) -> bool:
    references = read_references(workload)
    if other_name in references.find_reachable_names([name]):
        return True
    code = getattr(getattr(workload, name, None), "__code__", None)
    return bool(code and references.is_imported(name) and other_name in code.co_names)


@functools.cache
def is_used(workload: ModuleType, name: str, entry_points: tuple[str, ...] = ENTRY_POINTS) -> bool:
    """Return whether one of `entry_points`, or a statement that runs at import, refers to `name`."""
    references = read_references(workload)
    statements = [
        node
        for node in references.statements
        if not isinstance(node, DEFINITION_NODES) and node not in references.bindings.get(name, [])
    ]
    is_used_at_import = name in references.find_reachable_names([], statements)
    return is_used_at_import or any(
        _refers_to(workload, other, name) for other in entry_points if other != name
    )


def refuse_ignored_definitions(workload: ModuleType) -> None:
    references = read_references(workload)
    for name, replaced_name in ALTERNATIVES.items():
        is_defined = name in references.bindings and callable(getattr(workload, name, None))
        if is_defined and not (
            get_entry_point(workload, name)
            or is_used(workload, name)
            or _refers_to(workload, replaced_name, name)
        ):
            raise BadWorkload(
                f"the file has both {replaced_name}() and {name}(), and neither calls the other. Remove one"
            )
    if hasattr(type(getattr(workload, "scheduler", None)), "step") and not is_used(workload, "scheduler"):
        raise BadWorkload(
            "`scheduler` is an instance that nothing steps. Define scheduler(optimizer) instead"
        )
    for name in references.bindings:
        entry_point = _find_intended_name(workload, name)
        if entry_point and not is_used(workload, name):
            remedy = (
                f"Rename it to {entry_point}" if entry_point.isupper() else f"Define {entry_point}() instead"
            )
            raise BadWorkload(f"`{name}` is defined, and would not be applied. {remedy}")


def _find_intended_name(workload: ModuleType, name: str) -> str | None:
    """Return the entry point or constant that the file lacks, and of which `name` is a near miss."""
    value = getattr(workload, name, None)
    is_imported_class = isinstance(value, type) and read_references(workload).is_imported(name)
    if name in (*ENTRY_POINTS, *STEP_CONSTANTS, *ORDINARY_WORDS) or name.startswith("_") or is_imported_class:
        return None
    normalized_name = _normalize_name(name)
    for intended_name, pattern in SYNONYM_PATTERNS.items():
        pair = next((pair for pair in ALTERNATIVES.items() if intended_name in pair), [intended_name])
        if any(hasattr(workload, each) for each in pair):
            continue
        if intended_name in STEP_CONSTANTS:
            has_expected_type = _is_number(value)
        else:  # an instance of a scheduler is not callable
            has_expected_type = callable(value) or hasattr(type(value), "step")
        is_typo = _is_typo(normalized_name, _normalize_name(intended_name))
        if has_expected_type and (is_typo or re.fullmatch(pattern, normalized_name)):
            return intended_name
    return None


def _normalize_name(name: str) -> str:
    return name.lower().replace("_", "")


def _is_typo(name: str, intended_name: str) -> bool:
    """Return whether at most one insertion, deletion, substitution or transposition separates the names."""
    start = 0
    while start < len(name) and name[start] == intended_name[start : start + 1]:
        start += 1
    actual, expected = name[start:], intended_name[start:]
    return len(intended_name) >= MIN_TYPO_LENGTH and (
        expected in (actual[1:], actual[1::-1] + actual[2:]) or expected[1:] in (actual, actual[1:])
    )


def read_step_options(workload: ModuleType, ignored_names: Container[str] = ()) -> StepOptions:
    """Return the options that the file's constants set, except for those in `ignored_names`."""
    constants = {name: value for name, value in vars(workload).items() if name not in ignored_names}
    step_count, max_norm = constants.get("ACCUMULATION_STEPS", 1), constants.get("MAX_GRAD_NORM")
    is_integer = _is_number(step_count) and isinstance(step_count, numbers.Integral)
    if not (is_integer and 1 <= step_count <= MAX_ACCUMULATION_STEPS):
        raise BadWorkload(
            f"ACCUMULATION_STEPS must be an integer from 1 to {MAX_ACCUMULATION_STEPS}, "
            f"not {step_count!r:.40}"
        )
    if max_norm is not None and not (_is_number(max_norm) and 0 < max_norm < math.inf):
        raise BadWorkload(
            f"MAX_GRAD_NORM must be a positive, finite number, or None for no clipping, not {max_norm!r:.40}"
        )
    return StepOptions(int(step_count), None if max_norm is None else float(max_norm))


def _is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)
