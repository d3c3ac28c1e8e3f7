"""`python start_backends.py PYTHONS_JSON BACKEND...` converts xor for each, and runs the program."""

import contextlib
import json
import sys
from pathlib import Path

from bench.config import Interpreter
from bench.runner.builder import Builder
from bench.runner.toolchains import Toolchains
from support.untimed import TIMEOUT_S, open_runner

pythons, *backend_names = sys.argv[1:]
interpreters = {name: Interpreter(Path(python)) for name, python in json.loads(pythons).items()}
builder = Builder(interpreters, Toolchains(Path.cwd()), TIMEOUT_S)
with open_runner(builder, "xor", Path.cwd(), backend_names, "infer") as runner:
    for cell in map(runner.get_cell, backend_names):
        with contextlib.ExitStack() as stack:
            outcome = builder.build_cold(cell.backend, cell.context, stack).outcome
        if isinstance(outcome, Exception):
            raise outcome
