"""Padded convolutions on every MegEngine backend. Its compute thread would corrupt them."""

import pytest

from bench.system import hardware
from support.backends import TRAINING_BACKENDS
from support.paths import find_workload

MEGENGINE_BACKENDS = [name for name in TRAINING_BACKENDS if name.startswith("megengine-")]


@pytest.mark.parametrize("thread_count", sorted({1, len(hardware.list_cpus())}))
@pytest.mark.parametrize("name", ["convolution_stem", "small_resnet", "depthwise_convolutions"])
def test_convolutional_network_is_verified(run_benchmark, name, thread_count):
    cells = run_benchmark(find_workload(name), *MEGENGINE_BACKENDS, threads=thread_count)
    assert list(cells.status[MEGENGINE_BACKENDS]) == ["verified"] * 4, cells.reason.to_dict()
