"""The weights files that a predictor takes, and the calls and outputs of real PyTorch models."""

import json
import os
import subprocess

import pytest

from support.backends import get_training_runtime
from support.paths import REPOSITORY, SCRIPTS

pytestmark = pytest.mark.xdist_group("predictor_cases")

WEIGHTS_HEADER = """import numpy, torch, safetensors.torch as safetensors
from torch import nn
def model():
    net = nn.ModuleDict({"model": nn.Linear(2, 2), "norm": nn.BatchNorm1d(2), "head": nn.Linear(2, 2)})
    net.head.weight = net.model.weight
    return net
trained = model().bfloat16().float()
trained.norm.num_batches_tracked += 5
state = trained.state_dict()
def add_prefix(prefix): return {prefix + key: value.clone() for key, value in state.items()}
def save(content): torch.save(content, file)
"""
# Each is the source that writes the file, and a part of the error, or None.
WEIGHTS_CASES = {
    "state_dict": ("save(state)", None),
    "checkpoint": ("save({'model_state_dict': state, 'ema': model().state_dict(), 'epoch': 1})", None),
    "lightning": ("save({'state_dict': add_prefix('model.'), 'loss': torch.ones(())})", None),
    "compiled_ddp": ("save({'model': add_prefix('_orig_mod.module.')})", None),
    "bfloat16": ("safetensors.save_model(trained.bfloat16(), file); trained.float()", None),
    "float16": ("save(trained.half().state_dict()); trained.float()", None),
    "cuda": (
        "torch.serialization.register_package(0, lambda _: 'cuda:0', lambda *_: None); save(state)",
        None,
    ),
    "npz": ("numpy.savez(file.open('wb', 0), **state)", None),
    "training_checkpoint": (
        "other = {'random.0': torch.ones(1, dtype=torch.uint32)}; "  # the state of NumPy's generator
        "safetensors.save_file(add_prefix('model.') | other, file, {'a': 'b'})",
        None,
    ),
    "missing_key": ("del state['head.bias']; save(state)", "does not fit model(): it lacks head.bias"),
    "unexpected_key": ("save(state | {'extra.bias': torch.ones(1)})", "has the unexpected extra.bias"),
    "unknown_wrapper": ("save({'teacher': state})", "and 4 more, and has the unexpected teacher"),
    "other_shape": (
        "save(state | {'head.bias': torch.ones(3)})",
        "has floats of shape (3,) for head.bias, and the model has floats of shape (2,)",
    ),
    "quantized": ("save(state | {'head.bias': torch.ones(2).char()})", "has integers of shape (2,)"),
    "untied": ("save(state | {'head.weight': torch.ones(2, 2)})", "which are tied"),
    "pickled_model": ("save(trained)", "holds a torch.nn.modules.container.ModuleDict, which is not loaded"),
    "tensor": ("save(torch.ones(1))", "holds a Tensor, and not a state dict"),
    "truncated": (
        "safetensors.save_model(trained, file); file.write_bytes(file.read_bytes()[:-4])",
        "--weights weights cannot be read as a state dict",
    ),
}
PREDICTOR_HEADER = """import collections, dataclasses, numpy, torch
from torch import nn
from torch.testing import assert_close
BATCH_SIZE = 4
class Base(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 4)
def model(): return Net()
def data(): return torch.randn(12, 4), torch.zeros(12).long()
x = torch.randn(7, 4)
def check(predict, model): assert_close(predict(x), model(x))
class Net(Base):
"""
SOFTMAX = "    def forward(self, x): return self.linear(x).softmax(0)\n"
# Its weights file is written at import. With `external` loaded too, the outputs are 2 * 3 + 4.
EXTERNAL = """    def __init__(self):
        super().__init__()
        self.register_buffer("offset", torch.zeros(()), persistent=False)
    def forward(self, x): return head(self.linear(x) * scale) + self.offset
import pathlib, safetensors.torch as safetensors
WEIGHTS_FILE = pathlib.Path(__file__).with_name("weights.npz")
scale, head = nn.Parameter(torch.ones(())), nn.Sequential(nn.PReLU(), nn.Dropout())
state = {"linear.weight": torch.zeros(4, 4), "linear.bias": -torch.ones(4)}
external = {"scale": torch.tensor(2.0), "head.0.weight": torch.tensor([-3.0]), "removed": torch.ones(())}
buffers = {"buffers.offset": torch.tensor(4.0)}
def add_prefix(prefix, entries): return {prefix + key: value for key, value in entries.items()}
def check(predict, model): assert_close(predict(x), torch.full((7, 4), 10.0))
"""
SAVE_STATE = "numpy.savez(WEIGHTS_FILE, **state)\n"
SAVE_GLOBALS = "numpy.savez(WEIGHTS_FILE.with_stem('weights.globals'), **external, **buffers)"
CHECK_EXAMPLE = """def check(predict, model):
    from adapters.arrays import load_array_list
    from adapters.inference.interface import Interface
    directory = __import__("pathlib").Path(__file__).with_name("adopted")
    (example,) = load_array_list(directory / "prepared/batch0.npz")
    assert (example.shape, Interface.read(directory).has_real_inputs) == ((4, 4), IS_REAL)
    assert (example == 1).all() != IS_REAL
"""
PREDICTOR_CASES = {
    "globals_file": (EXTERNAL + SAVE_STATE + SAVE_GLOBALS, None),
    "globals_in_checkpoint": (
        EXTERNAL + "entries = add_prefix('model.', state) | add_prefix('globals.', external) | buffers\n"
        "safetensors.save_file(entries, WEIGHTS_FILE)",
        None,
    ),
    "unloaded_global": (EXTERNAL + SAVE_STATE, "shape () that is outside the model, and that --weights does"),
    "global_of_other_shape": (
        f"{EXTERNAL}{SAVE_STATE}external['scale'] = torch.ones(2)\n{SAVE_GLOBALS}",
        "--weights has globals.scale of shape (2,), which the workload lacks",
    ),
    "placeholder_inputs": (f"{SOFTMAX}IS_REAL = False\n{CHECK_EXAMPLE}", None),
    "constant_inputs_raise": (
        f"    def forward(self, x): return torch.linalg.inv(x)\nIS_REAL = True\n{CHECK_EXAMPLE}",
        None,
    ),
    "batch_softmax": (SOFTMAX, "The batch size is fixed, since a row of output 0 depends on the rest of the"),
    "batch_softmax_built_size": (SOFTMAX + "x = x[:4]", None),
    "batch_softmax_eager": (SOFTMAX + "EAGER = True", None),
    "sequence_first_with_square_mask": (
        """    def forward(self, x, mask, *, causal=False):
        return self.linear(torch.einsum("st,tbf->sbf", mask, x))
def data(): return torch.randn(12, 4, 4)
def compute_loss(model, batch):
    return model(batch.transpose(0, 1), torch.ones(4, 4).tril(), causal=True).sum()
def check(predict, model):
    x, mask = torch.randn(4, 9, 4), torch.rand(4, 4)
    assert_close(predict(x, mask=mask, causal=True), model(x, mask))
""",
        None,
    ),
    "structured_output": (
        """    def forward(self, x): return Result(x.max(1), [Logits(logits=self.linear(x)), None], x.dim())
@dataclasses.dataclass
class Result:
    best: tuple
    parts: list
    rank: int
class Logits(collections.OrderedDict):
    logits = property(lambda self: self["logits"])
def check(predict, model):
    actual, expected = predict(x), model(x)
    assert_close([actual.best.indices, actual.parts[0].logits], [expected.best[1], expected.parts[0].logits])
    assert (actual.parts[1], actual.rank, type(predict(x.numpy()).best.values)) == (None, None, numpy.ndarray)
""",
        None,
    ),
    "dict_argument_and_bfloat16": (
        """    def forward(self, batch): return self.linear(batch["x"])
def data(): return {"x": torch.randn(12, 4)}
def compute_loss(model, batch): return model(batch).sum()
x = x.bfloat16()
def check(predict, model): assert_close(predict({"x": x}), model({"x": x.float()}))
""",
        None,
    ),
    "vocabulary": (
        """    def forward(self, pairs, ids):
        embed = lambda indices: nn.functional.embedding(indices, self.linear.weight)
        return embed(pairs[:, 0]) + embed(ids.view(-1))
def data(): return (torch.randint(4, (12, 2)), torch.randint(4, (12, 1))), torch.zeros(12).long()
def check(predict, model): predict([[0, 9]], [[4]])
""",
        "InvalidBatch: index 4 is out of range [0, 3] in ids",
    ),
    "index_without_validator": (
        """    def forward(self, ids): return nn.functional.embedding_bag(ids, self.linear.weight)
def data(): return torch.randint(4, (12, 2)), torch.zeros(12).long()
WITHOUT_TORCH = True
""",
        "Unsupported: integers from the inputs reach aten._embedding_bag",
    ),
    "second_workload": (
        SOFTMAX
        + """def check(predict, model):
    import pathlib
    from adapters.torch.inference.loading import load_workload_runtime
    job = predict._runtime.backend.job
    other_file = pathlib.Path(__file__).with_name("other.py")
    other_file.touch()
    workspace = dataclasses.replace(job.workspace, workload_file=other_file)
    load_workload_runtime(object, dataclasses.replace(job, workspace=workspace))
""",
        "ImportError: this process has imported",
    ),
}
CASES = {name: ("run_weights_case", WEIGHTS_HEADER, *case) for name, case in WEIGHTS_CASES.items()}
CASES |= {name: ("run_predictor_case", PREDICTOR_HEADER, *case) for name, case in PREDICTOR_CASES.items()}


@pytest.fixture(scope="module")
def errors(environments_built, tmp_path_factory):
    runtime = get_training_runtime("torch-eager")  # it has safetensors
    cases = [
        (function_name, str(tmp_path_factory.mktemp(name)), header + source)
        for name, (function_name, header, source, _) in CASES.items()
    ]
    output = subprocess.check_output(
        [*runtime.command, SCRIPTS / "predictor_cases.py"],
        input=json.dumps(cases),
        env=runtime.environ | {"PYTHONPATH": f"{REPOSITORY}{os.pathsep}{runtime.environ['PYTHONPATH']}"},
        text=True,
    )
    return dict(zip(CASES, json.loads(output), strict=True))


@pytest.mark.parametrize("name", CASES)
def test_case_matches_pytorch_or_names_cause(errors, name):
    if expected_error := CASES[name][-1]:
        assert expected_error in errors[name]
    else:
        assert errors[name] is None
