"""The commands under `bench env`."""

__lazy_modules__ = [
    "adapters.errors",
    "bench",
    "bench.environments",
    "bench.reporting",
    "bench.reporting.progress",
    "bench.system",
]

import itertools
from collections.abc import Mapping, Sequence
from typing import Annotated

import typer

from adapters.errors import Unavailable
from bench import registry
from bench.cli.options import CpuWheelsOption, PinsOption
from bench.config import Interpreter
from bench.environments import cache, installation, overlays, spec, training, workload_file
from bench.reporting import inventory, terminal
from bench.reporting.progress import TerminalProgress
from bench.system import hardware, locks

app = typer.Typer(help="List, build or remove the frameworks' environments.")


@app.callback(invoke_without_command=True)
def list_by_default(context: typer.Context, cpu_wheels: CpuWheelsOption = False) -> None:
    if context.invoked_subcommand is None:
        list_environments(cpu_wheels)


@app.command("list")
def list_environments(cpu_wheels: CpuWheelsOption = False) -> None:
    """Show which environments are built, what each holds, and the disk that it takes."""
    wheels = spec.parse_wheel_options((), cpu_wheels).with_devices(hardware.detect_devices())
    terminal.create_console().print(inventory.render_environments(wheels))


@app.command("build")
def build_environments(
    names: Annotated[
        list[str] | None,
        typer.Argument(help="Frameworks (default: all), and any FILE.py whose dependencies to add."),
    ] = None,
    devices: Annotated[
        list[str] | None,
        typer.Option("--device", metavar="cpu|cuda|tpu", help="Build for it. Default: every device found."),
    ] = None,
    pins: PinsOption = None,
    cpu_wheels: CpuWheelsOption = False,
    is_for_adoption: Annotated[
        bool, typer.Option("--adopt", help="Also install what `bench adopt` adds to them for training.")
    ] = False,
) -> None:
    """Build environments now, and not on first use."""
    wheels = spec.parse_wheel_options(pins or (), cpu_wheels)
    wheels.validate_devices(devices or ())
    workloads = [workload_file.read_workload(name) for name in names or () if name.endswith(".py")]
    named_frameworks = [registry.get_framework(name) for name in names or () if not name.endswith(".py")]
    frameworks = named_frameworks or list(registry.FRAMEWORKS.values())
    device_wheels = wheels.with_devices(devices or hardware.detect_devices())
    backends = [backend for backend in registry.BACKENDS.values() if backend.framework in frameworks]
    adopted_backends = [backend for backend in backends if is_for_adoption and "train" in backend.modes]
    if workloads or is_for_adoption:
        frameworks.append(registry.PREPARER)
    specs = [device_wheels.get_spec(framework) for framework in frameworks]
    # A framework that only lowers for another runs on the CPU.
    lowering_frameworks = [framework for backend in backends for framework in backend.frameworks[1:]]
    specs += [wheels.get_spec(framework) for framework in lowering_frameworks if framework not in frameworks]

    with TerminalProgress(terminal.create_console()) as progress, locks.lock_machine(progress.print_message):
        interpreters = installation.ensure_environments(specs, progress)
        has_failed = not _build_overlays(interpreters, workloads, adopted_backends, wheels, progress)
        if not has_failed and any(each.has_cuda for each in specs):
            # A CPU run takes an environment without CUDA if there is one, and so that needs the overlays too.
            cpu_specs = [wheels.get_spec(each.framework) for each in specs]
            interpreters = installation.ensure_environments(cpu_specs, progress)
            has_failed = not _build_overlays(interpreters, workloads, adopted_backends, wheels, progress)
    terminal.create_console().print(inventory.render_environments(device_wheels))
    raise typer.Exit(1 if has_failed else 0)


def _build_overlays(
    interpreters: Mapping[str, Interpreter | Unavailable],
    workloads: Sequence[workload_file.Workload],
    adopted_backends: Sequence[registry.Backend],
    wheels: spec.WheelSelection,
    progress: TerminalProgress,
) -> bool:
    """Return whether all environments and overlays are built."""
    is_complete = not any(isinstance(interpreter, Unavailable) for interpreter in interpreters.values())
    frameworks = [each for each in map(registry.get_framework, interpreters) if each.imports_workload]
    for workload, framework in itertools.product(workloads, frameworks):
        progress.subject = workload.name
        try:
            overlays.ensure_overlay(framework, workload.dependencies, interpreters, progress)
        except Unavailable as error:
            progress.print_message(f"{workload.file.name}: {error}")
            is_complete = False
    all_dependencies = [workload.dependencies for workload in workloads] or [()]
    for backend, dependencies in itertools.product(adopted_backends, all_dependencies):
        progress.subject = backend.name
        try:
            training.ensure_training_runtime(backend, dependencies, interpreters, wheels, progress)
        except Unavailable as error:
            progress.print_message(f"{backend.name}: {error}")
            is_complete = False
    return is_complete


@app.command("remove")
def remove_environments(frameworks: list[str]) -> None:
    """Remove all environments of these frameworks. The next run that needs one builds it again."""
    console = terminal.create_console()
    names = [registry.get_framework(name).name for name in frameworks]
    with locks.lock_machine(console.print):
        is_removed_by_name = {name: cache.remove_environments(name, console.print) for name in names}
    for name, is_removed in is_removed_by_name.items():
        console.print(f"{name}: {'removed' if is_removed else 'was not built'}")
    if any(is_removed_by_name.values()):
        console.print(cache.format_uv_cache_hint(), soft_wrap=True)


@app.command("prune")
def prune_environments() -> None:
    """Remove stale environments: half built, of another release, or made on request and long unused."""
    console = terminal.create_console()
    with locks.lock_machine(console.print):
        has_removed = cache.prune_environments(console.print)
        message = cache.format_uv_cache_hint() if has_removed else "No environment is stale."
        console.print(message, soft_wrap=True)
