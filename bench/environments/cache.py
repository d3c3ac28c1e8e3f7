"""Lists, measures and removes the environments and overlays in the cache directory."""

import re
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

from bench.environments import installation, installer
from bench.environments.spec import EnvironmentSpec
from bench.environments.training import CHECKPOINT_PIN
from bench.registry import FRAMEWORKS
from bench.system.locks import Notify

MAX_UNUSED_DAYS = 30
SECONDS_PER_DAY = 86400
LINK_NAME = re.compile(
    r"(?P<framework>\w+)(?:-(?P<version>\d[\w.]*))?(?:-(?P<kind>cpu|nocuda))?"
    r"-(?P<digest>\w{12})(\+\w{12})?"
)


@dataclass(frozen=True)
class CacheEntry:
    """An environment, or an overlay."""

    framework_name: str
    name: str
    contents: str
    paths: list[Path]  # its link if it has one, and its directory
    stale_reason: str  # empty unless it is stale


def list_entries(framework_name: str = "*") -> list[CacheEntry]:
    directories = installation.get_cache_directory().glob(f"{framework_name}-*.*")
    entries = []
    for directory in sorted(directories, key=lambda directory: directory.stem):
        name_match = LINK_NAME.fullmatch(directory.stem)
        if name_match and not directory.is_symlink():
            entries.append(_read_entry(directory, name_match))
    return entries


def _read_entry(directory: Path, name_match: re.Match[str]) -> CacheEntry:
    framework_name = name_match["framework"]
    name = " ".join(directory.stem.split("-")[:-1])
    link = directory.with_suffix("")
    if link.resolve() != directory.resolve():
        return CacheEntry(framework_name, name, contents="", paths=[directory], stale_reason="half built")

    paths = [link, directory]
    framework = FRAMEWORKS.get(framework_name)
    kind = name_match["kind"]
    spec = framework and EnvironmentSpec(framework, name_match["version"], kind == "cpu", has_cuda=not kind)
    is_current = spec and spec.digest == name_match["digest"] and (kind != "cpu" or spec.framework.cpu_builds)
    if not spec or not is_current:
        return CacheEntry(framework_name, name, contents="", paths=paths, stale_reason="of another release")

    unused_days = int((time.time() - link.lstat().st_mtime) / SECONDS_PER_DAY)
    unused_reason = f"unused for {unused_days} days" if unused_days > MAX_UNUSED_DAYS else ""
    if link == installation.get_environment_path(spec):
        # An environment expires if `--pin` created it, or if the one with CUDA libraries can replace it.
        can_expire = spec.version or (kind == "nocuda" and installation.is_built(spec.cuda_spec))
        return CacheEntry(framework_name, name, str(spec), paths, unused_reason if can_expire else "")
    dependencies = installer.read_requirements(link / installer.INPUT_FILE).values()
    owner = "bench adopt's" if CHECKPOINT_PIN in dependencies else "a workload's"
    contents = f"{owner} {', '.join(dependencies)}"
    return CacheEntry(framework_name, f"{name} +", contents, paths, unused_reason)


def format_disk_usage(paths: list[Path]) -> str:
    """Count a file with several hard links once."""
    output = subprocess.run(["du", "-sck", "--", *paths], capture_output=True).stdout
    megabytes = int(output.split()[-2]) * 1024 / 1e6
    return f"{megabytes / 1000:.1f} GB" if megabytes >= 1000 else f"{megabytes:.0f} MB"


def remove_environments(framework_name: str, notify: Notify) -> bool:
    """Remove all cache entries of a framework, and return whether there were any."""
    with installation.lock_framework(framework_name, notify):
        paths = list(installation.get_cache_directory().glob(f"{framework_name}-*"))
        installation.delete_paths(paths)
    return bool(paths)


def prune_environments(notify: Notify) -> bool:
    """Remove the stale entries, and return whether there were any."""
    has_removed = False
    framework_names = {entry.framework_name for entry in list_entries() if entry.stale_reason}
    for framework_name in sorted(framework_names):
        # List them again under the lock, since a build in progress looks half built.
        with installation.lock_framework(framework_name, notify):
            for entry in list_entries(framework_name):
                if entry.stale_reason:
                    notify(f"{entry.name}: removed {format_disk_usage(entry.paths)}, {entry.stale_reason}")
                    installation.delete_paths(entry.paths)
                    has_removed = True
    return has_removed


def format_uv_cache_hint() -> str:
    return f"uv's cache shares their files. `{installer.find_uv()} cache clean` frees that space."
