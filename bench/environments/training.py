"""Adds to a backend's environment what an adopted directory needs to train in one process.

That is the preparer's framework, the framework of the backend's `lower` entry, the library that writes
checkpoints, and the workload's dependencies. They are installed as one overlay. If the framework of `lower`
has an earlier Python, it has no build for the backend's, and so its environment gets the overlay.
"""

import re
import tempfile
from collections.abc import Mapping
from pathlib import Path

from adapters.errors import Unavailable
from bench.config import Interpreter
from bench.environments import overlays, script_metadata
from bench.environments.installation import Environment
from bench.environments.installer import Installer, Pins, get_package_name
from bench.environments.overlays import Overlay
from bench.environments.runtime import Runtime
from bench.environments.spec import EnvironmentSpec, WheelSelection
from bench.progress import Progress
from bench.registry import PREPARER, Backend, Framework

CHECKPOINT_PACKAGE = "safetensors"
CHECKPOINT_PIN = f"{CHECKPOINT_PACKAGE}==0.8.0"
CPU_LABEL = "+cpu"
RELEASE_PIN = re.compile(r"[\w-]+==[\d.]+(?=\+|$)")  # without its local label; not a nightly build


def ensure_training_runtime(
    backend: Backend,
    dependencies: tuple[str, ...],
    interpreters: Mapping[str, Interpreter | Unavailable],
    wheels: WheelSelection,
    progress: Progress,
    scratch_directory: Path | None = None,
) -> Runtime:
    """Raise `Unavailable` if it cannot be installed.

    What an interpreter from `--python` lacks is installed in `scratch_directory`, since that can change.
    """
    base = min(backend.frameworks, key=lambda each: [int(part) for part in each.python.split(".")[:2]])
    interpreter = _get_interpreter(base, interpreters)
    has_cuda = _has_cuda(_get_interpreter(backend.framework, interpreters))
    base_pins = Runtime(interpreter).read_pins()
    packages, _ = script_metadata.split_requirements(dependencies)
    has_checkpoint_library = CHECKPOINT_PACKAGE in map(get_package_name, packages)
    additions = {} if has_checkpoint_library else {CHECKPOINT_PACKAGE: CHECKPOINT_PIN}
    preferred_pins: Pins = {}
    for framework in (PREPARER, *(each for each in backend.frameworks if each is not base)):
        pins = Runtime(_get_interpreter(framework, interpreters)).read_pins()
        additions |= _select_framework_pins(framework, pins, wheels)
        preferred_pins |= pins
    if preparer_overlay := overlays.ensure_overlay(PREPARER, dependencies, interpreters, progress):
        preferred_pins |= preparer_overlay.pins
    missing_pins = [pin for name, pin in additions.items() if name not in base_pins]
    if not interpreter.is_managed:
        # Unless the backend reads the graph, this interpreter has already imported the workload file.
        missing_packages = (entry for entry in packages if get_package_name(entry) not in base_pins)
        packages = tuple(missing_packages) if backend.needs_graph else ()
    requirements = tuple(sorted([*missing_pins, *packages]))
    if not requirements:
        return Runtime(interpreter)

    def populate(directory: Path) -> None:
        installer = Installer(interpreter.python, directory, wheels.is_for_cpu, progress)
        available_pins = [_select_available_pin(installer, pin) for pin in missing_pins]
        overlays.install_packages(
            installer,
            base,
            sorted([*available_pins, *packages]),
            base_pins=base_pins,
            preferred_pins=preferred_pins,
            has_cuda=has_cuda,
        )

    try:
        if isinstance(interpreter, Environment):
            key = requirements if has_cuda == _has_cuda(interpreter) else (*requirements, f"{has_cuda=}")
            overlay = overlays.ensure_cached_overlay(interpreter.spec, key, populate, progress)
        else:
            overlay = Overlay(Path(tempfile.mkdtemp(dir=scratch_directory)))
            populate(overlay.directory)
    except (Unavailable, OSError, ImportError) as error:  # an offline server has no uv
        where = f"beside {base.name}" if interpreter.is_managed else f"in {interpreter.python}"
        raise Unavailable(
            f"training needs {', '.join(requirements)} {where}, and the installation failed ({error})"
        ) from error
    return Runtime(interpreter, overlay)


def _has_cuda(interpreter: Interpreter) -> bool:
    return interpreter.spec.has_cuda if isinstance(interpreter, Environment) else True


def _get_interpreter(
    framework: Framework, interpreters: Mapping[str, Interpreter | Unavailable]
) -> Interpreter:
    interpreter = interpreters[framework.name]
    if isinstance(interpreter, Unavailable):
        raise interpreter
    return interpreter


def _select_framework_pins(framework: Framework, installed_pins: Pins, wheels: WheelSelection) -> Pins:
    """Return the installed releases of `framework`. The pinned one replaces a build that no index has."""
    pins = {}
    for name in framework.versioned:
        release_match = RELEASE_PIN.match(installed_pins.get(name, ""))
        pin = release_match[0] if release_match else _get_default_pin(framework, name)
        pins[name] = pin + CPU_LABEL if wheels.is_for_cpu and name in framework.cpu_builds else pin
    return pins


def _get_default_pin(framework: Framework, name: str) -> str:
    return f"{name}=={EnvironmentSpec(framework).main_versions[name]}"


def _select_available_pin(installer: Installer, pin: str) -> str:
    """Replace a version of the preparer that has no wheel for this Python with the newest that has one."""
    name = get_package_name(pin)
    if name not in PREPARER.versioned:
        return pin
    options = ("--no-deps", f"--only-binary={name}")
    try:
        installer.resolve_pins([pin.removesuffix(CPU_LABEL)], {}, *options)
    except Unavailable:
        upper_bound = _get_default_pin(PREPARER, name).replace("==", "<=")
        release_pin = installer.resolve_pins([upper_bound], {}, *options)[name].partition("+")[0]
        return release_pin + CPU_LABEL if pin.endswith(CPU_LABEL) else release_pin
    return pin
