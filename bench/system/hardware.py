"""Detects this machine's devices, CPU topology and C++ compiler."""

import functools
import math
import os
import platform
import re
import shlex
import subprocess
from dataclasses import dataclass
from pathlib import Path

import psutil

from adapters.gpu import detect_first_gpu
from adapters.instruction_sets import parse_instruction_sets

DEVICE_ABSENCE_REASONS = {
    "cuda": "no NVIDIA driver reports a GPU",
    "tpu": "no TPU is attached to the PCI bus",
}
EXCLUSIVE_DEVICES = {"tpu"}  # only one process at a time can open these

CPUINFO_FILE = Path("/proc/cpuinfo")
CPU_DIRECTORY = Path("/sys/devices/system/cpu")
# The fields of CPUINFO_FILE that give a processor's vendor, family and model, on x86 and on ARM.
CPU_MODEL_FORMATS = {
    ("vendor_id", "cpu family", "model"): "{} family {} model {}",
    ("CPU implementer", "CPU architecture", "CPU part"): "implementer {} architecture {} part {}",
}

PCI_DIRECTORY = Path("/sys/bus/pci/devices")
GOOGLE_VENDOR_ID = "0x1ae0"
TPU_MODELS_BY_DEVICE_ID = {
    "0x0027": "v2 or v3",
    "0x005e": "v4",
    "0x0062": "v5p",
    "0x0063": "v5e",
    "0x006f": "v6e",
    "0x0076": "7x",
}


@dataclass(frozen=True)
class HardwareDescription:
    """The hardware that is stored with a cell. Each field is named after its column."""

    device_name: str
    cpu: str
    cpu_id: str | None
    memory_gb: float
    os: str


def describe_hardware(device: str) -> HardwareDescription:
    model_names = detect_devices()
    return HardwareDescription(
        device_name=model_names[device],
        cpu=model_names["cpu"],
        cpu_id=read_cpu_id(),
        memory_gb=round(psutil.virtual_memory().total / 2**30, 1),
        os=platform.platform(),
    )


@functools.cache
def detect_devices() -> dict[str, str]:
    """Return the model name of each device that is present, by device type."""
    cpu_names = re.findall(r"^model name\s*: (.+)", CPUINFO_FILE.read_text(), re.MULTILINE)
    model_names = {"cpu": cpu_names[0] if cpu_names else platform.machine()}
    if gpu := detect_first_gpu():
        model_names["cuda"] = gpu.name
    if tpu_name := _detect_tpu():
        model_names["tpu"] = tpu_name
    return model_names


def read_cpu_id() -> str | None:
    """Return `MODELS; INSTRUCTION SETS`, or None on an architecture other than x86 and ARM.

    The model name is not enough: a hypervisor can report one name for several generations.
    """
    models: set[str] = set()
    instruction_sets: set[str] = set()
    for processor in CPUINFO_FILE.read_text().split("\n\n"):  # big.LITTLE processors have several models
        fields = dict(re.findall(r"^(.+?)[ \t]*: (.+)", processor, re.MULTILINE))
        for names, model_format in CPU_MODEL_FORMATS.items():
            if all(name in fields for name in names):
                models.add(model_format.format(*(fields[name] for name in names)))
        instruction_sets |= parse_instruction_sets(processor)
    return f"{' + '.join(sorted(models))}; {' '.join(sorted(instruction_sets))}" if models else None


def get_device_memory_mb(device: str) -> float:
    """Return the memory of `device` that a benchmark's workers share: infinite except for a GPU."""
    gpu = detect_first_gpu() if device == "cuda" else None
    return gpu.memory_bytes / 2**20 if gpu else math.inf


def _detect_tpu() -> str | None:
    for vendor_file in PCI_DIRECTORY.glob("*/vendor"):
        if vendor_file.read_text().strip() == GOOGLE_VENDOR_ID:
            device_id = vendor_file.with_name("device").read_text().strip()
            if device_id in TPU_MODELS_BY_DEVICE_ID:
                return f"TPU {TPU_MODELS_BY_DEVICE_ID[device_id]}"
    return None


@functools.cache
def read_cxx_version() -> bytes | None:
    """Return the output of `$CXX --version`, or None if no C++ compiler starts."""
    try:
        command = [*shlex.split(os.environ.get("CXX", "g++")), "--version"]
        return subprocess.run(command, capture_output=True, check=True).stdout
    except (OSError, ValueError, subprocess.CalledProcessError):
        return None


def group_cpus_by_core() -> list[list[int]]:
    """Return, for each physical core, its hardware threads that are in this process's affinity mask."""
    cpus_by_core: dict[str, list[int]] = {}
    for cpu in sorted(os.sched_getaffinity(0)):
        siblings_file = CPU_DIRECTORY / f"cpu{cpu}/topology/thread_siblings_list"
        core = siblings_file.read_text() if siblings_file.exists() else str(cpu)
        cpus_by_core.setdefault(core, []).append(cpu)
    return list(cpus_by_core.values())


def list_cpus() -> list[int]:
    """Return the affinity mask's CPUs: one hardware thread of each physical core before a second of any."""
    ranks = {cpu: rank for siblings in group_cpus_by_core() for rank, cpu in enumerate(siblings)}
    return sorted(ranks, key=lambda cpu: (ranks[cpu], cpu))


def count_oom_kills() -> int:
    """Return how many processes the kernel has killed for lack of memory since it booted."""
    counts = re.findall(r"^oom_kill (\d+)", Path("/proc/vmstat").read_text(), re.MULTILINE)
    return sum(map(int, counts))
