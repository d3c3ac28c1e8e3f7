"""Loops for the backends that run the user's Python on a device, or that defer the loss."""

import collections
import copy

import torch
from state_loops import compute_loss, create_batch, create_model, read_state, save_and_load
from torch import nn


class ScheduledModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(4, 4), nn.Linear(4, 4)
        self.second.weight = self.first.weight
        self.head = nn.Linear(4, 3)
        self.mask = torch.tensor([1.0, 0.5, 1.0, 2.0])
        self.register_buffer("mean", torch.zeros(4))
        self.previous_output = None
        self.step_count = 0
        self.temperature = 1.0

    def forward(self, x):
        self.step_count += 1
        self.mean = 0.9 * self.mean + 0.1 * x.mean(0)
        x = self.second(nn.functional.elu(self.first(x - self.mean)) * self.mask)
        output = self.head(x) * min(self.step_count / 4, 1) / self.temperature
        self.previous_output = output.detach()
        return output


def run_python_state(create_step):
    """The step and the loop both change attributes, and the loss reads a tensor outside the model."""
    model = ScheduledModel()
    class_weights = torch.tensor([1.0, 2.0, 0.5])
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)

    def compute_weighted_loss(model, batch):
        return nn.functional.cross_entropy(model(batch[0]), batch[1], weight=class_weights)

    step = create_step(model, optimizer, compute_weighted_loss)
    actions = [
        lambda: None,
        lambda: class_weights.add_(1),
        lambda: setattr(model, "temperature", 2.0),
        lambda: model.mask.mul_(0.5),
        lambda: setattr(model, "mean", torch.ones(4)),
    ]
    observations = []
    for action in actions:
        action()
        observations += [[step(create_batch()), model.step_count, model.previous_output] for _ in range(2)]
    for function in (nn.functional.batch_norm, nn.functional.elu, nn.GRU, nn.utils.clip_grad_norm_):
        assert function.__module__.startswith("torch.nn."), f"{function} is patched between steps"
    return observations, read_state(model, optimizer)


def convert_to_double(loss):
    """It bypasses `__torch_function__`."""
    return torch.as_tensor(loss, dtype=torch.float64)


def run_retained_losses(create_step):
    """The loop overwrites its batch and its rate after each call, and reads few of the losses."""
    model = create_model()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
    scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.95)
    step = create_step(model, optimizer, compute_loss)
    readers = collections.defaultdict(
        lambda: lambda loss: loss, {3: float, 5: copy.deepcopy, 6: save_and_load, 2: convert_to_double}
    )
    batch = create_batch()
    losses = []
    for index in range(200):
        losses.append(readers[index](step(batch)))
        scheduler.step()
        for target, source in zip(batch, create_batch(), strict=True):
            target.copy_(source)
    state = read_state(model, optimizer)
    with torch.inference_mode():
        mean_loss = torch.stack(losses[7:]).mean()
    assert all(type(loss) is torch.Tensor for loss in losses[7:])
    return losses, mean_loss, state
