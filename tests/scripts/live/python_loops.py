"""Loops whose step depends on Python values, or whose objects are hard to copy."""

import copy
import functools
import gc
import random
import threading

import numpy as np
import torch
from python_changes import CHANGES, Case, compute_loss, create_batch
from torch import nn
from torch.nn import functional


def train(create_step, model, compute_loss=compute_loss, others=(), optimizer=None):
    optimizer = optimizer or torch.optim.SGD([*model.parameters(), *others], lr=0.1)
    step = create_step(model, optimizer, compute_loss)
    return [step(create_batch()) for _ in range(3)], copy.deepcopy([model.state_dict(), list(others)])


def train_with_change(set_up, create_step):
    case = Case()
    apply_change = set_up(case)
    step = create_step(case.model, case.optimizer, case.compute_loss)
    losses = [step(create_batch()) for _ in range(2)]
    apply_change()
    losses += [step(create_batch()) for _ in range(2)]
    if hasattr(case, "handle"):
        case.handle.remove()
    return losses, copy.deepcopy(case.model.state_dict())


for name, set_up in CHANGES.items():
    globals()[f"run_changed_{name}"] = functools.partial(train_with_change, set_up)


def run_rebuild(create_step):
    case = Case()
    apply_change = CHANGES["argument"](case)
    step = create_step(case.model, case.optimizer, case.compute_loss)
    losses = [step(create_batch())]
    apply_change()
    return losses + [step(create_batch()) for _ in range(23)]


def run_gradient_hook_and_replaced_buffer(create_step):
    model = Case().model
    model.register_buffer("gain", torch.ones(()))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    step = create_step(model, optimizer, lambda model, batch: compute_loss(model, batch) * model.gain)
    losses = [step(create_batch())]
    model.gain = torch.full((), 2.0)
    losses += [step(create_batch()) for _ in range(2)]
    model[0].weight.register_hook(torch.neg)
    return losses + [step(create_batch()) for _ in range(2)], copy.deepcopy(model.state_dict())


class SelfReferringModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = nn.utils.parametrizations.weight_norm(nn.Linear(4, 4))
        self.first, self.second, self.head = nn.Linear(4, 4), nn.Linear(4, 4), nn.Linear(4, 3)
        self.second.weight = self.first.weight
        self.block = lambda x: self.second(self.first(x).tanh())
        self.library = functional
        self.lock = threading.Lock()
        self.activations = [self.head.weight * 2]

    def forward(self, x):
        return self.head(self.library.relu(self.block(self.encoder(x))))


def run_references_to_model(create_step):
    """The loss ignores its argument `model`, and has a trained temperature outside the model."""
    model = SelfReferringModel()
    parameters = list(model.parameters())
    temperature = nn.Parameter(torch.ones(()))

    def compute_penalized_loss(_, batch):
        penalty = sum(parameter.square().sum() for parameter in parameters)
        return functional.cross_entropy(model(batch[0]) / temperature, batch[1]) + penalty / 10

    return train(create_step, model, compute_penalized_loss, [temperature])


def run_trained_loss_module(create_step):
    head = nn.Linear(3, 3)
    scale = torch.ones(3, requires_grad=True)
    compute_head_loss = lambda model, batch: functional.cross_entropy(head(model(batch[0])) * scale, batch[1])  # noqa: E731
    return train(create_step, Case().model, compute_head_loss, [*head.parameters(), scale])


def run_device_variables(create_step):
    """On a GPU, the copies of a build start on the CPU, and these variables have to follow them."""
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    model = Case().model.to(device)
    teacher = nn.Linear(4, 3).to(device).requires_grad_(False)
    criterion = nn.CrossEntropyLoss(weight=torch.rand(3, device=device))
    model.gain = torch.rand(3, device=device)

    def compute_distilled_loss(model, batch):
        inputs, targets = (tensor.to(device) for tensor in batch)
        return criterion(model(inputs) * model.gain + teacher(inputs), targets)

    step = create_step(model, torch.optim.SGD(model.parameters(), lr=0.1), compute_distilled_loss)
    losses = [step(create_batch()) for _ in range(3)]
    teacher.weight.data.mul_(2)
    return [*losses, step(create_batch())]


def run_later_autocast(create_step):
    case = Case()
    step = create_step(case.model, case.optimizer, compute_loss)
    step(create_batch())
    with torch.autocast("cpu"):
        return step(create_batch()), copy.deepcopy(case.model.state_dict())


def run_lazy_layer(create_step):
    return train(create_step, nn.Sequential(nn.LazyLinear(6), nn.Tanh(), nn.Linear(6, 3)))


def run_compiled_model(create_step):
    return train(create_step, torch.compile(Case().model, backend="eager"))


def run_optimizer_hook(create_step):
    case = Case()
    case.optimizer.register_step_post_hook(lambda *_: case.model[0].weight.data.clamp_(-0.1, 0.1))
    return train(create_step, case.model, optimizer=case.optimizer)


def run_replaced_optimizer_step(create_step):
    case = Case()
    step_once = case.optimizer.step
    case.optimizer.step = lambda: (step_once(), step_once())
    return train(create_step, case.model, optimizer=case.optimizer)


def run_cached_view(create_step):
    model = Case().model
    cached_weight = model[0].weight.data
    return train(create_step, model, lambda model, batch: compute_loss(model, batch) * cached_weight.sum())


def run_untrained_gradient(create_step):
    """Another optimizer would read that gradient."""
    centers = nn.Parameter(torch.ones(3))
    train(create_step, Case().model, lambda model, batch: (model(batch[0]) - centers).square().mean())
    return centers.grad


def run_outside_batch_norm(create_step):
    head = nn.BatchNorm1d(3)
    compute_head_loss = lambda model, batch: functional.cross_entropy(head(model(batch[0])), batch[1])  # noqa: E731
    return train(create_step, Case().model, compute_head_loss, list(head.parameters())), head.running_mean


def run_counter_in_loss_module(create_step):
    class AnnealedLoss(nn.Module):
        call_count = 0

        def forward(self, gain, model, batch):
            self.call_count += 1
            return compute_loss(model, batch) * gain / self.call_count

    return train(create_step, Case().model, functools.partial(AnnealedLoss(), 2))


def run_float64_model(create_step):
    return train(create_step, Case().model.double(), lambda model, batch: model(batch[0].double()).mean())


def run_half_model(create_step):
    return train(create_step, Case().model.half(), lambda model, batch: model(batch[0].half()).mean())


def run_failed_build(create_step):
    """The analysis runs steps before it refuses the counter. They must leave no trace."""

    class CountingModel(nn.Sequential):
        call_count = 0

        def forward(self, x):
            self.call_count += 1
            history.append(generator.random())
            return super().forward(functional.dropout(x)) * self.call_count

    def read_everything():
        generators = [
            torch.get_rng_state(),
            generator.getstate()[1],
            random.getstate()[1],
            np.random.get_state()[1],
        ]
        gradients = [parameter.grad for parameter in model.parameters()]
        variables = [model.call_count, history]
        return copy.deepcopy(
            [model.state_dict(), optimizer.state_dict()["state"], gradients, generators, variables]
        )

    history = []
    generator = random.Random(0)
    model = CountingModel(nn.Linear(4, 3), nn.BatchNorm1d(3))
    optimizer = torch.optim.Adam(model.parameters())
    batch = create_batch()
    compute_loss(model, batch).backward()
    optimizer.step()
    expected = read_everything()
    step = create_step(model, optimizer, compute_loss)
    try:
        return step(batch)
    except Exception as error:
        refusal = type(error)(str(error))
    torch.testing.assert_close(read_everything(), expected, rtol=0, atol=0)
    gc.collect()
    assert sum(type(value) is CountingModel for value in gc.get_objects()) == 1
    raise refusal
