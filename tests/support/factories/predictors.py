"""A project with trained weights, and a check of its adopted predictor against plain PyTorch."""

import subprocess

from support.backends import get_environment_pythons
from support.commands import run_bench
from support.paths import SCRIPTS, write_files

# Tied weights, running statistics, a layer that merges its weights in eval(), a configuration file, data in
# a file, an optional argument, and outputs with the batch in dimension 0, in dimension 1, and in none.
PROJECT = {
    "layers.py": """import collections, json, pathlib, torch
from torch import nn
CONFIG = json.loads(pathlib.Path(__file__).parent.joinpath("data/config.json").read_text())
Output = collections.namedtuple("Output", "logits details")
class Merging(nn.Linear):
    def __init__(self, width):
        super().__init__(width, width)
        self.delta = nn.Parameter(torch.zeros(width, width))
    def train(self, mode=True):
        if mode != self.training:
            self.weight.data += -self.delta.data if mode else self.delta.data
        return super().train(mode)
class Net(nn.Module):
    def __init__(self, width=CONFIG["width"]):
        super().__init__()
        self.embedding, self.head = nn.Embedding(11, width), nn.Linear(width, 11)
        self.mixer, self.norm = Merging(width), nn.BatchNorm1d(width)
        self.head.weight = self.embedding.weight
    def forward(self, ids, features, scale=1.0):
        hidden = self.norm(self.mixer(self.embedding(ids).mean(1) + features)).tanh()
        details = {"hidden": hidden.T, "ids": ids + 1, "bias": self.head.bias.sum()}
        return Output(self.head(hidden) * scale, details)
""",
    "data/config.json": '{"width": 6}',
    "custom.py": """import pathlib, torch
from layers import Net
BATCH_SIZE = 4
def model(): return Net()
def data():
    count = int(pathlib.Path(__file__).parent.joinpath("data/rows.txt").read_text())
    return (torch.randint(11, (count, 3)), torch.randn(count, 6)), torch.zeros(count).long()
""",
    "data/rows.txt": "64",
}
SAVE_WEIGHTS_AND_OUTPUTS = """import numpy as np, torch, layers
model = layers.Net()
for tensor in [*model.parameters(), model.norm.running_mean, model.norm.running_var]:
    tensor.data.uniform_(-1, 1)
model.norm.running_var += 1.5
torch.save({"epoch": 3, "model": torch.nn.DataParallel(model).state_dict()}, "checkpoint.pt")
ids, features = torch.randint(11, (45, 3)), torch.randn(45, 6)
with torch.no_grad():
    logits, details = model.eval()(ids, features)
np.savez("../expected.npz", **details | {"ids": ids, "features": features, "logits": logits})
"""


def adopt_predictor(directory, backend):
    """Write `directory`/adopted and `directory`/expected.npz, and return the command's output."""
    project = directory / "project"
    write_files(project, PROJECT)
    subprocess.run(
        [get_environment_pythons()["torch"], "-c", SAVE_WEIGHTS_AND_OUTPUTS], cwd=project, check=True
    )
    options = ["--mode=infer", "--weights=checkpoint.pt", "--device=cpu", "-o", directory / "adopted"]
    result = run_bench("adopt", "custom.py", backend, *options, cwd=project)
    assert result.returncode == 0, result.stdout + result.stderr
    assert not list((directory / "adopted").rglob("rows.txt"))
    project.rename(directory / "removed")
    return result.stdout


def check_predictor(command, directory, **subprocess_options):
    """Run tests/scripts/predictor_client.py, and return the top-level modules that it imported."""
    arguments = [*command, SCRIPTS / "predictor_client.py", directory / "expected.npz"]
    result = subprocess.run(arguments, capture_output=True, text=True, **subprocess_options)
    assert result.returncode == 0, result.stderr
    return result.stdout.split()
