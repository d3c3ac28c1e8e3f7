"""Finds whether a workload's code applies `MAX_GRAD_NORM` or `ACCUMULATION_STEPS` during a step.

The source cannot tell: `optimizer()` may compute a learning rate from a constant, or store it for a hook.
"""

import ast
import contextlib
import inspect
import sys
from dataclasses import replace
from types import FrameType, ModuleType
from typing import Any
from unittest.mock import patch

from torch.nn.utils import clip_grad_norm_

from ...errors import BadWorkload
from ...job import Job
from ...spec import ModelProperties
from ...step.options import StepOptions
from ..eager import Eager
from ..python_state.snapshot import Snapshot
from ..workload.batches import clone_batch
from ..workload.entry_points import (
    ALTERNATIVES,
    MAX_ACCUMULATION_STEPS,
    STEP_CONSTANTS,
    get_entry_point,
    is_used,
    read_step_options,
)
from ..workload.loader import get_workload_module
from ..workload.objective import Objective
from ..workload.references import FUNCTION_NODES, read_references
from .workload_data import read_data

MAX_LOOKUP_DEPTH = 3  # as in `self.config.max_norm`
CLIPPING_CODE = inspect.unwrap(clip_grad_norm_).__code__


def resolve_step_options(job: Job, batch_size: int | None) -> StepOptions:
    """Return the options that the file's constants set, and that its code does not apply itself."""
    workload = get_workload_module()
    snapshot = Snapshot(job.workspace, {}, copies_tensors=False)
    holders = {
        name: [module for module in snapshot.user_modules.values() if vars(module).get(name) is value]
        for name in STEP_CONSTANTS
        if (value := getattr(workload, name, None)) is not None
    }
    holders = {
        name: modules for name, modules in holders.items() if len(modules) > 1 or is_used(workload, name)
    }
    applied = _find_applied_constants(job, batch_size, holders) if holders else set()
    if applied and any(get_entry_point(workload, name) for name in ALTERNATIVES):
        raise BadWorkload(
            f"your code applies {min(applied)} during a step, and stepbench applies it too. "
            "Remove that code, or rename the constant"
        )
    return replace(read_step_options(workload, applied), unapplied_constants=sorted(applied))


def _find_applied_constants(
    job: Job, batch_size: int | None, holders: dict[str, list[ModuleType]]
) -> set[str]:
    """Run plain eager steps, with each constant replaced in its `holders` by an object of unique identity."""
    workload = get_workload_module()
    markers = {name: _create_marker(getattr(workload, name)) for name in holders}
    capturing_functions = {name: _list_capturing_functions(workload, name) for name in holders}
    applied = {name for name in holders if _is_captured_at_import(workload, name)}

    def inspect_frame(frame: FrameType, event: str, _: Any) -> None:
        if event != "return":
            return
        code = frame.f_code
        if code is CLIPPING_CODE:
            applied.add("MAX_GRAD_NORM")
        values = _list_accessible_values(frame)
        for name, marker in markers.items():
            has_default = frame.f_globals is vars(workload) and code.co_name in capturing_functions[name]
            if has_default or any(value is marker for value in values):
                applied.add(name)

    period = getattr(workload, "ACCUMULATION_STEPS", 1)  # the code may clip only once in that many steps
    step_count = min(period, MAX_ACCUMULATION_STEPS) + 1 if isinstance(period, int) else 2
    with contextlib.ExitStack() as stack:
        stack.callback(Snapshot(job.workspace, {}).restore)
        data = read_data(job, batch_size, 1, 1, 1)
        for name, modules in holders.items():
            for module in modules:
                stack.enter_context(patch.object(module, name, markers[name]))
        float32_job = job.replace_config(precision="fp32", is_deterministic=False)
        eager = Eager(float32_job, Objective(float32_job, data.signature, ModelProperties(), data.batches[0]))
        stack.callback(sys.setprofile, sys.getprofile())
        sys.setprofile(inspect_frame)
        for _ in range(step_count):
            if not applied >= markers.keys():
                eager.step(clone_batch(data.batches[0]))
    return applied


def _create_marker(value: Any) -> Any:
    """Equal numbers may be one object, so the marker is an instance of a subclass."""
    return type("Marker", (type(value),), {})(value) if type(value) in (int, float) else value


def _list_accessible_values(frame: FrameType) -> list[Any]:
    """Return the frame's variables, and those globals, attributes and items whose names its code has."""
    code = frame.f_code
    keys = {*code.co_names, *(constant for constant in code.co_consts if isinstance(constant, str))}
    values = list(frame.f_locals.values())
    parents = [*values, frame.f_globals]
    for _ in range(MAX_LOOKUP_DEPTH):
        namespaces = [parent if type(parent) is dict else _get_attributes(parent) for parent in parents]
        parents = [
            namespace[key] for namespace in namespaces if namespace for key in keys if key in namespace
        ]
        values += parents
    return values


def _get_attributes(value: Any) -> Any:
    with contextlib.suppress(AttributeError):
        return object.__getattribute__(value, "__dict__")  # `vars` may run the object's `__getattr__`


# A marker cannot replace a value that was copied while the file was imported.


def _list_capturing_functions(workload: ModuleType, name: str) -> set[str]:
    """Return the functions with the constant `name` as a default, and for a constructor all methods."""
    names = set()
    for node in ast.walk(ast.Module(read_references(workload).statements, [])):
        if isinstance(node, ast.ClassDef):
            methods = [child for child in node.body if isinstance(child, FUNCTION_NODES)]
            if any(method.name == "__init__" and _has_default(method, name) for method in methods):
                names |= {method.name for method in methods}
        elif isinstance(node, FUNCTION_NODES) and _has_default(node, name):
            names.add(node.name)
    return names


def _has_default(function: ast.FunctionDef | ast.AsyncFunctionDef, name: str) -> bool:
    return _includes_name([*function.args.defaults, *function.args.kw_defaults], name)


def _is_captured_at_import(workload: ModuleType, name: str) -> bool:
    """Return whether a top-level call that creates a part of the step has the constant as an argument."""
    references = read_references(workload)
    roots = {"model", "loss", "compute_loss", "optimizer", "configure_optimizer"}
    return any(
        _includes_name([*node.value.args, *(keyword.value for keyword in node.value.keywords)], name)
        for target in roots | references.find_reachable_names(roots)
        if callable(getattr(workload, target, None))
        for node in references.bindings.get(target, [])
        if isinstance(node, ast.Assign) and isinstance(node.value, ast.Call)
    )


def _includes_name(nodes: list[Any], name: str) -> bool:
    return any(isinstance(node, ast.Name) and node.id == name for node in nodes)
