"""The message that lists the environments to be downloaded, with their sizes from the manifests."""

from collections.abc import Iterable, Sequence

from bench.environments.spec import EnvironmentSpec
from bench.environments.without_cuda import substitute_pin
from bench.registry import FRAMEWORKS, Framework


def format_announcement(specs: Sequence[EnvironmentSpec], built_names: Iterable[str]) -> str:
    """`built_names` are the frameworks whose pinned environments exist."""
    lines = []
    for spec in specs:
        size = "" if spec.is_for_cpu else f", about {_get_size_gb(spec):g} GB"
        lines.append(f"  {spec.framework.name}{size}: {spec}")
    if any(spec.is_for_cpu for spec in specs):  # the manifests have no size for those builds
        return "\n".join(["To be downloaded, once:", *lines])
    total_gb = compute_added_gb(specs, built_names)
    title = f"To be downloaded, once: about {total_gb:.1f} GB of disk, with shared files counted once."
    return "\n".join([title, *lines])


def compute_added_gb(specs: Sequence[EnvironmentSpec], built_names: Iterable[str]) -> float:
    present_frameworks = [FRAMEWORKS[name] for name in built_names]
    total_gb = 0.0
    for spec in specs:
        total_gb += _get_size_gb(spec)
        if spec.is_pinned:
            total_gb -= max((_get_shared_gb(spec, other) for other in present_frameworks), default=0)
            present_frameworks.append(spec.framework)
    return total_gb


def _get_size_gb(spec: EnvironmentSpec) -> float:
    framework = spec.framework
    return framework.size_gb if spec.has_cuda else framework.without_cuda.size_gb or framework.size_gb


def _get_shared_gb(spec: EnvironmentSpec, other: Framework) -> float:
    """Either of the two manifests may declare it."""
    framework = spec.framework
    if other is framework:  # its environment without CUDA libraries is built
        without_cuda = EnvironmentSpec(framework)
        has_substitute = any(substitute_pin(framework, pin) != pin for pin in spec.list_requirements())
        return 0 if has_substitute else _get_size_gb(without_cuda)
    shared_gb, other_shared_gb = (
        each.shared_gb if spec.has_cuda else each.without_cuda.shared_gb for each in (framework, other)
    )
    return shared_gb.get(other.name) or other_shared_gb.get(framework.name, 0)
