"""The tables of `bench list` and `bench env`."""

__lazy_modules__ = ["bench.reporting.cell_text"]  # it imports pandas, which `bench env` does not need

import ast
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from rich import box
from rich.console import Group, RenderableType
from rich.table import Table

from bench.environments import cache, installation
from bench.environments.availability import find_unavailable_reason
from bench.environments.providers import select_provider
from bench.environments.spec import EnvironmentSpec, WheelSelection
from bench.registry import BACKENDS, FRAMEWORKS, WORKLOADS, Backend
from bench.reporting.cell_text import format_processor
from bench.system import hardware


def render_inventory(pythons: Mapping[str, Path], wheels: WheelSelection) -> RenderableType:
    workload_rows = [(name, _read_docstring(file)) for name, file in WORKLOADS.items()]
    backend_rows = [
        (
            backend.name,
            backend.path,
            ", ".join(backend.modes),
            backend.summary,
            _format_availability(backend, pythons, wheels),
        )
        for backend in BACKENDS.values()
    ]
    return Group(
        _render_table(("workload", "what it is"), workload_rows),
        "",
        _render_table(("backend", "path", "modes", "what it runs", "here"), backend_rows),
        "",
        _render_table(("device", "here"), _describe_devices().items()),
    )


def _read_docstring(file: Path) -> str:
    return ast.get_docstring(ast.parse(file.read_bytes())) or ""


def _describe_devices() -> dict[str, str]:
    descriptions = dict(hardware.detect_devices())
    descriptions["cpu"] = format_processor(descriptions["cpu"], hardware.read_cpu_id())
    for device, reason in hardware.DEVICE_ABSENCE_REASONS.items():
        descriptions.setdefault(device, f"unavailable: {reason}")
    return descriptions


def _format_availability(backend: Backend, pythons: Mapping[str, Path], wheels: WheelSelection) -> str:
    reasons = {device: find_unavailable_reason(backend, device) for device in hardware.detect_devices()}
    restrictions = [f"not on {device}: {reason}" for device, reason in reasons.items() if reason]
    if all(reasons.values()):
        return "; ".join(restrictions)
    providers = [select_provider(framework, pythons, wheels) for framework in backend.frameworks]
    if "cuda" in reasons and not reasons["cuda"] and not wheels.is_for_cpu:
        wheels = wheels.with_cuda([providers[0].name])
    is_installed = all(
        provider.name in pythons or _is_served(wheels.get_spec(provider)) for provider in providers
    )
    if not is_installed:
        state = "installs on first use"
    elif python := pythons.get(providers[0].name):
        state = f"uses {python}"
    else:
        state = "ready"
    return "; ".join([state, *restrictions])


def _is_served(spec: EnvironmentSpec) -> bool:
    return installation.is_built(installation.select_serving_spec(spec))


def render_environments(wheels: WheelSelection) -> RenderableType:
    entries = cache.list_entries()
    rows = []
    for entry in entries:
        state = f"stale: {entry.stale_reason}" if entry.stale_reason else "built"
        rows.append((entry.name, state, cache.format_disk_usage(entry.paths), entry.contents))
    for spec in map(wheels.get_spec, FRAMEWORKS.values()):
        if not _is_served(spec):
            rows.append((" ".join(spec.name_parts), "not built", "", str(spec)))
    footer = []
    if entries:
        cache_directory = installation.get_cache_directory()
        total = cache.format_disk_usage([cache_directory])
        footer += ["", f"{total} in all, with shared files counted once, in {cache_directory}"]
    if any(entry.stale_reason for entry in entries):
        footer.append("`bench env prune` removes the stale ones.")
    return Group(_render_table(("environment", "state", "disk", "holds"), rows), *footer)


def _render_table(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> Table:
    table = Table(*headers, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    table.columns[0].no_wrap = True
    for row in rows:
        table.add_row(*row)
    return table
