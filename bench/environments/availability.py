"""Determines whether a backend can run on a device of this machine."""

from bench.registry import Backend
from bench.system import hardware


def find_unavailable_reason(backend: Backend, device: str) -> str | None:
    """Return None if `backend` can run on `device`."""
    if reason := find_unsupported_reason(backend, device):
        return reason
    if backend.needs_cxx and hardware.read_cxx_version() is None:
        return "it needs a C++ compiler. Install g++, or name another in CXX"
    return None


def find_unsupported_reason(backend: Backend, device: str) -> str | None:
    """Return why `backend` runs on `device` on no machine, or None."""
    support = backend.framework.devices.get(device)
    if support is None:
        return f"it does not run on {device}"
    return support.unavailable or backend.unavailable.get(device)
