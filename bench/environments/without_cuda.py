"""Applies the `without_cuda` table of a framework's manifest to pins."""

import fnmatch
import platform

from bench.environments.installer import Pins, get_distribution_name, get_package_name
from bench.registry import PREPARER, Framework


def remove_cuda_pins(framework: Framework, pins: Pins) -> Pins:
    """Omit or substitute the packages that `framework` needs only on a GPU."""
    patterns = list_omitted_patterns(framework)
    retained_pins = [
        substitute_pin(framework, pin)
        for name, pin in pins.items()
        if not any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns)
    ]
    return {get_package_name(pin): pin for pin in retained_pins}


def list_omitted_patterns(framework: Framework) -> list[str]:
    has_preparer = framework.imports_workload and framework is not PREPARER
    return framework.without_cuda.omitted + (PREPARER.without_cuda.omitted if has_preparer else [])


def substitute_pin(framework: Framework, pin: str) -> str:
    """Return `pin` if it has no substitute. A substitute for a package name retains the version."""
    substitutes = framework.without_cuda.substitutes.get(platform.machine(), {})
    name = get_distribution_name(pin)
    return substitutes.get(pin) or pin.replace(name, substitutes.get(name, name), 1)
