"""The workloads of tests/support/stateful_models.py on every CPU backend. Nothing is timed."""

import pytest

from support.backends import TRAINING_BACKENDS
from support.stateful_models import WORKLOADS, assert_expected_status
from support.untimed import open_runner, verify_cell


@pytest.fixture(
    scope="module", params=[pytest.param(name, marks=pytest.mark.xdist_group(name)) for name in WORKLOADS]
)
def runner(request, forking_builder, tmp_path_factory):
    directory = tmp_path_factory.mktemp(request.param)
    file = WORKLOADS[request.param].write(directory, request.param)
    with open_runner(forking_builder, file, directory, TRAINING_BACKENDS) as runner:
        yield runner


@pytest.mark.parametrize("backend", TRAINING_BACKENDS)
def test_backend_is_verified_or_names_blocker(runner, backend):
    assert_expected_status(verify_cell(runner, backend), WORKLOADS[runner.benchmark.workload.name])
