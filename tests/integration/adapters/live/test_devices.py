"""`CompiledStep` on the backends that mirror the user's objects, queue steps, or sample on the host."""

import pytest

from support.adoption.live import run_loops


@pytest.mark.parametrize(
    ("backend", "module_name", "loop_name", "compiled_step_count", "build_count"),
    [
        ("xla-lazy", "xla_loops", "python_state", 9, 1),
        ("xla-loop", "xla_loops", "retained_losses", 200, 1),
        ("megengine-dump", "random_loops", "exact_resume", 14, 2),
    ],
)
def test_loop_matches_plain_step(
    environments_built, tmp_path, backend, module_name, loop_name, compiled_step_count, build_count
):
    outcome = run_loops(tmp_path, backend, module_name, loop_name)[loop_name]
    assert outcome == {
        "error": None,
        "warnings": [],
        "compiled_steps": compiled_step_count,
        "builds": build_count,
    }
