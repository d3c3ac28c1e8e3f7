"""No runtime connects out, or stores an identifier for its telemetry."""

import json
import sys

import pytest

from support.adoption.network import SideEffects, run_isolated
from support.backends import get_environment_pythons
from support.paths import SCRIPTS

LISTENER = """import ctypes, socket, struct
listener = socket.create_server(("", 0))
port = listener.getsockname()[1]
"""
NATIVE_CONNECTION = """libc = ctypes.CDLL(None)
address = struct.pack("=H2s4s8x", socket.AF_INET, port.to_bytes(2), socket.inet_aton("127.0.0.1"))
libc.connect(libc.socket(socket.AF_INET, socket.SOCK_STREAM, 0), address, len(address))
"""
# The real telemetry, which reports to the listener.
REDIRECTED_TELEMETRY = """from openvino_telemetry.backend.backend_ga4 import GA4Backend
GA4Backend.backend_url = property(lambda _: f"http://127.0.0.1:{port}", lambda *_: None)
"""


def test_workers_do_not_connect_out(environments_built, tmp_path):
    pythons = json.dumps(get_environment_pythons(), default=str)
    backends = ["openvino-runtime", "onnxruntime-session", "tensorflow-savedmodel"]
    command = [sys.executable, SCRIPTS / "runtimes" / "start_backends.py", pythons, *backends]
    assert run_isolated(command, tmp_path) == SideEffects(packet_count=0, home_files=[])


def test_connection_from_native_code_is_counted(tmp_path):
    assert run_isolated([sys.executable, "-c", LISTENER + NATIVE_CONNECTION], tmp_path).packet_count == 1


@pytest.mark.parametrize(
    ("module", "has_telemetry"), [("openvino", True), ("adapters.openvino.runtime", False)]
)
def test_only_plain_import_of_openvino_sends_telemetry(environments_built, tmp_path, module, has_telemetry):
    source = f"{LISTENER}{REDIRECTED_TELEMETRY}import {module}"
    effects = run_isolated([get_environment_pythons()["openvino"], "-c", source], tmp_path)
    assert (effects.packet_count > 0, bool(effects.home_files)) == (has_telemetry, has_telemetry)
