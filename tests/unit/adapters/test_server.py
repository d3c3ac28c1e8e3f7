"""What a worker imports before its first request."""

import subprocess
import sys

from support.paths import REPOSITORY


def test_server_does_not_import_sources():
    """`sources.PRELOADED_MODULES` would otherwise lack the framework."""
    script = "import sys, adapters.worker.server; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], cwd=REPOSITORY, text=True).split()
    assert "adapters.worker.trainer" in modules
    assert "adapters.worker.sources" not in modules
