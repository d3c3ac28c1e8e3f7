"""OpenVINO's differences from PyTorch, its refusals, and the settings of its infer request."""

import json
import os
import subprocess

import pytest

from support.backends import get_environment_pythons
from support.paths import REPOSITORY, SCRIPTS

pytestmark = pytest.mark.xdist_group("openvino_cases")

# An output that OpenVINO would get wrong is named after the subject of its workaround.
DIFFERENCES = """import torch, torch.nn.functional as F
BATCH_SIZE = 2
LAYERS = torch.nn.ModuleList([torch.nn.LSTM(9, 4), torch.nn.LSTM(9, 4, proj_size=2)])
OUTPUTS = {
    "Attention": lambda x, ids: F.scaled_dot_product_attention(x, x, x, x[..., :7] > 1.5),
    "max and min": lambda x, ids: torch.stack([ids.float().max(1).indices, ids.float().min(1).indices]),
    "amax and amin": lambda x, ids: x.masked_fill(x < 1.5, -torch.inf).amax(-1),
    "isnan and isinf": lambda x, ids: (x * 3).nan_to_num(),
    "Average pool": lambda x, ids: F.avg_pool2d(x, 3, 3, 1, ceil_mode=True),
    "Interpolation": lambda x, ids: F.interpolate(x, (1, 4), mode="bilinear"),
    "Antialiasing": lambda x, ids: F.interpolate(x, scale_factor=0.6, mode="bicubic", antialias=True),
    "log1p": lambda x, ids: (x * 1e-6).log1p() * 1e6,
    "expm1": lambda x, ids: (x * 1e-6).expm1() * 1e6,
    "round": lambda x, ids: x.round(decimals=1),
    "arange": lambda x, ids: x * torch.arange(0, 4.5, 0.5),
    "clamp": lambda x, ids: ids.clamp(0.5, 1.5),
    "cdist": lambda x, ids: torch.cdist(x[0, 0], x[0, 1], p=1),
    "8- and 16-bit integers": lambda x, ids: ids.byte() * 200,
    "softplus": lambda x, ids: F.softplus(x, beta=2),
    "logsigmoid": lambda x, ids: F.logsigmoid(x * 100),
    "small softplus": lambda x, ids: F.softplus(x - 12) * 1e5,
    "LSTM": lambda x, ids: LAYERS[0](x[0])[0],
    "LSTM with projections": lambda x, ids: LAYERS[1](x[0])[0],
    "gather": lambda x, ids: x[0, 0].gather(1, ids),
    "largest exact integers": lambda x, ids: (ids[:, :3] - 2**23 + torch.arange(999)[:, None, None]) % 977,
}
class Net(torch.nn.ModuleList):
    def forward(self, x, ids): return [function(x, ids) for function in OUTPUTS.values()]
def model(): return Net(LAYERS)
def data(): return (torch.randn(8, 2, 7, 9), torch.randint(3, (8, 70))), torch.zeros(8)
"""
# Variable lengths, an unused input before a used one, and a write to an input.
SEQUENCES = """import torch
OUTPUTS = ["output"]
class Net(torch.nn.Linear):
    def forward(self, unused, x): return super().forward(x.mul_(2)).mean(1)
def model(): return Net(3, 4)
def data():
    for length in (5, 8, 6): yield (torch.ones(2).long(), torch.randn(2, length, 3)), torch.zeros(2)
"""
# The last product wraps around harmlessly in int32, but OpenVINO rounds it.
HASHED_IDS = """import torch
BATCH_SIZE = 2
IDS = [[0, 207], [0, 208], [0, 2**20 + 5]]
class Net(torch.nn.Embedding):
    def forward(self, ids): return super().forward(ids * 40503 % 16)
def model(): return Net(16, 2)
def data(): return torch.arange(8), torch.zeros(8)
"""
REFUSED_HEADER = """import torch, torch.nn.functional as F
BATCH_SIZE = 2
def model(): return Net(4, 4)
def data(): return (torch.rand(8, 4), torch.tensor([0, 1, 2, 3, 300, 1, 1, 1])), torch.zeros(8)
class Net(torch.nn.Linear):
    def forward(self, x, ids):
"""
# Each is the rest of `forward`, from line 7, and the parts of the reason.
REFUSALS = {
    "no_conversion": (
        "x = x.lgamma()\n        return super().forward(x.cumprod(1))",
        ["aten.cumprod.default at workload.py, line 8", "aten.lgamma.default at workload.py, line 7"],
    ),
    "mistranslation": (
        "return F.embedding_bag(ids[None] % 4, x.T, padding_idx=1), x.T[1:].as_strided((2,), (1,), 1)",
        ["with padding_idx at workload.py, line 7", "of a slice or a permutation at workload.py, line 7"],
    ),
    "large_integer": (
        "return self.weight[ids * 40503 % 4]",
        ["batch 3 of data()", "aten.mul.Tensor at workload.py, line 7 has 12150900"],
    ),
}
CASES = {"differences": ("observe_compositions", DIFFERENCES), "sequences": ("observe_request", SEQUENCES)}
CASES["hashed_ids"] = ("observe_validation", HASHED_IDS)
CASES |= {
    name: ("observe_refusal", f"{REFUSED_HEADER}        {body}\n") for name, (body, _) in REFUSALS.items()
}


@pytest.fixture(scope="module")
def directories(tmp_path_factory):
    return {name: tmp_path_factory.mktemp(name) for name in CASES}


@pytest.fixture(scope="module")
def observations(environments_built, directories):
    cases = []
    for name, (function_name, source) in CASES.items():
        (directories[name] / "workload.py").write_text(source)
        cases.append((function_name, str(directories[name] / "workload.py")))
    output = subprocess.check_output(
        [get_environment_pythons()["openvino"], SCRIPTS / "runtimes" / "openvino_cases.py"],
        input=json.dumps(cases),
        env=os.environ | {"PYTHONPATH": str(REPOSITORY)},
        text=True,
    )
    return dict(zip(CASES, json.loads(output), strict=True))


def test_compositions_match_pytorch_and_are_recorded(observations):
    observed = observations["differences"]
    assert observed["wrong_outputs"] == []
    assert set(observed["workarounds"]) == set(observed["all_workarounds"])


def test_each_workaround_corrects_a_wrong_native_result(observations):
    observed = observations["differences"]
    subjects = {workaround.partition(":")[0] for workaround in observed["all_workarounds"]}
    assert set(observed["native_wrong_outputs"]) >= subjects


@pytest.mark.parametrize("name", REFUSALS)
def test_reason_names_operator_and_line(observations, name):
    assert [part for part in REFUSALS[name][1] if part not in observations[name]] == [], observations[name]


def test_predictor_refuses_integers_that_would_be_rounded(observations):
    valid, *errors = observations["hashed_ids"]
    assert valid is None
    assert "rounds large integers, and 8424624 is out of range [-8388608, 8388608] in aten.mul" in errors[0]
    assert "rounds large integers" in errors[1]


def test_one_guarded_program_takes_all_lengths(observations):
    observed = observations["sequences"]
    assert observed["wrong_outputs"] == []
    assert "run with dynamic shapes" in observed["workarounds"][0]
    assert "requires shapes[0][0] == 2" in observed["guard_error"]


def test_request_computes_in_float32_on_unpinned_threads(observations):
    properties = observations["sequences"]["properties"]
    assert "float32" in properties["INFERENCE_PRECISION_HINT"]
    assert "float32" in properties["KV_CACHE_PRECISION"]
    expected = {"DYNAMIC_QUANTIZATION_GROUP_SIZE": "0", "INFERENCE_NUM_THREADS": "1", "NUM_STREAMS": "1"}
    assert properties.items() >= (expected | {"ENABLE_CPU_PINNING": "False"}).items()


def test_lstm_stays_one_operator(observations, directories):
    assert 'type="LSTMSequence"' in (directories["differences"] / "forward.xml").read_text()


def test_program_has_no_local_path(observations, directories):
    directory = directories["sequences"]
    graph = (directory / "forward.xml").read_text()
    assert [path for path in (directory, REPOSITORY, "site-packages") if str(path) in graph] == []


def test_profile_lists_kernels(observations, directories):
    assert "FullyConnected" in (directories["sequences"] / "operators.txt").read_text()
