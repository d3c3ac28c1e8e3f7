"""The CPU and memory limits of cgroups."""

import pytest

from bench.system import hardware, resource_limits


@pytest.fixture
def mock_cgroups(tmp_path, monkeypatch):
    def write_files(membership, files):
        """`membership` replaces /proc/self/cgroup, and `files` replace those in /sys/fs/cgroup."""
        for name, text in (files | {"membership": membership}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    monkeypatch.setattr(resource_limits, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(resource_limits, "MEMBERSHIP_FILE", tmp_path / "membership")
    return write_files


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/job/step", {"job/memory.max": 5000, "job/memory.stat": "anon 1000\nfile 3000"}),
        (
            "4:memory:/job/step\n0::/job/step",
            {"memory/job/memory.limit_in_bytes": 5000, "memory/job/memory.stat": "rss 9\ntotal_rss 1000"},
        ),
    ],
)
@pytest.mark.parametrize("quota", ["150000 100000", "50000 100000"])
def test_limits_of_ancestor_cgroups_apply(mock_cgroups, membership, files, quota):
    mock_cgroups(membership, files | {"cpu.max": quota, "job/step/memory.max": "max"})
    assert resource_limits.get_default_thread_count() == 1
    assert resource_limits.get_free_memory_bytes() == 4000


@pytest.mark.parametrize(
    ("membership", "directory", "quota", "thread_count"),
    [
        ("1:cpu:/job", "cpu/job", 100000, 2),
        ("1:cpu,cpuacct:/job/step", "cpu,cpuacct/job", 150000, 3),
        ("1:cpuacct,cpu:/docker/id", "cpu", 100000, 2),
        ("1:cpu,cpuacct:/docker/id/service", "cpu/service", 100000, 2),
        ("1:cpu,cpuacct:/job", "cpu/job", -1, 8),
        ("2:cpuset:/job\n1:cpu:/", "cpu/job", 100000, 8),
    ],
)
def test_threads_respect_cgroup_v1_quota(
    mock_cgroups, monkeypatch, membership, directory, quota, thread_count
):
    files = {f"{directory}/cpu.cfs_quota_us": quota, f"{directory}/cpu.cfs_period_us": 50000}
    mock_cgroups(membership, files)
    monkeypatch.setattr(hardware, "group_cpus_by_core", lambda: [[cpu] for cpu in range(8)])
    assert resource_limits.get_default_thread_count() == thread_count


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/job", {"job/memory.max": "max", "job/memory.high": 5000, "job/memory.stat": "anon 1000"}),
        (
            "4:blkio,memory:/docker/id/service",
            {"memory/service/memory.limit_in_bytes": 5000, "memory/service/memory.stat": "total_rss 1000"},
        ),
        (
            "4:memory:/pod/id",
            {
                "memory/memory.limit_in_bytes": 2**63 - 4096,
                "memory/memory.stat": "hierarchical_memory_limit 5000\ntotal_rss 1000",
            },
        ),
    ],
    ids=["memory.high", "shared-hierarchy", "unmounted-ancestor"],
)
def test_free_memory_respects_cgroup_limit(mock_cgroups, membership, files):
    mock_cgroups(membership, files)
    assert resource_limits.get_free_memory_bytes() == 4000
