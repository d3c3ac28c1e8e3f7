"""Builds one environment per framework, on first use, in the user's cache directory.

Each build gets a new directory, and a link to it is created last. Only the link is ever followed, so a
half-built environment cannot be mistaken for a complete one.
"""

import asyncio
import contextlib
import functools
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from adapters.errors import Unavailable, summarize_error
from bench.config import Interpreter
from bench.environments.announcement import format_announcement
from bench.environments.installer import (
    Installer,
    Pins,
    get_distribution_name,
    get_package_name,
    read_requirements,
    write_requirements,
)
from bench.environments.spec import EnvironmentSpec
from bench.environments.without_cuda import remove_cuda_pins
from bench.progress import Progress
from bench.registry import FRAMEWORKS
from bench.system import locks

PINS_FILE = "requirements.txt"  # in the environment
PYTHON_PATH = "bin/python"


@dataclass(frozen=True, kw_only=True)
class Environment(Interpreter):
    """An interpreter that was built from `spec`."""

    spec: EnvironmentSpec
    is_managed: bool = True


def get_cache_directory() -> Path:
    # An offline server that uses --python has neither platformdirs nor rattler. It may run Python 3.12,
    # which ignores `__lazy_modules__`, so both are imported in the functions that use them.
    import platformdirs

    return platformdirs.user_cache_path("stepbench") / "envs"


def get_environment_path(spec: EnvironmentSpec) -> Path:
    return get_cache_directory() / "-".join([*spec.name_parts, spec.digest])


def get_python_path(spec: EnvironmentSpec) -> Path:
    return get_environment_path(select_serving_spec(spec)) / PYTHON_PATH


def is_built(spec: EnvironmentSpec) -> bool:
    try:
        link = get_environment_path(spec)
        return link.is_symlink() and (link / PYTHON_PATH).exists()
    except (ImportError, OSError):
        return False


def select_serving_spec(spec: EnvironmentSpec) -> EnvironmentSpec:
    """Return `spec`, unless only the environment with CUDA libraries is built."""
    return spec.cuda_spec if not is_built(spec) and is_built(spec.cuda_spec) else spec


def read_pins(spec: EnvironmentSpec) -> Pins:
    """Return the pins of the environment that was built from `spec`."""
    if spec.is_pinned:
        return spec.select_pins(read_requirements(spec.framework.requirements_file))
    return read_requirements(get_environment_path(spec) / PINS_FILE)


def identify_packages(spec: EnvironmentSpec) -> list[str]:
    """Return a key that is equal for an environment with its CUDA libraries and for one without them."""
    return [spec.cuda_spec.digest, *sorted(remove_cuda_pins(spec.framework, read_pins(spec)).values())]


def ensure_environments(
    specs: Iterable[EnvironmentSpec], progress: Progress
) -> dict[str, Interpreter | Unavailable]:
    """Build the missing environments. Return each environment, or its build error, by framework name."""
    specs_by_name = {spec.framework.name: select_serving_spec(spec) for spec in specs}
    missing_specs = [spec for spec in specs_by_name.values() if not is_built(spec)]
    if missing_specs:
        pinned_specs = map(EnvironmentSpec, FRAMEWORKS.values())
        built_names = [spec.framework.name for spec in pinned_specs if is_built(select_serving_spec(spec))]
        progress.print_message(format_announcement(missing_specs, built_names))
    return {name: _ensure_environment(spec, progress) for name, spec in specs_by_name.items()}


def _ensure_environment(spec: EnvironmentSpec, progress: Progress) -> Environment | Unavailable:
    name = spec.framework.name
    try:
        ensure_cache_entry(
            name,
            link=get_environment_path(spec),
            marker_file=PYTHON_PATH,
            populate=functools.partial(_build_environment, spec, progress),
            progress=progress,
        )
        return Environment(get_python_path(spec), spec=spec)
    except Exception as error:  # rattler's errors share no base class
        cause = str(error) if isinstance(error, Unavailable) else summarize_error(error)
        progress.print_message(f"The {name} environment could not be built: {cause}")
        return Unavailable(
            f"the {name} environment could not be built ({cause}). "
            f"Fix that and run again, or pass --python {name}=PATH."
        )


def lock_framework(framework_name: str, notify: locks.Notify) -> contextlib.AbstractContextManager[None]:
    cache_directory = get_cache_directory()
    cache_directory.mkdir(parents=True, exist_ok=True)
    activity = f"building the {framework_name} environment"
    return locks.lock_file(cache_directory / f"{framework_name}.lock", notify, activity)


def delete_paths(paths: Iterable[Path]) -> None:
    for path in sorted(paths, key=lambda path: not path.is_symlink()):  # links first
        if path.is_symlink():
            path.unlink()
        else:
            shutil.rmtree(path, ignore_errors=True)


def ensure_cache_entry(
    framework_name: str, *, link: Path, marker_file: str, populate: Callable[[Path], None], progress: Progress
) -> None:
    """Unless `link / marker_file` exists, call `populate` on a new directory, and point `link` to it."""
    if (link / marker_file).exists():
        with contextlib.suppress(OSError):  # a team's cache may be read-only
            os.utime(link, follow_symlinks=False)  # the time of its last use
        return
    with lock_framework(framework_name, progress.print_message):
        if (link / marker_file).exists():
            return
        cache_directory = get_cache_directory()
        delete_paths(cache_directory.glob(f"{link.name}*"))
        directory = Path(tempfile.mkdtemp(prefix=f"{link.name}.", dir=cache_directory))
        try:
            directory.chmod(cache_directory.stat().st_mode)  # mkdtemp sets mode 0700
            populate(directory)
            os.sync()  # write-back would disturb timing, and a power failure could persist only the link
        except BaseException:
            shutil.rmtree(directory, ignore_errors=True)
            raise
        link.symlink_to(directory.name)


def _build_environment(spec: EnvironmentSpec, progress: Progress, prefix: Path) -> None:
    framework = spec.framework
    progress.subject = f"installing {framework.name}"
    # Where a framework has no wheel, building it from source would take hours, if it worked.
    main_requirements = [
        line for line in spec.list_requirements() if get_package_name(line) in framework.packages
    ]
    options = [f"--only-binary={get_distribution_name(line)}" for line in main_requirements]
    if spec.is_pinned:
        python_version, pins = framework.python, read_requirements(framework.requirements_file)
    else:
        resolver = Installer(Path(sys.executable), prefix, spec.is_for_cpu, progress)
        python_version, pins = _resolve_spec(spec, resolver, options)
    pins_file = write_requirements(prefix / PINS_FILE, spec.select_pins(pins).values())
    progress.start_activity(f"fetching Python {python_version}")
    asyncio.run(install_python(python_version, prefix))
    Installer(prefix / PYTHON_PATH, prefix, spec.is_for_cpu, progress).install_pins(pins_file, *options)


def _resolve_spec(spec: EnvironmentSpec, resolver: Installer, options: list[str]) -> tuple[str, Pins]:
    """Return the newest Python version for which `spec` resolves, and its pins."""
    pins_file = spec.framework.requirements_file
    options = [*options, *(f"--overrides={path}" for path in pins_file.parent.glob("overrides.txt"))]
    errors = []
    for version in spec.python_versions:
        try:
            pins = resolver.resolve_pins(
                spec.list_requirements(),
                read_requirements(pins_file),
                f"--python-version={version}",
                *options,
            )
        except Unavailable as error:
            errors.append(error)
        else:
            return version, pins
    raise errors[0]


async def install_python(version: str, prefix: Path) -> None:
    import rattler

    records = await rattler.solve(
        ["conda-forge"], [f"python={version}"], virtual_packages=rattler.VirtualPackage.detect()
    )
    await rattler.install(records, prefix, show_progress=False)
