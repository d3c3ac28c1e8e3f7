"""A worker's entry point: `python launch.py SOCKET_FD`."""

import importlib
import importlib.util
import sys
from pathlib import Path

if __name__ == "__main__":
    # Python puts this directory on the path, where requests.py would shadow the package of that name. The
    # directory that contains adapters/ stays off the path too: it holds the host's packages, and the names
    # `adapters` and `bench` are left to the user.
    script_directory = Path(__file__).resolve().parent
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != script_directory]
    package_file = script_directory.parent / "__init__.py"
    spec = importlib.util.spec_from_file_location("stepbench_adapters", package_file)
    assert spec and spec.loader
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[spec.name])
    importlib.import_module("stepbench_adapters.worker.server").serve_requests(int(sys.argv[1]))
