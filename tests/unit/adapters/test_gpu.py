"""A GPU that is too old is refused with the cause. The driver is mocked."""

import ctypes
import importlib
from types import SimpleNamespace

import pytest

from adapters import gpu
from adapters.errors import Unavailable


def install_driver(monkeypatch, capability, error_code=0):
    def write_number(reference, value):
        reference._obj.value = value
        return 0

    attributes = dict(zip((75, 76), capability, strict=True))
    driver = SimpleNamespace(
        cuInit=lambda _: error_code,
        cuDeviceGet=lambda handle, index: write_number(handle, index),
        cuDeviceGetName=lambda name, *_: setattr(name, "value", b"Tesla"),
        cuDeviceTotalMem_v2=lambda size, _: write_number(size, 2**34),
        cuDeviceGetAttribute=lambda number, attribute, _: write_number(number, attributes[attribute]),
    )
    monkeypatch.setattr(ctypes, "CDLL", lambda _: driver)


def test_gpu_that_meets_requirements_is_accepted(monkeypatch):
    install_driver(monkeypatch, (7, 5))
    assert gpu.detect_first_gpu() == gpu.Gpu("Tesla", 2**34, (7, 5))
    gpu.require_capability("JAX", (7, 5), "fp32")
    install_driver(monkeypatch, (12, 0))
    gpu.require_capability("JAX", (7, 5), "bf16")


@pytest.mark.parametrize(
    ("capability", "precision", "message"),
    [
        ((7, 0), "fp32", "JAX needs a GPU of compute capability 7.5 or later, and Tesla has 7.0"),
        ((7, 5), "tf32", "tf32 needs a GPU of compute capability 8.0 or later, and Tesla has 7.5"),
        ((7, 5), "bf16", "bf16 needs a GPU of compute capability 8.0"),
    ],
)
def test_old_gpu_is_unavailable(monkeypatch, capability, precision, message):
    install_driver(monkeypatch, capability)
    with pytest.raises(Unavailable, match=message):
        gpu.require_capability("JAX", (7, 5), precision)


def test_driver_without_device_is_unavailable(monkeypatch):
    install_driver(monkeypatch, (9, 0), error_code=100)
    with pytest.raises(Unavailable, match="no NVIDIA driver reports a GPU"):
        gpu.require_capability("JAX", (7, 5))


@pytest.mark.parametrize(
    ("package", "expected"), [("nvidia_cuda_runtime-13.2", (7, 5)), ("nvidia_cuda_runtime_cu12-12.9", (0, 0))]
)
def test_runtime_package_sets_min_capability(monkeypatch, tmp_path, package, expected):
    (tmp_path / f"{package}.dist-info").mkdir()
    monkeypatch.setattr("sys.path", [str(tmp_path)])
    importlib.invalidate_caches()
    assert gpu.get_runtime_min_capability() == expected
