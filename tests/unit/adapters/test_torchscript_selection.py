"""`torch-script` has a separate environment, unless the selected torch has TorchScript."""

import pytest

from bench.environments.providers import select_provider
from bench.environments.spec import WheelSelection
from bench.registry import FRAMEWORKS
from bench.runner.plan import PlanOptions, create_plan

TORCHSCRIPT = FRAMEWORKS["torchscript"]


@pytest.mark.parametrize(
    ("versions", "expected"),
    [
        ({}, "torchscript"),
        ({"torch": "2.9.1"}, "torch"),
        ({"torch": "2.15.0"}, "torch"),
        ({"torch": "2.16.0rc1"}, "torchscript"),
        ({"torch": "3.0.0"}, "torchscript"),
        ({"torch": "2.15.0", "torchscript": "2.14.1"}, "torchscript"),
    ],
)
def test_pinned_torch_is_used_if_it_has_torchscript(versions, expected):
    assert select_provider(TORCHSCRIPT, {}, WheelSelection(versions)).name == expected


def test_framework_name_selects_its_backends():
    def select_backends(pattern):
        plan = create_plan(PlanOptions(["xor"], backends=[pattern]))
        return [backend.name for backend in plan.benchmarks[0].backends]

    assert select_backends("torchscript") == ["torch-eager", "torch-script"]
    assert select_backends("torch") == select_backends("torch-*")
