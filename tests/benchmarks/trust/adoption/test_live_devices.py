"""Dropout on every backend, and the loops for XLA's."""

import pytest

from support.adoption.live import run_loops
from support.backends import TRAINING_BACKENDS

CASES = [
    *((backend, "random_loops", []) for backend in TRAINING_BACKENDS),
    *((backend, "xla_loops", []) for backend in ("xla-eager", "xla-lazy", "xla-compile")),
    ("xla-loop", "xla_loops", ["retained_losses"]),
]


@pytest.mark.parametrize(("backend", "module_name", "loop_names"), CASES)
def test_loops_match_plain_step(environments_built, tmp_path, backend, module_name, loop_names):
    for name, outcome in run_loops(tmp_path, backend, module_name, *loop_names).items():
        assert outcome["error"] is None, name
        assert outcome["compiled_steps"] > 0, name
