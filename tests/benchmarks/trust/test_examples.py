"""The Hugging Face examples. The matrix has all but the pretrained one on every backend."""

import json

import pytest

from support.paths import EXAMPLES
from support.untimed import open_builder, open_runner, verify_cell

BACKENDS = ["torch-eager", "torch-export", "xla-lazy", "megengine-eager", "jax-jit", "iree-stablehlo"]
BACKENDS += ["tensorflow-xla"]

pytestmark = pytest.mark.xdist_group("distilbert")


@pytest.fixture(scope="module")
def runner(environments_built, tmp_path_factory):
    directory = tmp_path_factory.mktemp("distilbert")
    with (
        open_builder() as builder,
        open_runner(builder, EXAMPLES / "distilbert.py", directory, BACKENDS) as runner,
    ):
        yield runner


@pytest.mark.parametrize("backend", BACKENDS)
def test_distilbert_is_verified(runner, backend):
    cell = verify_cell(runner, backend)
    assert cell.status == "verified", cell.reason
    assert any(workaround.startswith("Shapes: 3 in 400 steps") for workaround in cell.workarounds)


def test_hugging_face_example_is_verified(run_benchmark):
    cells = run_benchmark(EXAMPLES / "hf_bert.py", backends=["jax-jit"], pythons={})
    assert set(cells.status) == {"verified"}, cells.reason.to_dict()
    assert "transformers" in json.loads(cells.versions["jax-jit"])
