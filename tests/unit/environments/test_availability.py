"""Why a backend cannot run on a device."""

import pytest

from bench.environments.availability import find_unavailable_reason
from bench.registry import BACKENDS
from bench.system import hardware


@pytest.mark.parametrize(
    ("backend", "device", "expected_reason"),
    [
        ("torch-eager", "tpu", "it does not run on tpu"),
        ("xla-lazy", "cuda", "has no CUDA support"),
        ("torch-cudagraphs", "cpu", "CUDA graphs need a CUDA GPU"),
        ("torch-compile", "cpu", "it needs a C++ compiler"),
    ],
)
def test_reason_names_device_before_compiler(monkeypatch, backend, device, expected_reason):
    monkeypatch.setattr(hardware, "read_cxx_version", lambda: None)
    assert expected_reason in find_unavailable_reason(BACKENDS[backend], device)


def test_backend_with_compiler_is_available(monkeypatch):
    monkeypatch.setattr(hardware, "read_cxx_version", lambda: "g++ 14")
    assert find_unavailable_reason(BACKENDS["torch-compile"], "cpu") is None
