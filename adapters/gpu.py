"""Asks NVIDIA's driver about the first GPU, and refuses one that is too old."""

import ctypes
import importlib.metadata
from dataclasses import dataclass

from .errors import Unavailable

Capability = tuple[int, int]  # a compute capability's major and minor number

AMPERE_CAPABILITY = (8, 0)  # the first with TF32 and bfloat16 products
CUDA_13_MIN_CAPABILITY = (7, 5)
CUDA_13_RUNTIME_PACKAGE = "nvidia-cuda-runtime"  # until CUDA 12 its name had a suffix
CAPABILITY_ATTRIBUTES = (75, 76)  # CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR and _MINOR


@dataclass(frozen=True)
class Gpu:
    name: str
    memory_bytes: int
    capability: Capability


def detect_first_gpu() -> Gpu | None:
    """Initialize the driver, which, unlike nvidia-smi, honours CUDA_VISIBLE_DEVICES as the frameworks do."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
    handle = ctypes.c_int()
    name = ctypes.create_string_buffer(256)
    error_code = (
        driver.cuInit(0)
        or driver.cuDeviceGet(ctypes.byref(handle), 0)
        or driver.cuDeviceGetName(name, len(name), handle)
    )
    if error_code:
        return None
    memory_bytes = ctypes.c_size_t()
    driver.cuDeviceTotalMem_v2(ctypes.byref(memory_bytes), handle)
    major, minor = ctypes.c_int(), ctypes.c_int()
    for number, attribute in zip((major, minor), CAPABILITY_ATTRIBUTES, strict=True):
        driver.cuDeviceGetAttribute(ctypes.byref(number), attribute, handle)
    return Gpu(name.value.decode(), memory_bytes.value, (major.value, minor.value))


def require_capability(subject: str, min_capability: Capability, precision: str = "fp32") -> None:
    """Raise `Unavailable` if there is no GPU, or if it is too old for `subject` or for `precision`."""
    gpu = detect_first_gpu()
    if gpu is None:
        raise Unavailable(f"{subject} cannot use CUDA: no NVIDIA driver reports a GPU")
    # An older GPU would silently compute in float32, under the other precision's name.
    requirements = {subject: min_capability} | ({} if precision == "fp32" else {precision: AMPERE_CAPABILITY})
    for name, (major, minor) in requirements.items():
        if gpu.capability < (major, minor):
            raise Unavailable(
                f"{name} needs a GPU of compute capability {major}.{minor} or later, "
                f"and {gpu.name} has {gpu.capability[0]}.{gpu.capability[1]}"
            )


def get_runtime_min_capability() -> Capability:
    """Return the oldest GPU of this environment's CUDA libraries, for a framework that lists none."""
    has_cuda_13 = any(importlib.metadata.distributions(name=CUDA_13_RUNTIME_PACKAGE))
    return CUDA_13_MIN_CAPABILITY if has_cuda_13 else (0, 0)
