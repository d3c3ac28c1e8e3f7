"""Workloads with every kind of state that `train.py --resume` must restore, and edits of `train.py`."""

HEADER = """import os, random, numpy as np, torch
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader
BATCH_SIZE = 8
INPUTS, TARGETS = torch.arange(400.0).reshape(100, 4).sin(), torch.arange(100) % 3
"""
# An epoch has 10 full batches and a short one, so most epochs end inside a step.
LOADER_WORKERS = f"""{HEADER}
ACCUMULATION_STEPS, MAX_GRAD_NORM = 3, 0.5
class Augmented:
    def __len__(self): return 85
    def __getitem__(self, index):
        return INPUTS[index] + torch.rand(4) + random.random() + np.random.rand(), TARGETS[index]
def model(): return nn.Sequential(nn.Linear(4, 8, False), nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(8, 3))
def data(): return DataLoader(Augmented(), 8, shuffle=True, num_workers=2)
def test_data(): return INPUTS[85:], TARGETS[85:]
def optimizer(parameters): return torch.optim.AdamW(parameters, lr=0.01)
def scheduler(optimizer): return torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.05, total_steps=200)
"""
# It splits as it is iterated, and has a lazy layer, two optimizers, a trained global and a plain scheduler.
SPLITTING_GENERATOR = f"""{HEADER}
scale = nn.Parameter(torch.ones(()))
def model(): return nn.Sequential(nn.LazyLinear(8), nn.Dropout(), nn.Linear(8, 3))
def generate(part):
    indices = torch.randperm(100)[part]
    for rows in indices[torch.randperm(len(indices))].split(8):
        yield {{"x": INPUTS[rows] + torch.rand(len(rows), 4), "y": TARGETS[rows].numpy()}}
def data(): return generate(slice(80))
def test_data(): return generate(slice(80, None))
def compute_loss(model, batch):
    return F.cross_entropy(model(batch["x"]) * scale, torch.from_numpy(batch["y"]))
def configure_optimizer(model):
    return [torch.optim.SGD(model.parameters(), 0.1, momentum=0.9), torch.optim.Adam([scale], 0.01)]
class scheduler:
    def __init__(self, optimizer): self.group, self.count = optimizer.param_groups[0], 0
    def step(self):
        self.count += 1
        self.group["lr"] = 0.1 / self.count if self.count < 100 else 0.001
"""
# Its generator outlasts an epoch, and its step depends on Python variables.
PYTHON_STATE = f"""{HEADER}
GENERATOR, RECENT = np.random.default_rng(0), []
class Model(nn.Linear):
    call_count = 0
    def forward(self, x):
        self.call_count += 1
        return super().forward(x) * min(self.call_count / 50, 1)
def model(): return Model(4, 3)
def data():
    for _ in range(7):
        rows = GENERATOR.choice(100, 8)
        yield INPUTS[rows], TARGETS[rows]
def loss(output, target):
    value = F.cross_entropy(output, target)
    RECENT[:] = [*RECENT[-3:], value.detach()]
    return value / torch.stack(RECENT).mean()
"""
# Its schedule has state that is not plain data, and its data changes in the epoch after the checkpoint's.
PHASES = f"""{HEADER}
import enum
Phase = enum.Enum("Phase", "WARM DECAY")
class scheduler(torch.optim.lr_scheduler.LRScheduler):
    phase = Phase.WARM
    def get_lr(self):
        if self.last_epoch == 3: self.phase = Phase.DECAY
        return [0.1 if self.phase is Phase.WARM else 0.001]
class Source(torch.utils.data.IterableDataset):
    epoch = 0
    def __iter__(self):
        self.epoch += 1
        return zip(INPUTS[:48] * (1 if self.epoch < 4 else 2), TARGETS)
def model(): return nn.Linear(4, 3)
def data(): return DataLoader(Source(), 8)
"""
LOOP_COMMENT = "# Your logging goes here."


def insert_into_loop(script, step, statement):
    """Return the text of `train.py` with `statement` after the given step."""
    assert LOOP_COMMENT in script
    return script.replace(LOOP_COMMENT, f"if step_number == {step}: import os, signal; {statement}  #")


def insert_signal(script, step, name):
    return insert_into_loop(script, step, f"os.kill(os.getpid(), signal.{name})")
