"""The code that an adopted directory receives."""

import ast
import functools
import importlib.util

import pytest

from bench.export.package import TEMPLATE_DIRECTORY, copy_adapters
from bench.registry import ADAPTERS_DIRECTORY, BACKENDS, FRAMEWORKS, PREPARER

PACKAGE = "stepbench_adapters"


def find_module_file(module):
    path = ADAPTERS_DIRECTORY.joinpath(*module.split(".")[1:])
    return next((file for file in (path / "__init__.py", path.with_suffix(".py")) if file.is_file()), None)


@functools.cache
def list_imported_modules(file, package):
    """Return the modules of `PACKAGE` that `file` imports at its top level."""
    modules = []
    for node in ast.parse(file.read_text()).body:
        if isinstance(node, ast.ImportFrom):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            modules += [base, *(f"{base}.{alias.name}" for alias in node.names)]
    return [module for module in modules if module.startswith(PACKAGE) and find_module_file(module)]


@pytest.mark.parametrize(
    "backend_name",
    ["torch-aoti", "torch-script", "xla-loop", "iree-torch", "iree-stablehlo", "megengine-dump", "jax-jit"],
)
def test_copied_adapters_include_all_imports(tmp_path, backend_name):
    backend = BACKENDS[backend_name]
    frameworks = [PREPARER, *backend.frameworks]
    copy_adapters(frameworks, tmp_path)
    entries = [backend.framework.resolve_entry(entry) for entry in (backend.run, backend.compile) if entry]
    entries += [frameworks[-1].resolve_entry(backend.lower.entry)] if backend.lower else []
    entries.append(f"{PACKAGE}.torch.live.step")
    pending = [entry.partition(":")[0] for entry in entries]
    pending += list_imported_modules(TEMPLATE_DIRECTORY / "train.py", package="")
    visited = set()
    while pending:
        module = pending.pop()
        if module not in visited:
            visited.add(module)
            file = find_module_file(module)
            assert (tmp_path / file.relative_to(ADAPTERS_DIRECTORY)).is_file(), module
            package = module if file.stem == "__init__" else module.rpartition(".")[0]
            pending += list_imported_modules(file, package)
    assert {name for name in FRAMEWORKS if (tmp_path / name).exists()} == {each.name for each in frameworks}
