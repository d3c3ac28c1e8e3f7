"""The cgroup limits of a container or a Slurm job, which sees all of the machine's cores and memory."""

import re
from collections.abc import Iterator
from pathlib import Path

import psutil

from bench.system import hardware

CGROUP_ROOT = Path("/sys/fs/cgroup")
MEMBERSHIP_FILE = Path("/proc/self/cgroup")
UNLIMITED_VALUES = ("max", "-1")  # in cgroup v2 and v1
V2_CONTROLLER = ""  # MEMBERSHIP_FILE names no controller for the single hierarchy of cgroup v2


def get_default_thread_count() -> int:
    """Return the physical cores in the affinity mask, up to the CPU quota: more would be throttled."""
    quotas_and_periods = [fields for fields, _ in _read_limits(V2_CONTROLLER, "cpu.max")]
    for (quota,), cgroup in _read_limits("cpu", "cpu.cfs_quota_us"):  # cgroup v1
        quotas_and_periods.append([quota, (cgroup / "cpu.cfs_period_us").read_text()])
    core_limits = [max(int(quota) // int(period), 1) for quota, period in quotas_and_periods]
    return min([len(hardware.group_cpus_by_core()), *core_limits])


def get_free_memory_bytes() -> int:
    """Return the memory that is left under every limit. The page cache is reclaimable, and counts as free."""
    limits = [
        *_read_limits(V2_CONTROLLER, "memory.max"),
        *_read_limits(V2_CONTROLLER, "memory.high"),
        *_read_limits("memory", "memory.limit_in_bytes"),  # cgroup v1
    ]
    free_bytes = [psutil.virtual_memory().available]
    for (limit,), cgroup in limits:
        stat = (cgroup / "memory.stat").read_text()
        used_bytes = sum(map(int, re.findall(r"^(?:anon|total_rss) (\d+)", stat, re.MULTILINE)))
        # cgroup v1 reports the limit of an ancestor that is not mounted in the container only here.
        inherited_limits = re.findall(r"^hierarchical_memory_limit (\d+)", stat, re.MULTILINE)
        limit_bytes = min(map(int, [limit, *inherited_limits]))
        free_bytes.append(limit_bytes - used_bytes)
    return min(free_bytes)


def _read_limits(controller: str, file_name: str) -> Iterator[tuple[list[str], Path]]:
    """Yield the fields of `file_name`, and the cgroup, for each cgroup of this process that sets a limit."""
    for cgroup in _find_cgroups(controller):
        limit_file = cgroup / file_name
        if limit_file.exists():
            fields = limit_file.read_text().split()
            if fields[0] not in UNLIMITED_VALUES:
                yield fields, cgroup


def _find_cgroups(controller: str) -> Iterator[Path]:
    """Yield the directories of this process's cgroup for `controller`, and those of its ancestors."""
    for controllers, path in re.findall(r"^\d+:([^:]*):/(.*)", MEMBERSHIP_FILE.read_text(), re.MULTILINE):
        if controller not in controllers.split(","):
            continue
        # Controllers that share a v1 hierarchy, such as cpu,cpuacct, usually have a link each.
        mount = CGROUP_ROOT / (controller if (CGROUP_ROOT / controller).exists() else controllers)
        # Without a cgroup namespace the path starts at the host's root, and the mount at the container's.
        parts = Path(path).parts
        while parts and not (mount / parts[0]).is_dir():
            parts = parts[1:]
        yield from (mount.joinpath(*parts[:depth]) for depth in range(len(parts) + 1))
