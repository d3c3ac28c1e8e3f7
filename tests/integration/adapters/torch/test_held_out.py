"""The held-out loss and accuracy of a given state."""

import json
import math
import os
import subprocess

import pytest

from support.backends import get_environment_pythons
from support.paths import REPOSITORY, SCRIPTS

# With STATE, the model doubles its input. The held-out inputs are a full batch and a batch of one.
HEADER = """import torch
from torch import nn
from torch.nn import functional as F
STATE, TRAINED_GLOBALS = {"scale": 2}, []
class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = nn.Parameter(torch.zeros(()))
    def forward(self, inputs): return F.dropout(inputs * self.scale, 0.5, self.training)
def model(): return Model()
def data(): return make_batch(torch.arange(10.0, 18))
def test_data(): return make_batch(torch.tensor([1.0, 2, 3, 4, 5]))
def make_batch(values): return values, values
"""
CLASSIFIER = """
def make_batch(values):
    labels = torch.where(values == 4, 7, (values == 5).long())  # 3 are correct, 1 is ignored, and 1 is not
    return {"logits": torch.tensor([0.5, 0]).expand(len(values), 2), "labels": labels, "id": values}
def classify(model, batch): return F.cross_entropy(model(batch["logits"]), batch["labels"], ignore_index=7)
"""
CLASSIFIER_LOSS = math.log(1 + math.e) - 4 / 5
PADDED = """
def pad(rows): return nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=-1)
def make_loader(first):
    rows = [torch.full((1 + index % 9,), float(first + index)) for index in range(64)]
    return torch.utils.data.DataLoader(rows, 4, shuffle=True, collate_fn=pad)
def data(): return make_loader(1)
def compute_loss(model, batch): return model(batch[:, 0]).mean()
"""
SCALAR = """
def collate(rows): return {"weight": torch.tensor(1.0), "values": torch.stack(rows)}
def make_batch(values): return torch.utils.data.DataLoader(values, 4, shuffle=True, collate_fn=collate)
def compute_loss(model, batch): return batch["weight"] * model(batch["values"]).mean()
"""
# Each has its source, and the expected loss and accuracy.
CASES = {
    "short_batch": ("loss = F.mse_loss", 11, None),
    "no_targets": (
        "def make_batch(values): return values\ndef compute_loss(model, batch): return model(batch).mean()",
        6,
        None,
    ),
    "trained_loss": (
        """
class Loss(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(()))
    def forward(self, output, target): return self.weight * F.mse_loss(output, target)
loss = Loss()
STATE["workload_globals.loss.weight"], TRAINED_GLOBALS = 3, ["loss"]
""",
        33,
        None,
    ),
    "loss_module_in_eval_mode": (
        """
class Loss(nn.Module):
    def forward(self, output, target): return F.mse_loss(output, target) + 100 * self.training
loss = Loss()
""",
        11,
        None,
    ),
    "weights_merged_in_eval_mode": (
        """
class Model(Model):
    def train(self, mode=True):
        if mode != self.training:
            self.scale.data += -1 if mode else 1
        return super().train(mode)
loss = F.l1_loss
""",
        6,
        None,
    ),
    "input_gradient": (
        """
def compute_loss(model, batch):
    inputs = batch[0].requires_grad_()
    return torch.autograd.grad(model(inputs).sum(), inputs, create_graph=True)[0].mean()
""",
        2,
        None,
    ),
    "cross_entropy": (CLASSIFIER + "compute_loss = classify", CLASSIFIER_LOSS, 0.75),
    "cross_entropy_and_penalty": (
        CLASSIFIER + "def compute_loss(model, batch): return classify(model, batch) + model.scale",
        CLASSIFIER_LOSS + 2,
        None,
    ),
    "not_finite": ("def loss(output, target): return (output / (target - 5)).mean()", None, None),
    "other_output_in_eval_mode": (
        """
class Model(Model):
    def forward(self, inputs): return {"loss": inputs.mean()} if self.training else [inputs]
def compute_loss(model, batch): return model(batch[0])["loss"]
""",
        None,
        None,
    ),
    "training_examples": ("loss, test_data = F.mse_loss, data", None, None),
    "scalar_in_batch": (SCALAR, 6, None),
    "scalar_in_training_examples": (SCALAR + "test_data = data", None, None),
    "padded": (PADDED + "def test_data(): return make_loader(101)", 265, None),
    "padded_training_examples": (PADDED + "test_data = data", None, None),
}
SOURCES = {name: source for name, (source, *_) in CASES.items()} | {
    "random": "def loss(output, target): return F.mse_loss(output, target + torch.randn_like(target))",
    "missing_key": CLASSIFIER
    + "compute_loss = classify\ndef test_data(): return {'logits': torch.ones(4, 2)}",
}

pytestmark = pytest.mark.xdist_group("held_out")


@pytest.fixture(scope="module")
def results(environments_built, tmp_path_factory):
    """By workload name, what tests/scripts/held_out.py printed."""
    directory = tmp_path_factory.mktemp("held_out")
    for name, source in SOURCES.items():
        (directory / f"{name}.py").write_text(HEADER + source)
    command = [get_environment_pythons()["torch"], SCRIPTS / "held_out.py", *directory.iterdir()]
    return json.loads(subprocess.check_output(command, env=os.environ | {"PYTHONPATH": str(REPOSITORY)}))


@pytest.mark.parametrize("name", CASES)
def test_metrics_equal_expected_values(results, name):
    _, loss, accuracy = CASES[name]
    assert results[name] == [pytest.approx({"loss": loss, "accuracy": accuracy})] * 2


def test_random_loss_is_repeatable(results):
    first, second = results["random"]
    assert first == second
    assert first["loss"] not in (None, 11)


def test_invalid_test_data_raises(results):
    assert results["missing_key"] == "KeyError('labels')"
