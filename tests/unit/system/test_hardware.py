"""CPU topology and identity."""

import os

import pytest

from bench.system import hardware, resource_limits


@pytest.mark.parametrize(
    ("sibling_lists", "affinity", "expected_order", "core_count"),
    [
        (["0-1", "0-1", "2-3", "2-3"], {0, 1, 2, 3}, [0, 2, 1, 3], 2),
        (["0-1", "0-1", "2-3", "2-3"], {0, 1, 3}, [0, 3, 1], 2),
        (["0,2", "1,3", "0,2", "1,3"], {0, 2, 3}, [0, 3, 2], 2),
        (["0-1", "0-1", "2-3", "2-3"], {0, 1}, [0, 1], 1),
        (["0-3"] * 4 + ["4-7"] * 4, {1, 2, 3, 5, 6}, [1, 5, 2, 6, 3], 2),
    ],
)
def test_threads_use_distinct_physical_cores_of_affinity_mask(
    tmp_path, monkeypatch, sibling_lists, affinity, expected_order, core_count
):
    for cpu, siblings in enumerate(sibling_lists):
        topology = tmp_path / f"cpu{cpu}" / "topology"
        topology.mkdir(parents=True)
        (topology / "thread_siblings_list").write_text(f"{siblings}\n")
    monkeypatch.setattr(hardware, "CPU_DIRECTORY", tmp_path)
    monkeypatch.setattr(resource_limits, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: affinity)
    assert hardware.list_cpus() == expected_order
    assert resource_limits.get_default_thread_count() == core_count


X86_CPUINFO = """processor\t: 0
vendor_id\t: AuthenticAMD
cpu family\t: 25
model\t\t: 1
model name\t: AMD EPYC
flags\t\t: fpu sse2 fma avx2 {}
power management:
"""
ARM_CPUINFO = """processor\t: 0
Features\t: fp asimd evtstrm sve ssbs
CPU implementer\t: 0x41
CPU architecture: 8
CPU variant\t: 0x1
CPU part\t: {}
"""


@pytest.mark.parametrize(
    ("cpuinfo", "expected"),
    [
        (X86_CPUINFO.format("ibrs hypervisor"), "AuthenticAMD family 25 model 1; avx2 fma sse2"),
        (X86_CPUINFO.format("avx512f"), "AuthenticAMD family 25 model 1; avx2 avx512f fma sse2"),
        (ARM_CPUINFO.format("0xd40"), "implementer 0x41 architecture 8 part 0xd40; asimd fp sve"),
        (
            "\n".join(map(ARM_CPUINFO.format, ["0xd87", "0xd85", "0xd85"])),
            "implementer 0x41 architecture 8 part 0xd85 + implementer 0x41 architecture 8 part 0xd87; "
            "asimd fp sve",
        ),
        ("processor\t: 0\ncpu\t\t: POWER9\n", None),
    ],
    ids=["x86", "avx512", "arm", "big-little", "other"],
)
def test_cpu_id_has_model_and_instruction_sets(tmp_path, monkeypatch, cpuinfo, expected):
    hardware.detect_devices()  # cached from the real file
    (tmp_path / "cpuinfo").write_text(cpuinfo)
    monkeypatch.setattr(hardware, "CPUINFO_FILE", tmp_path / "cpuinfo")
    assert hardware.describe_hardware("cpu").cpu_id == expected
