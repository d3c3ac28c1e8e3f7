"""What the preparer derives from a workload file: its batches, inputs, trained globals and step options."""

import json
import os
import subprocess
from typing import NamedTuple

import pytest

from support.backends import get_environment_pythons
from support.paths import REPOSITORY, SCRIPTS

pytestmark = pytest.mark.xdist_group("preparation")

HEADER = """import functools, torch
from torch import nn
from torch.utils.data import DataLoader
def model(): return nn.Linear(1, 2)
def data(): return torch.randn(256, 1), torch.arange(256) % 2
"""
UNSUPERVISED = "def compute_loss(model, batch): return model(batch).mean()\n"
SEQUENCES = f"""{UNSUPERVISED}examples = [torch.ones(length, 1) for length in range(1, 8)]
pad = functools.partial(nn.utils.rnn.pad_sequence, batch_first=True)
"""
PADDED_LOADER = SEQUENCES + "def data(): return DataLoader(examples, 2, collate_fn=pad)"
TOKEN_BUDGET = UNSUPERVISED + "def data(): return (torch.ones(rows, 12 // rows, 1) for rows in (6, 2, 4))"
METADATA = """def data():
    return ({"x": torch.ones(4, 1), "scale": 2, "id": index, "tag": index or None} for index in range(3))
def compute_loss(model, batch): return model(batch["x"]).mean() * """
TEMPERATURE = """temperature = nn.Parameter(torch.ones(()))
def optimizer(parameters): return torch.optim.SGD([*parameters, temperature])
"""
CONSTANTS = "MAX_GRAD_NORM = 1\nACCUMULATION_STEPS = 2\n"


class Case(NamedTuple):
    source: str
    expected: dict | str  # fields of the result, or a part of the error
    batch_size: int | None = None
    mode: str = "train"


CASES = {
    "padded_loader": Case(PADDED_LOADER, {"shapes": [[2, 2, 1], [2, 4, 1], [2, 6, 1]]}),
    "resized_loader": Case(PADDED_LOADER, {"shapes": [[3, 3, 1], [3, 6, 1]], "batch_size": 3}, 3),
    "token_budget": Case(TOKEN_BUDGET, {"shapes": [[6, 2, 1], [2, 6, 1], [4, 3, 1]], "batch_size": 4}),
    "resized_token_budget": Case(TOKEN_BUDGET, "cannot be cut again to a batch size of 8", 8),
    "short_last_batch": Case(
        UNSUPERVISED + "def data(): return iter(torch.ones(10, 1).split(4))", {"shapes": [[4, 1], [4, 1]]}
    ),
    "resized_iterator": Case(
        UNSUPERVISED + "def data(): return iter(torch.ones(10, 1).split(4))", {"shapes": [[5, 1], [5, 1]]}, 5
    ),
    "width_equals_batch_size": Case(
        """BATCH_SIZE = 1
def data(): yield torch.ones(3, 1), torch.ones(3)
def compute_loss(model, batch): return model(batch[0]).mean()""",
        {"shapes": [[1, 1]] * 3},
    ),
    "scheduler_in_unused_method": Case(
        """class Net(nn.Linear):
    def configure_optimizers(self): return scheduler(None)
def model(): return Net(1, 2)
def scheduler(optimizer): return torch.optim.lr_scheduler.OneCycleLR(optimizer, 1, 0)""",
        "Expected positive integer total_steps",
    ),
    "compute_loss_of_unused_method": Case(
        """def compute_loss(output, target): return output - target
def optimize(model): pass
class Net(nn.Linear):
    def evaluate(self, x, y): return compute_loss(self(x), y)
def model(): return Net(1, 2)""",
        {"columns": ["input 0", "the target"]},
    ),
    "ragged_dataset": Case(
        SEQUENCES + "def data(): return torch.utils.data.Subset(examples, range(7))",
        "DataLoader with a collate_fn that pads",
        2,
    ),
    "changing_dtype": Case(
        UNSUPERVISED + "def data(): yield torch.ones(2, 1); yield torch.ones(2, 1).long()",
        "batch is torch.float32 of rank 2 in one batch of data(), and torch.int64",
    ),
    "constant_and_unread_values": Case(METADATA + "batch['scale']", {"columns": ["batch['x']"]}),
    "read_value": Case(METADATA + "batch['id']", "the loss reads batch['id'], which is not a tensor"),
    "identity_test": Case(METADATA + "(2 if batch['tag'] is None else 1)", "the loss reads batch['tag']"),
    "unreduced_loss": Case(
        "def compute_loss(model, batch): return model(batch[0])", "it returned a tensor of shape (32, 2)"
    ),
    "inference_omits_labels": Case(
        """class Net(nn.Linear):
    def forward(self, x, scale, labels=None):
        logits = super().forward(x) * scale
        return logits if labels is None else (nn.functional.cross_entropy(logits, labels), logits)
def model(): return Net(1, 2)
def compute_loss(model, batch): return model(batch[0][:5], scale=2, labels=batch[1][:5])[0]""",
        {"shapes": [[5, 1]] * 3, "columns": ["inputs['args'][0]"]},
        mode="infer",
    ),
    "inference_with_two_calls": Case(
        "def compute_loss(model, batch): return (model(batch[0]) * model.forward(-batch[0])).sum()",
        "calls the model's forward 2 times",
        mode="infer",
    ),
    "global_contains_model": Case(
        """pair = nn.Sequential(nn.Linear(1, 2), nn.Linear(2, 1, bias=False))
def model(): return pair[0]
def compute_loss(model, batch): return pair(batch[0]).mean()
def optimizer(parameters): return torch.optim.SGD(pair.parameters())""",
        {"trained": ["weight", "bias", "workload_globals.pair.1.weight"]},
    ),
    "global_created_by_model": Case(
        """def model():
    global pair
    pair = nn.Sequential(nn.Linear(1, 2), nn.Linear(2, 1, bias=False))
    return pair[0]
def compute_loss(model, batch): return pair(batch[0]).mean()
def optimizer(parameters): return torch.optim.SGD(pair.parameters())""",
        {"trained": ["weight", "bias", "workload_globals.pair.1.weight"]},
    ),
    "global_in_default_argument": Case(
        TEMPERATURE + "def loss(output, target, scale=temperature): return output.mean() * scale",
        "the trained `temperature` through a reference that was stored at import",
    ),
    "constants_in_learning_rate": Case(
        CONSTANTS + "def optimizer(parameters): return torch.optim.SGD(parameters, 0.1 / ACCUMULATION_STEPS)",
        {"accumulation_steps": 2, "max_grad_norm": 1},
    ),
    "constant_in_hook": Case(
        CONSTANTS
        + """def model():
    layer, limit = nn.Linear(1, 2), MAX_GRAD_NORM
    layer.weight.register_hook(lambda gradient: gradient.clamp(max=limit))
    return layer""",
        {"accumulation_steps": 2, "max_grad_norm": None},
    ),
    "constant_in_loss": Case(
        CONSTANTS + "def loss(output, target): return output.mean() / ACCUMULATION_STEPS",
        {"accumulation_steps": 1, "max_grad_norm": 1, "unapplied_constants": ["ACCUMULATION_STEPS"]},
    ),
    "constant_in_compute_loss": Case(
        CONSTANTS + "def compute_loss(model, batch): return model(batch[0]).mean() / ACCUMULATION_STEPS",
        "your code applies ACCUMULATION_STEPS during a step, and stepbench applies it too",
    ),
    "constants_stored_at_import": Case(
        CONSTANTS
        + """def scale_loss(count, output, target, limit=MAX_GRAD_NORM): return output.mean() / count * limit
loss = functools.partial(scale_loss, ACCUMULATION_STEPS)""",
        {"accumulation_steps": 1, "max_grad_norm": None},
    ),
}


@pytest.fixture(scope="module")
def results(environments_built, tmp_path_factory):
    arguments = []
    for name, case in CASES.items():
        file = tmp_path_factory.mktemp(name) / "net.py"
        file.write_text(HEADER + case.source)
        arguments.append((str(file), case.mode, case.batch_size))
    output = subprocess.check_output(
        [get_environment_pythons()["torch"], SCRIPTS / "prepare_workloads.py"],
        input=json.dumps(arguments).encode(),
        env=os.environ | {"PYTHONPATH": str(REPOSITORY)},
    )
    return dict(zip(CASES, json.loads(output), strict=True))


@pytest.mark.parametrize("name", CASES)
def test_preparer_derives_expected_result(results, name):
    result, expected = results[name], CASES[name].expected
    if isinstance(expected, str):
        assert expected in result["error"]
    else:
        assert result["error"] is None
        assert {key: result[key] for key in expected} == expected
