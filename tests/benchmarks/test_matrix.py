"""The expected status of every file in tests/cases/ and docs/examples/ on every CPU backend.

Run it after any change to an adapter. Each cell is built, saved, loaded and verified, and is not timed.
"""

import struct

import numpy as np
import pytest

from bench.environments import installation
from bench.registry import BACKENDS, WORKLOADS
from bench.verification import learning
from support.backends import TRAINING_BACKENDS
from support.paths import CASES, EXAMPLES
from support.untimed import open_builder, open_runner, verify_cell

# These take minutes on each backend. trust/test_examples.py verifies DistilBERT on one of each framework.
LARGE_FILES = {EXAMPLES / f"{name}.py" for name in ("distilbert", "gpt2", "resnet50")}
FILES = sorted({*CASES.rglob("*.py"), *EXAMPLES.glob("*.py")} - LARGE_FILES)

TRANSLATED = [name for name in TRAINING_BACKENDS if BACKENDS[name].needs_graph]
CAPTURED = ["torch-wholestep", "torch-aot", "torch-aoti", "torch-export", "torch-script"]
CAPTURED += ["xla-loop", "iree-torch"]
VARIABLE_SHAPES = ["variable_shapes", "variable_length_batches", "padded_transformer", "length_branch"]
# By file: its backends that are not `verified`, each with the status and a part of the reason.
EXCEPTIONS = {
    "blockers": dict.fromkeys(
        [*TRANSLATED, "xla-loop", "iree-torch"], ("unsupported", "aten.lgamma at blockers.py, line 15")
    ),
    "data_dependent_branch": dict.fromkeys(
        [*TRANSLATED, *CAPTURED], ("unsupported", "data_dependent_branch.py, line 13")
    ),
    "every_operator": {
        # Stock torch.compile raises on this file: 2.16 on `no_grad()(function)`, 2.9 on `*ParameterList`.
        **dict.fromkeys(["torch-compile", "torch-autotune"], ("failed", "expected a function variable")),
        "xla-compile": ("failed", "InternalTorchDynamoError"),
        **dict.fromkeys(["iree-torch", "xla-loop"], ("unsupported", "aten._upsample_bicubic2d_aa")),
        # See "torch_xla" in docs/backends.md.
        **dict.fromkeys(["xla-eager", "xla-lazy"], ("mismatch", "clamp on its bounds")),
    },
    **{name: {"xla-loop": ("unsupported", "differ in shape")} for name in VARIABLE_SHAPES},
    # See "Inductor" in docs/backends.md.
    "operator_corners": dict.fromkeys(
        ["torch-compile", "torch-autotune", "torch-wholestep", "torch-aoti"], ("mismatch", "the loss is off")
    ),
    "gpu_optimizer_options": dict.fromkeys(
        ["xla-eager", "xla-lazy", "xla-compile"], ("unsupported", "fused=True")
    ),
    **{
        name: {"xla-compile": ("unsupported", "Dynamo does not support RNN, GRU, or LSTM")}
        for name in ("custom_random_samples", "recurrent_layers")
    },
    "gradient_penalty": {
        **dict.fromkeys(TRANSLATED, ("unsupported", "torch.export refuses the model")),
        **dict.fromkeys(["torch-compile", "torch-autotune"], ("failed", "double backward")),
        "xla-compile": ("failed", "Failed to get computation by hash"),
    },
}


def write_mnist(directory):
    """Write the built-in digits in the IDX format, so that torchvision downloads nothing."""
    directory.mkdir(parents=True)
    with np.load(WORKLOADS["mnist"].with_name("mnist5k.npz")) as digits:
        images, labels = digits["x"].reshape(-1, 28, 28), digits["y"]
    for split, rows in (("train", slice(None)), ("t10k", slice(None, None, 10))):
        for name, array in (("images-idx3", images[rows]), ("labels-idx1", labels[rows])):
            header = struct.pack(f">{1 + array.ndim}I", 0x800 + array.ndim, *array.shape)
            (directory / f"{split}-{name}-ubyte").write_bytes(header + array.astype(np.uint8).tobytes())


@pytest.fixture(scope="module")
def builder(environments_built, tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    write_mnist(home / ".cache" / "torchvision" / "MNIST" / "raw")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(installation.get_cache_directory().parents[1]))
        patch.setenv("HOME", str(home))
        patch.setattr(learning, "LEARNING_STEPS", 20)
        with open_builder() as builder:
            yield builder


@pytest.fixture(
    scope="module",
    params=[pytest.param(file, id=file.stem, marks=pytest.mark.xdist_group(file.stem)) for file in FILES],
)
def runner(request, builder, tmp_path_factory):
    directory = tmp_path_factory.mktemp(request.param.stem)
    with open_runner(builder, request.param, directory, TRAINING_BACKENDS) as runner:
        yield runner


@pytest.mark.parametrize("backend", TRAINING_BACKENDS)
def test_cell_has_expected_status(runner, backend):
    cell = verify_cell(runner, backend)
    status, reason = EXCEPTIONS.get(runner.benchmark.workload.name, {}).get(backend, ("verified", ""))
    assert cell.status == status, cell.reason
    assert reason in cell.reason
