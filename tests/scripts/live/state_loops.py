"""Loops that read, write and replace the state and the hyperparameters between steps."""

import contextlib
import copy
import io
import signal

import torch
from torch import nn


def create_model():
    return nn.Sequential(nn.Linear(4, 6, bias=False), nn.BatchNorm1d(6), nn.Tanh(), nn.Linear(6, 3))


def create_batch(size=8):
    return torch.randn(size, 4), torch.randint(3, (size,))


def compute_loss(model, batch):
    return nn.functional.cross_entropy(model(batch[0]), batch[1])


def read_state(model, optimizer):
    return copy.deepcopy([model.state_dict(), optimizer.state_dict()["state"]])


def save_and_load(value):
    buffer = io.BytesIO()
    torch.save(value, buffer)
    assert b"stale" not in buffer.getvalue()
    return torch.load(io.BytesIO(buffer.getvalue()), weights_only=False)


@torch.inference_mode()
def evaluate_model(model):
    output = model.eval()(torch.ones(2, 4))
    model.train()
    return output


def run_reads_and_writes(create_step):
    """Each action follows two steps, without `sync_state` or `load_state`."""
    model = create_model()
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
    step = create_step(model, optimizer, compute_loss, max_grad_norm=0.5)
    step(create_batch())
    checkpoint = copy.deepcopy([model.state_dict(), optimizer.state_dict()])
    weight = model[0].weight
    actions = [
        lambda: read_state(model, optimizer),
        lambda: evaluate_model(model),
        lambda: model[0](torch.ones(4)).detach(),
        lambda: torch.stack([tensor.norm() for tensor in model.parameters()]).detach(),
        lambda: copy.deepcopy(weight).detach(),
        lambda: save_and_load(model).state_dict(),
        lambda: save_and_load(optimizer.state_dict())["state"],
        lambda: optimizer.state[weight]["exp_avg"].clone(),
        lambda: weight.data.clamp_(-0.2, 0.2).clone(),
        lambda: model.load_state_dict(checkpoint[0]) and None,
        lambda: optimizer.load_state_dict(copy.deepcopy(checkpoint[1])),
        lambda: model[1].reset_running_stats(),
        optimizer.zero_grad,
        optimizer.state.clear,
        lambda: optimizer.state[weight].update(exp_avg=torch.zeros(6, 4)),
        lambda: optimizer.state.update({tensor: {} for tensor in model.parameters()}),
        step.sync_state,
        step.load_state,
    ]
    observations = [[step(create_batch()), step(create_batch()), action()] for action in actions]
    aliases = model.state_dict()
    for _ in range(3):
        step(create_batch())
        observations.append(aliases["0.weight"].clone())
    return observations, read_state(model, optimizer)


def run_changing_hyperparameters(create_step):
    """The rate starts at 0. The weight decay then becomes an input, and at last selects another branch."""
    model = create_model()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9, weight_decay=0.1)
    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda index: min(index / 4, 1))
    step = create_step(model, optimizer, compute_loss)
    losses = []
    for weight_decay in [0.1] * 4 + [0.2, 0.3, 0.4, 0]:
        optimizer.param_groups[0]["weight_decay"] = weight_decay
        losses.append(step(create_batch()))
        scheduler.step()
    return losses, read_state(model, optimizer)


def run_new_shapes(create_step):
    model = create_model()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
    step = create_step(model, optimizer, compute_loss)
    return [step(create_batch(size)) for size in [8, 8, 5] * 13], read_state(model, optimizer)


def run_frozen_layer_and_unequal_step_counts(create_step):
    model = create_model()
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    step = create_step(model, optimizer, compute_loss)
    losses = []
    for is_trained in [True] * 3 + [False] * 2 + [True] * 2:
        model[0].requires_grad_(is_trained)
        losses.append(step(create_batch()))
    return losses, read_state(model, optimizer)


class CountingOptimizer(torch.optim.Optimizer):
    def __init__(self, parameters):
        super().__init__(parameters, {"lr": 0.1})

    @torch.no_grad()
    def step(self):
        for parameter in self.param_groups[0]["params"]:
            state = self.state[parameter]
            state["count"] = state.get("count", 0) + 1
            parameter.sub_(parameter.grad * (self.param_groups[0]["lr"] / state["count"]))


def run_accumulation_with_two_optimizers(create_step):
    """One of them has a Python number as its state, and the batch has a value that the loss ignores."""
    model = create_model()
    optimizers = [CountingOptimizer(model[0].parameters()), torch.optim.Adam(model[1:].parameters())]
    step = create_step(model, optimizers, lambda model, batch: compute_loss(model, batch["pair"]))
    batches = [{"pair": create_batch(), "name": f"batch {index}"} for index in range(8)]
    losses = [step(*batches[start : start + 2]) for start in range(0, 8, 2)]
    return losses, copy.deepcopy(optimizers[0].state_dict()["state"]), read_state(model, optimizers[1])


def run_invalid_target(create_step):
    model = create_model()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    step = create_step(
        model, optimizer, lambda model, batch: compute_loss(model, (batch[0], batch[1].flatten()))
    )
    inputs, targets = torch.randn(8, 4), torch.randint(3, (2, 4))
    observations = [step((inputs, targets))]
    if program := getattr(step, "active", None):
        assert program.validator.limits.get(None, True), "a view of the targets needs only a maximum"
    for invalid_target in (3, -1):
        try:
            step((inputs, torch.full((2, 4), invalid_target)))
        except IndexError:
            observations.append(step((inputs, targets)))
    return observations, read_state(model, optimizer)


class PositionCounter(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(6, 4)
        self.register_buffer("position", torch.zeros(1, dtype=torch.int64))

    def forward(self, inputs):
        self.position += 1
        return (inputs + self.embedding(self.position.clone()))[:, :3]


def run_index_from_buffer(create_step):
    """The position leaves the table at the sixth step after its reset."""
    model = PositionCounter()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    step = create_step(model, optimizer, compute_loss)
    losses = [step(create_batch()) for _ in range(3)]
    model.position.zero_()
    with contextlib.suppress(IndexError):
        for _ in range(8):
            losses.append(step(create_batch()))
    return losses, read_state(model, optimizer)


def run_number_in_batch(create_step):
    model = create_model()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    step = create_step(model, optimizer, lambda model, batch: batch[2] * compute_loss(model, batch))
    return [step((*create_batch(), 1 / count)) for count in range(1, 65)], read_state(model, optimizer)


def run_interruptions(create_step):
    """The state survives Ctrl-C at any time, and a read that bypasses PyTorch's dispatch is never stale."""
    model = create_model()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    step = create_step(model, optimizer, compute_loss)
    batch = create_batch()
    step(batch)
    is_compiled = hasattr(step, "compiled_step_count")  # Ctrl-C in eager's backward pass may corrupt autograd
    signal.signal(signal.SIGALRM, signal.default_int_handler if is_compiled else signal.SIG_IGN)
    are_finite = []
    for index in range(100):
        with contextlib.suppress(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.002 + index * 1e-5)
            for _ in range(1000 if is_compiled else 1):  # a finalizer may swallow the exception
                step(batch)
        signal.setitimer(signal.ITIMER_REAL, 0)
        are_finite.append(all(tensor.isfinite().all() for tensor in model.state_dict().values()))
    step(batch)
    alias = torch.empty(0)
    alias.data = model[0].weight
    return are_finite, bool(alias.isnan().all() or alias.equal(model[0].weight))
