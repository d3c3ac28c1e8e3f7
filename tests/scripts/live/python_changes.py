"""What a loop may do between two steps. Each `change_NAME(case)` sets `case` up, and returns the action."""

import argparse
import copy
import dataclasses
import functools
from types import SimpleNamespace

import numpy as np
import torch
from torch import nn
from torch.nn import functional

kl_weight = 0.1
batch = None


class Scale(nn.Module):
    factor = 2.0

    def forward(self, x):
        return x * self.factor * getattr(self, "extra_factor", 1)


class Case:
    def __init__(self):
        self.model = nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.Linear(6, 3))
        self.compute_loss = compute_loss

    @functools.cached_property
    def optimizer(self):
        return torch.optim.SGD(self.model.parameters(), lr=0.1)

    def scale_loss(self, get_factor):
        self.compute_loss = lambda model, batch: compute_loss(model, batch) * get_factor()


def create_batch():
    return torch.randn(8, 4), torch.randint(3, (8,))


def compute_loss(model, batch):
    return functional.cross_entropy(model(batch[0]), batch[1])


def assign(target, name, value):
    return lambda: setattr(target, name, value)


def evaluate_model(model):
    with torch.no_grad():
        model.eval()(torch.ones(5, 4))
    model.train()


def change_global(case):
    globals().update(kl_weight=0.1)
    case.scale_loss(lambda: kl_weight)
    return lambda: globals().update(kl_weight=0.7)


def change_closure(case):
    weight = 1

    def set_weight():
        nonlocal weight
        weight = 2

    case.scale_loss(lambda: weight)
    return set_weight


def change_argument(case):
    args = argparse.Namespace(smoothing=0.0)
    case.scale_loss(lambda: 1 - args.smoothing)
    return assign(args, "smoothing", 0.3)


def change_computed_attribute(case):
    args = SimpleNamespace(weight_0=1.0, weight_1=1.0)
    case.scale_loss(lambda: sum(getattr(args, f"weight_{index}") for index in range(2)))
    return assign(args, "weight_1", 0.3)


def change_record(case):
    args = SimpleNamespace(first=1.0, second=1.0)
    case.scale_loss(lambda: sum(vars(args).values()))
    return assign(args, "second", 0.3)


def change_slot(case):
    args = dataclasses.make_dataclass("Args", ["beta"], slots=True)(1.0)
    case.scale_loss(lambda: args.beta)
    return assign(args, "beta", 0.3)


def change_nested_item(case):
    config = {"loss": {"weights": [1.0, 2.0]}}
    case.scale_loss(lambda: config["loss"]["weights"][1])
    return lambda: config["loss"]["weights"].reverse()


def change_iterated_item(case):
    weights = {"first": 1.0, "second": 0.0}
    case.scale_loss(lambda: weights["first"] + sum(weights.values()))
    return lambda: weights.update(second=2.0)


def change_added_item(case):
    config = {}
    case.scale_loss(lambda: config.get("factor", 1))
    return lambda: config.update(factor=2)


def change_partial(case):
    case.compute_loss = functools.partial(
        lambda model, batch, gain: compute_loss(model, batch) * gain, gain=1
    )
    return lambda: case.compute_loss.keywords.update(gain=2)


def change_bound_method(case):
    class Trainer:
        beta = 1.0

        def compute_loss(self, model, batch):
            return compute_loss(self.model, batch) * self.beta

    trainer = Trainer()
    trainer.model = case.model
    case.compute_loss = trainer.compute_loss
    return assign(trainer, "beta", 0.5)


def change_layer_attribute(case):
    case.model[1] = nn.LeakyReLU()
    return assign(case.model[1], "negative_slope", 0.5)


def change_mode(case):
    case.model[1] = nn.BatchNorm1d(6)
    return case.model[1].eval


def change_class_attribute(case):
    Scale.factor = 2.0
    case.model[1] = Scale()
    return assign(Scale, "factor", 3.0)


def change_added_attribute(case):
    case.model[1] = Scale()
    return assign(case.model[1], "extra_factor", 3.0)


def change_forward(case):
    return assign(case.model[1], "forward", torch.sin)


def change_layer(case):
    return assign(case.model, "1", nn.Sigmoid())


def change_appended_layer(case):
    return lambda: case.model.append(nn.Tanh())


def change_parameter(case):
    return assign(case.model[0], "bias", nn.Parameter(torch.ones(6)))


def change_assigned_state(case):
    state = copy.deepcopy(case.model.state_dict())
    return lambda: case.model.load_state_dict(state, assign=True)


def change_module_hook(case):
    return lambda: case.model[0].register_forward_hook(lambda layer, inputs, output: output * 2)


def change_global_hook(case):
    def register_hook():
        case.handle = nn.modules.module.register_module_forward_hook(lambda layer, inputs, output: output * 2)

    return register_hook


def change_optimizer_hook(case):
    return lambda: case.optimizer.register_step_post_hook(lambda *_: case.model[0].bias.data.zero_())


def change_optimizer_step(case):
    return assign(case.optimizer, "step", lambda: None)


def change_tensor_data(case):
    weights = torch.ones(3)
    case.scale_loss(lambda: weights.sum())
    return lambda: weights.data.mul_(2)


def change_rebound_tensor(case):
    case.model[1] = Scale()
    case.model[1].factor = torch.ones(6)
    return assign(case.model[1], "factor", torch.full((6,), 2.0))


def change_large_tensor(case):
    weights = torch.zeros(10**5)
    case.scale_loss(lambda: weights.sum() + 1)
    return lambda: weights[12345].fill_(1)


def change_array(case):
    weights = np.ones(3)
    case.scale_loss(lambda: float(weights.sum()))
    return lambda: weights.fill(2)


def change_loss_module(case):
    criterion = nn.CrossEntropyLoss(weight=torch.ones(3))
    case.compute_loss = lambda model, batch: criterion(model(batch[0]), batch[1])
    return lambda: criterion.weight[0].fill_(5)


def change_teacher(case):
    teacher = copy.deepcopy(case.model).requires_grad_(False)
    case.compute_loss = lambda model, batch: (
        compute_loss(model, batch) + (model(batch[0]) - teacher(batch[0])).square().mean()
    )

    def update_teacher():
        for average, parameter in zip(teacher.parameters(), case.model.parameters(), strict=True):
            average.data.lerp_(parameter.data + 1, 0.5)

    return update_teacher


def change_value_in_backward(case):
    class ReverseGradient(torch.autograd.Function):
        factor = -1.0
        forward = staticmethod(lambda context, x: x.clone())
        backward = staticmethod(lambda context, gradient: gradient * ReverseGradient.factor)

    case.compute_loss = lambda model, batch: ReverseGradient.apply(compute_loss(model, batch))
    return assign(ReverseGradient, "factor", 0.5)


def change_prior(case):
    prior = torch.distributions.Normal(torch.zeros(3), torch.ones(3), validate_args=False)
    case.compute_loss = lambda model, batch: -prior.log_prob(model(batch[0])).mean()
    return lambda: prior.scale.mul_(2)


def change_rate_in_loss(case):
    optimizer = case.optimizer
    case.scale_loss(lambda: optimizer.param_groups[0]["lr"])
    return lambda: optimizer.param_groups[0].update(lr=0.5)


# No program depends on the following changes.


def change_unread_values(case):
    args = argparse.Namespace(beta=0.5, current_epoch=0)
    config = {"gamma": 0.5, "epoch": 0, "history": []}
    case.scale_loss(lambda: args.beta * config["gamma"])

    def advance_loop():
        globals().update(batch=create_batch(), loss=torch.ones(()))
        args.current_epoch += 1
        args.best_loss = case.model.current_epoch = 1
        args.beta = float("0.5")
        config["epoch"] += 1
        config["history"].append(1)

    return advance_loop


def change_nothing_by_evaluation(case):
    case.model[1] = nn.BatchNorm1d(6)

    def evaluate_with_hook():
        with case.model[0].register_forward_hook(lambda *_: None):
            evaluate_model(case.model)
        case.model.to("cpu")
        case.optimizer.load_state_dict(case.optimizer.state_dict())
        torch.optim.lr_scheduler.StepLR(case.optimizer, 5)

    return evaluate_with_hook


def change_stored_activation(case):
    class Attention(nn.Module):
        cache = None

        def forward(self, x):
            if self.cache is None:
                self.cache = torch.arange(6.0)
            self.last_attention = (x + self.cache).softmax(-1)
            return x * self.last_attention

    case.model[1] = Attention()
    return lambda: evaluate_model(case.model)


def change_weight_norm_cache(case):
    nn.utils.weight_norm(case.model[0])
    return lambda: evaluate_model(case.model)


def change_recurrent_cache(case):
    class Recurrent(nn.RNN):
        def forward(self, x):
            return super().forward(x)[0]

    case.model[1] = Recurrent(6, 6)
    return lambda: evaluate_model(case.model.float())


CHANGES = {
    name.removeprefix("change_"): value for name, value in vars().items() if name.startswith("change_")
}
