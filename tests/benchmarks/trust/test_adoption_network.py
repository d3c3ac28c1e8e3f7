"""`bench adopt` does not connect out, and neither does the predictor, which it runs in a separate process."""

import pytest

from support.adoption.network import SideEffects, run_isolated
from support.backends import get_environment_pythons
from support.paths import BENCH


@pytest.mark.parametrize("backend_name", ["openvino-runtime", "onnxruntime-session", "tensorflow-savedmodel"])
def test_adoption_does_not_connect_out(environments_built, tmp_path, backend_name):
    options = [f"--python={name}={python}" for name, python in get_environment_pythons().items()]
    command = [BENCH, "adopt", "xor", backend_name, "--mode=infer", "--device=cpu", "-o", "adopted", *options]
    assert run_isolated(command, tmp_path) == SideEffects(packet_count=0, home_files=[])
