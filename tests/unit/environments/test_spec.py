"""Which environment the options select, and its name in the cache."""

import hashlib

import pytest

from bench.environments import installation, overlays
from bench.environments.providers import select_provider
from bench.environments.spec import EnvironmentSpec, WheelSelection, parse_wheel_options
from bench.errors import UsageError
from bench.registry import FRAMEWORKS

TORCH = FRAMEWORKS["torch"]


def test_cache_names_are_stable():
    """With other names, users would build all of their environments again."""
    digest = hashlib.sha256(TORCH.python.encode() + TORCH.requirements_file.read_bytes()).hexdigest()[:12]
    spec = EnvironmentSpec(TORCH, "2.13.0", is_for_cpu=True)
    assert installation.get_environment_path(EnvironmentSpec(TORCH, has_cuda=True)).name == f"torch-{digest}"
    assert installation.get_environment_path(spec).name == f"torch-2.13.0-cpu-{digest}"
    assert overlays.get_overlay_path(spec, ("a", "b")).name == f"torch-2.13.0-cpu-{digest}+7e18f737311b"


def test_cpu_wheels_select_cpu_builds_and_drop_extras():
    wheels = WheelSelection(is_for_cpu=True)
    assert "torch==2.16.0+cpu" in wheels.get_spec(FRAMEWORKS["iree"]).list_requirements()
    assert "jax==0.12.2" in wheels.get_spec(FRAMEWORKS["jax"]).list_requirements()
    assert wheels.get_spec(FRAMEWORKS["megengine"]).is_pinned


def test_pin_of_current_version_reuses_pinned_environment():
    version = EnvironmentSpec(TORCH).main_versions["torch"]
    assert WheelSelection({"torch": version}).get_spec(TORCH).is_pinned


def test_only_other_version_tries_earlier_pythons():
    xla = FRAMEWORKS["xla"]
    assert EnvironmentSpec(xla).python_versions == [xla.python]
    assert EnvironmentSpec(xla, "2.8.0").python_versions == [xla.python, "3.12", "3.11", "3.10"]


def test_flags_hold_only_non_default_options():
    assert parse_wheel_options([], is_for_cpu=False).flags == {}
    wheels = parse_wheel_options(["torch==2.13.0", "jax=0.10.1"], is_for_cpu=True)
    assert wheels.flags == {"pin": "jax=0.10.1 torch=2.13.0", "cpu_wheels": True}


@pytest.mark.parametrize(
    ("pins", "message"),
    [
        (["torch"], "takes FRAMEWORK=VERSION"),
        (["torch=2/../x"], "takes FRAMEWORK=VERSION"),
        (["absent=1"], "unknown framework"),
        (["torch=2.1", "torch=2.2"], "two versions of torch"),
    ],
)
def test_invalid_pin_is_refused(pins, message):
    with pytest.raises(UsageError, match=message):
        parse_wheel_options(pins, is_for_cpu=False)


@pytest.mark.parametrize(
    ("versions", "expected_provider"),
    [
        ({}, "torchscript"),
        ({"torch": "2.9.1"}, "torch"),
        ({"torch": "2.16.0.dev1"}, "torchscript"),
        ({"torch": "2.9.1", "torchscript": "2.12.0"}, "torchscript"),
    ],
)
def test_provider_depends_on_version_before_split(versions, expected_provider):
    assert select_provider(FRAMEWORKS["torchscript"], {}, WheelSelection(versions)).name == expected_provider
