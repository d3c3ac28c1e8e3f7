"""A framework's best backend is within 10% of a model that is hand-written in it. `-k` selects either."""

import json
import operator
from pathlib import Path

import pytest

from adapters.worker.requests import Build
from support.planted_bugs import PreparedBenchmark

SUITE = Path(__file__).with_name("suite")
# By framework: a backend whose worker runs tests/planted/harness/native_FRAMEWORK.py.
WORKER_BACKENDS = {"jax": "jax-jit", "tensorflow": "tensorflow-graph", "megengine": "megengine-eager"}
MAX_RATIO = 1.1
MAX_LOSS_ERROR = 1e-4
# After each step. Rounding flips a few ReLUs between two float32 programs, and the next step amplifies that.
MAX_UPDATE_ERRORS = (0.02, 0.15)


@pytest.fixture(scope="module", params=["residual", "language_model"])
def prepared(request, shared_fork_servers, tmp_path_factory):
    directory, file = tmp_path_factory.mktemp(request.param), SUITE / f"{request.param}.py"
    backends = list(WORKER_BACKENDS.values())
    with PreparedBenchmark(directory, str(file), backends, fork_servers=shared_fork_servers) as benchmark:
        benchmark.prepare(seed=0)
        yield benchmark


@pytest.mark.parametrize("framework", WORKER_BACKENDS)
def test_best_backend_matches_native_model(planted_backends, prepared, framework):
    (cell,) = (cell for cell in prepared.cells if cell.backend.name == WORKER_BACKENDS[framework])
    with prepared.builder.create_worker(cell.backend.framework, cell.context) as worker:
        worker.start(f"harness.native_{framework}:compare")
        worker.send(Build())
    result = json.loads((cell.directory / "comparison.json").read_text())
    summary = (
        "{backend} {backend_ms:.0f} ms over {native} {native_ms:.0f} ms: {ratio:.2f} "
        "({interval[0]:.2f} to {interval[1]:.2f}, {round_count} rounds); "
        "errors: loss {loss_error:.0e}, updates {update_errors[0]:.0e} and {update_errors[1]:.0e}"
    )
    print(f"\n{cell.context.workspace.workload_file.stem}, {summary.format_map(result)}", end="")
    assert result["loss_error"] <= MAX_LOSS_ERROR
    assert all(map(operator.le, result["update_errors"], MAX_UPDATE_ERRORS, strict=True))
    assert result["ratio"] <= MAX_RATIO
