"""Loops with dropout. Each step samples other masks than eager does, so they assert what holds for any."""

import copy
import json

import torch
from state_loops import read_state
from torch import nn

WIDTH = 24  # a float32 holds that many bits
STEP_COUNT = 6


class MaskEncoder(nn.Module):
    """Its output has the bits of one row's mask, so that equal losses mean equal masks."""

    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(WIDTH))
        self.register_buffer("powers", 0.5 ** torch.arange(WIDTH) / 4)

    def forward(self, x):
        first, second = (nn.functional.dropout(x * self.weight, 0.5, self.training) for _ in range(2))
        return ((first - second)[:1].abs() * self.powers).sum()


def create_objects(create_step, learning_rate):
    model = MaskEncoder()
    optimizer = torch.optim.SGD(model.parameters(), lr=learning_rate, momentum=0.5)
    return model, optimizer, create_step(model, optimizer, lambda model, batch: model(batch))


def run_distinct_masks(create_step):
    """The weights hardly change. The second shape gets a program, and the state is read in between."""
    model, optimizer, step = create_objects(create_step, 1e-12)
    losses = []
    for index, size in enumerate([2, 3] * 14):
        losses.append(step(torch.ones(size, WIDTH)))
        if index % 5 == 0:
            read_state(model, optimizer)
    assert len(set(map(float, losses))) == len(losses), losses
    assert 0.3 < sum(losses) / len(losses) < 0.7, losses


def run_dropout_turned_on_later(create_step):
    """The weight's mean gradient is 1 only if dropout is scaled by 1 / (1 - p)."""
    model = nn.Sequential(nn.Linear(1, 1, bias=False), nn.Dropout(0.0))
    optimizer = torch.optim.SGD(model.parameters(), lr=1.0)
    step = create_step(model, optimizer, lambda model, batch: model(batch).mean())
    for rate in (0.0, 0.2, 0.2):
        model[1].p = rate
        weight = model[0].weight.item()
        step(torch.ones(4096, 1))
        assert abs(weight - model[0].weight.item() - 1) < 0.05


def run_exact_resume(create_step):
    """The first run is read at other steps than the second, which starts from its third step."""
    batch = torch.ones(2, WIDTH)
    model, optimizer, step = create_objects(create_step, 0.01)
    for _ in range(3):
        step(batch)
    checkpoint = copy.deepcopy([model.state_dict(), optimizer.state_dict()])
    step_state, generator_state = json.dumps(step.state_dict()), torch.get_rng_state()
    expected = [step(batch) for _ in range(STEP_COUNT)], read_state(model, optimizer)

    model, optimizer, step = create_objects(create_step, 0.01)
    model.load_state_dict(checkpoint[0])
    optimizer.load_state_dict(checkpoint[1])
    step.load_state_dict(json.loads(step_state))
    torch.set_rng_state(generator_state)
    losses = []
    for index in range(STEP_COUNT):
        losses.append(step(batch))
        if index % 2:
            step.state_dict()
    torch.testing.assert_close((losses, read_state(model, optimizer)), expected, rtol=0, atol=0)


def run_other_masks_after_resume(create_step):
    """Only the weights are restored. The generator is as the first run left it."""
    batch = torch.ones(2, WIDTH)
    model = MaskEncoder()
    masks = []
    for _ in range(2):
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
        step = create_step(model, optimizer, lambda model, batch: model(batch))
        weight = model.weight.detach().clone()
        step(batch)
        masks.append((model.weight != weight).tolist())
    assert masks[0] != masks[1], masks
