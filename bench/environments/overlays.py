"""Installs a workload's dependencies in a directory that precedes an environment on a worker's `sys.path`.

The environment is not modified. The overlay holds only the packages that the environment lacks or has in an
incompatible version, and never another version of the framework itself.
"""

import hashlib
import subprocess
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from adapters.errors import Unavailable, summarize_error
from bench.config import Interpreter
from bench.environments import installation, script_metadata
from bench.environments.installation import Environment
from bench.environments.installer import Installer, Pins, read_requirements, write_requirements
from bench.environments.spec import EnvironmentSpec
from bench.environments.without_cuda import remove_cuda_pins
from bench.progress import Progress
from bench.registry import PREPARER, Framework

PINS_FILE = "added.txt"
PROBE_TIMEOUT_S = 60
PRINT_PYTHON_VERSION = "import sys; print(*sys.version_info[:3], sep='.', end='')"


@dataclass(frozen=True)
class Overlay:
    directory: Path

    @property
    def pins(self) -> Pins:
        return read_requirements(self.directory / PINS_FILE)

    @property
    def versions(self) -> dict[str, str]:
        return {name: pin.partition("==")[2] or "from a URL" for name, pin in self.pins.items()}


def ensure_overlay(
    framework: Framework,
    dependencies: tuple[str, ...],
    interpreters: Mapping[str, Interpreter | Unavailable],
    progress: Progress,
) -> Overlay | None:
    """Return the overlay of `dependencies` for `framework`, or raise `Unavailable` if they cannot be met.

    Return None if there is nothing to install, or the interpreter is unavailable or was named by `--python`.
    """
    interpreter = interpreters[framework.name]
    if isinstance(interpreter, Unavailable):
        return None
    requirements, python_specifier = script_metadata.split_requirements(dependencies)
    if python_specifier:
        _validate_python(framework, interpreter, python_specifier)
    if not requirements or not isinstance(interpreter, Environment):
        return None
    # The preparer's overlay is installed first, and the others prefer its versions.
    preparer_overlay = (
        None if framework is PREPARER else ensure_overlay(PREPARER, dependencies, interpreters, progress)
    )
    preferred_pins = preparer_overlay.pins if preparer_overlay else {}
    return _install_overlay(interpreter.spec, requirements, preferred_pins, progress)


def _validate_python(framework: Framework, interpreter: Interpreter, specifier: str) -> None:
    from packaging.specifiers import SpecifierSet

    version = query_interpreter(interpreter, PRINT_PYTHON_VERSION)
    if version not in SpecifierSet(specifier):
        raise Unavailable(
            f'the file has requires-python = "{specifier}", but {framework.name} runs on Python {version}. '
            f"Change that line, or pass --python {framework.name}=PATH."
        )


def query_interpreter(interpreter: Interpreter, source: str) -> str:
    """Run `source`, and return what it prints."""
    command = [*interpreter.command, "-c", source]
    try:
        result = subprocess.run(command, capture_output=True, text=True, check=True, timeout=PROBE_TIMEOUT_S)
    except (OSError, subprocess.SubprocessError) as error:
        raise Unavailable(f"its Python does not start ({summarize_error(error)})") from error
    return result.stdout


def get_overlay_path(spec: EnvironmentSpec, requirements: tuple[str, ...]) -> Path:
    environment_path = installation.get_environment_path(spec)
    digest = hashlib.sha256("\n".join(requirements).encode()).hexdigest()[:12]
    return environment_path.with_name(f"{environment_path.name}+{digest}")


def ensure_cached_overlay(
    spec: EnvironmentSpec, requirements: tuple[str, ...], populate: Callable[[Path], None], progress: Progress
) -> Overlay:
    """Unless the overlay of `requirements` exists, call `populate` on a new directory."""
    link = get_overlay_path(spec, requirements)
    installation.ensure_cache_entry(
        spec.framework.name, link=link, marker_file=PINS_FILE, populate=populate, progress=progress
    )
    return Overlay(link)


def install_packages(
    installer: Installer,
    framework: Framework,
    requirements: Sequence[str],
    *,
    base_pins: Pins,
    preferred_pins: Pins,
    has_cuda: bool,
) -> None:
    """Install into `installer.directory` what `requirements` need beyond `base_pins`."""
    installer.progress.start_activity(f"installing {', '.join(requirements)} for {framework.name}")
    # A requirement may name another build of a package, such as `NAME` where the environment has `NAME-cpu`.
    framework_pins = {name: base_pins[name] for name in framework.packages if name in base_pins}
    constraints = {f"{name}=={pin.partition('==')[2]}" for name, pin in framework_pins.items()}
    constraints_file = write_requirements(
        installer.directory / "constraints.txt", sorted(constraints.union(framework_pins.values()))
    )
    pins = installer.resolve_pins(
        requirements, preferred_pins | base_pins, "--constraints", constraints_file.name
    )
    if not has_cuda:
        # The preparer's framework requires CUDA libraries, so the manifest that pins it lists them.
        cuda_owner = framework if framework.imports_workload else PREPARER
        pins = _remove_unneeded_pins(installer, cuda_owner, requirements, pins)
    added_pins = [pin for name, pin in (pins | framework_pins).items() if pin != base_pins.get(name)]
    if added_pins:
        installer.progress.print_message(f"To be downloaded for {framework.name}: {', '.join(added_pins)}")
    installer.install_pins(write_requirements(installer.directory / PINS_FILE, added_pins), "--target", ".")


def _remove_unneeded_pins(
    installer: Installer, framework: Framework, requirements: Sequence[str], pins: Pins
) -> Pins:
    """Remove the CUDA packages of `framework` from `pins`, except those that another package requires."""
    cpu_pins = remove_cuda_pins(framework, pins)
    if cpu_pins == pins:
        return pins
    excludes_file = write_requirements(installer.directory / "excludes.txt", PREPARER.versioned)
    return cpu_pins | installer.resolve_pins(requirements, pins, "--excludes", excludes_file.name)


def _install_overlay(
    spec: EnvironmentSpec, requirements: tuple[str, ...], preferred_pins: Pins, progress: Progress
) -> Overlay:
    def populate(directory: Path) -> None:
        installer = Installer(installation.get_python_path(spec), directory, spec.is_for_cpu, progress)
        base_pins = installation.read_pins(spec)
        install_packages(
            installer,
            spec.framework,
            requirements,
            base_pins=base_pins,
            preferred_pins=preferred_pins,
            has_cuda=spec.has_cuda,
        )

    try:
        return ensure_cached_overlay(spec, requirements, populate, progress)
    except (Unavailable, OSError) as error:
        raise Unavailable(f"the dependencies cannot be installed beside {spec} ({error})") from error
