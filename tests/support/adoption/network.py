"""Runs a command as on a new user's machine, in a network namespace that has no interface up."""

import os
import subprocess
import sys
from dataclasses import dataclass

from support.paths import REPOSITORY, SCRIPTS, TESTS

# A name is then looked up inside the namespace, and not by a resolver daemon with a socket under /run.
ISOLATION_SCRIPT = """[ ! -e /etc/resolv.conf ] || mount --bind /dev/null /etc/resolv.conf
mount -t tmpfs tmpfs /run
exec "$@"
"""
SETTINGS_FILES = {".keras/keras.json"}  # it has default dtypes and layouts, and no identifier
COUNTER_SCRIPT = SCRIPTS / "runtimes" / "count_packets.py"


@dataclass(frozen=True)
class SideEffects:
    packet_count: int
    home_files: list[str]


def run_isolated(command, directory):
    """The environment is new, so it has no opt-out, and no variable such as `CI` that disables telemetry."""
    home_directory = directory / "home"
    home_directory.mkdir()
    environ = {"PATH": os.environ["PATH"], "PYTHONPATH": f"{REPOSITORY}:{TESTS}", "HOME": home_directory}
    environ |= {"STEPBENCH_LOCK": directory, "OMP_WAIT_POLICY": "PASSIVE"}
    namespace = ["unshare", "--map-root-user", "--net", "--mount", "sh", "-ec", ISOLATION_SCRIPT, "sh"]
    arguments = [*namespace, sys.executable, COUNTER_SCRIPT, *command]
    result = subprocess.run(arguments, cwd=directory, env=environ, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    files = [str(path.relative_to(home_directory)) for path in home_directory.rglob("*") if path.is_file()]
    return SideEffects(int(result.stdout), sorted(set(files) - SETTINGS_FILES))
