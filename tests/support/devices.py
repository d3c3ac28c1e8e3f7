"""Mock accelerators for the host's device detection."""

import contextlib

import pytest

from adapters.gpu import Gpu
from bench.system import hardware


@contextlib.contextmanager
def mock_accelerators(directory):
    """Put a TPU on the PCI bus, beside Google's network card, and add a GPU that no framework can open."""
    pci_directory = directory / "pci"
    for slot, device_id in (("0000:00:04.0", "0x0042"), ("0000:00:05.0", "0x0063")):
        (pci_directory / slot).mkdir(parents=True)
        (pci_directory / slot / "vendor").write_text("0x1ae0\n")
        (pci_directory / slot / "device").write_text(f"{device_id}\n")
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(hardware, "PCI_DIRECTORY", pci_directory)
        monkeypatch.setattr(hardware, "detect_first_gpu", lambda: Gpu("A GPU", 80 * 2**30, (9, 0)))
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
        monkeypatch.setenv("TPU_SKIP_MDS_QUERY", "1")
        hardware.detect_devices.cache_clear()
        try:
            yield
        finally:
            hardware.detect_devices.cache_clear()
