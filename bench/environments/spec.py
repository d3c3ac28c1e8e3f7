"""Specifies a framework's environment: the pinned version or another, with or without CUDA libraries."""

import hashlib
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from bench.environments.availability import find_unsupported_reason
from bench.environments.installer import Pins, get_distribution_name, read_requirements
from bench.environments.without_cuda import list_omitted_patterns, remove_cuda_pins, substitute_pin
from bench.errors import UsageError, build_unknown_name_error
from bench.registry import BACKENDS, Framework, get_framework
from bench.system import hardware

MIN_PYTHON_MINOR = 10  # the adapters run on Python 3.10 or later
PIN_OPTION = re.compile(r"(?P<framework>[^=]+)==?(?P<version>\d[a-z\d.]{0,40})")


@dataclass(frozen=True)
class EnvironmentSpec:
    framework: Framework
    version: str | None = None  # replaces the pinned version
    is_for_cpu: bool = False  # from `--cpu-wheels`
    has_cuda: bool = False  # otherwise the manifest's `without_cuda` applies

    @property
    def is_pinned(self) -> bool:
        return not (self.version or self.is_for_cpu)

    @property
    def cuda_spec(self) -> Self:
        """The spec that has CUDA libraries, and can also serve this one. The `+cpu` builds have none."""
        return replace(self, has_cuda=not self.is_for_cpu)

    @property
    def name_parts(self) -> list[str]:
        parts = [self.framework.name, self.version]
        if not self.has_cuda:
            parts.append("cpu" if self.is_for_cpu else "nocuda")
        return [part for part in parts if part]

    @property
    def digest(self) -> str:
        """The hash of the framework's pins, from which every spec derives."""
        pins = self.framework.python.encode() + self.framework.requirements_file.read_bytes()
        if self != self.cuda_spec:
            rules = [list_omitted_patterns(self.framework), self.framework.without_cuda.substitutes]
            pins += repr(rules).encode()
        return hashlib.sha256(pins).hexdigest()[:12]

    @property
    def main_versions(self) -> dict[str, str]:
        """The versions of the framework's main packages."""
        pins = read_requirements(self.framework.requirements_file)
        versions = {name: pins[name].partition("==")[2] for name in self.framework.packages}
        if self.version:
            versions |= dict.fromkeys(self.framework.versioned, self.version)
        cpu_builds = self.framework.cpu_builds if self.is_for_cpu else []
        return {
            name: f"{version}+cpu" if name in cpu_builds else version for name, version in versions.items()
        }

    @property
    def python_versions(self) -> list[str]:
        """Candidates, newest first. An earlier framework release may have no wheel for the pinned one."""
        pinned_version = self.framework.python
        if not self.version:
            return [pinned_version]
        earlier_minors = range(MIN_PYTHON_MINOR, int(pinned_version.split(".")[1]))
        return [pinned_version, *(f"3.{minor}" for minor in reversed(earlier_minors))]

    def select_pins(self, pins: Pins) -> Pins:
        """Return what this environment installs for the resolved `pins`."""
        return pins if self.has_cuda else remove_cuda_pins(self.framework, pins)

    def list_requirements(self) -> list[str]:
        """Return what to resolve if the spec is not pinned. A framework's extras are its GPU libraries."""
        lines = read_requirements(self.framework.requirements_file.with_suffix(".in"))
        for name, version in self.main_versions.items():
            line = lines.get(name, name)
            extras = "".join(re.findall(r"\[.*]", line)) if self.has_cuda else ""
            pin = f"{get_distribution_name(line)}{extras}=={version}"
            lines[name] = pin if self.has_cuda else substitute_pin(self.framework, pin)
        return list(lines.values())

    def __str__(self) -> str:
        packages = ", ".join(f"{name} {version}" for name, version in self.main_versions.items())
        return packages if self.version else f"Python {self.framework.python}, {packages}"


@dataclass(frozen=True)
class WheelSelection:
    """The values of `--pin` and `--cpu-wheels`, and the frameworks that need their CUDA libraries."""

    versions: Mapping[str, str] = field(default_factory=dict)  # by framework name
    is_for_cpu: bool = False
    cuda_frameworks: frozenset[str] = frozenset()

    def validate_devices(self, devices: Iterable[str]) -> None:
        known = ["cpu", *hardware.DEVICE_ABSENCE_REASONS]
        for name in devices:
            if name not in known:
                raise build_unknown_name_error("device", name, known, gpu="cuda")
            if self.is_for_cpu and name != "cpu":
                raise UsageError("--cpu-wheels can run only on --device cpu.")

    def with_cuda(self, framework_names: Iterable[str]) -> Self:
        return replace(self, cuda_frameworks=self.cuda_frameworks.union(framework_names))

    def with_devices(self, devices: Iterable[str]) -> Self:
        """If `devices` has CUDA, select its libraries for every framework that runs on it."""
        if "cuda" not in devices or self.is_for_cpu:
            return self
        backends = [backend for backend in BACKENDS.values() if not find_unsupported_reason(backend, "cuda")]
        return self.with_cuda(backend.framework.name for backend in backends)

    def get_spec(self, framework: Framework) -> EnvironmentSpec:
        """Ignore an option that changes nothing for `framework`, so that its pinned environment is reused."""
        pinned_spec = EnvironmentSpec(framework)
        version = self.versions.get(framework.name)
        if version and EnvironmentSpec(framework, version).main_versions == pinned_spec.main_versions:
            version = None
        is_for_cpu = self.is_for_cpu and bool(framework.cpu_builds)
        return EnvironmentSpec(framework, version, is_for_cpu, framework.name in self.cuda_frameworks)

    @property
    def flags(self) -> dict[str, str | bool]:
        """The non-default options, for the `flags` column."""
        pin = " ".join(f"{name}={version}" for name, version in sorted(self.versions.items()))
        flags: dict[str, str | bool] = {"pin": pin, "cpu_wheels": self.is_for_cpu}
        return {name: value for name, value in flags.items() if value}


PINNED_WHEELS = WheelSelection()


def parse_wheel_options(pins: Sequence[str], is_for_cpu: bool) -> WheelSelection:
    versions: dict[str, str] = {}
    for pin in pins:
        match = PIN_OPTION.fullmatch(pin)
        if not match:
            raise UsageError(f"--pin takes FRAMEWORK=VERSION, such as torch=2.13.0, not '{pin}'.")
        name = get_framework(match["framework"]).name
        if versions.setdefault(name, match["version"]) != match["version"]:
            raise UsageError(f"--pin names two versions of {name}. Make a run of each, and compare them.")
    return WheelSelection(versions, is_for_cpu)
