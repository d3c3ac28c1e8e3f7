"""Selects the framework whose interpreter runs a backend that was split from another framework."""

import re
import subprocess
from collections.abc import Mapping
from pathlib import Path

from bench.environments.spec import WheelSelection
from bench.registry import FRAMEWORKS, Framework

PRINT_VERSION = "import importlib.metadata, sys; print(importlib.metadata.version(sys.argv[1]))"
PROBE_TIMEOUT_S = 60


def select_provider(framework: Framework, pythons: Mapping[str, Path], wheels: WheelSelection) -> Framework:
    """Return the framework that it was split from, if `--python` or `--pin` chose a version before the split.

    Otherwise return `framework`, as always when one of those options names it.
    """
    split = framework.split_from
    if split is None or framework.name in pythons or framework.name in wheels.versions:
        return framework
    origin = FRAMEWORKS[split.framework]
    if origin.name in pythons:
        version = _read_installed_version(pythons[origin.name], origin.versioned[0])
    else:
        version = wheels.versions.get(origin.name, "")
    return origin if version and _parse_release(version) < _parse_release(split.version) else framework


def _read_installed_version(python: Path, package: str) -> str:
    """Return an empty string if it cannot be read. The cells of that interpreter report the cause."""
    command = [str(python), "-c", PRINT_VERSION, package]
    try:
        return subprocess.run(command, capture_output=True, text=True, timeout=PROBE_TIMEOUT_S).stdout.strip()
    except (OSError, subprocess.TimeoutExpired):
        return ""


def _parse_release(version: str) -> list[int]:
    """Return major and minor only, so that a nightly build counts as its release."""
    return [int(number) for number in re.findall(r"\d+", version)[:2]]
