"""Real PyTorch training, with one bug in the schedule, the clipping or the accumulation in each class."""

from unittest.mock import patch

import torch
from stepbench_adapters.step.micro_batches import split_inputs
from stepbench_adapters.torch.eager import Eager
from stepbench_adapters.torch.update.optimizers import list_parameters


class WrongHyperparameters(Eager):
    def step(self, batch):
        values = batch[-1].clone()
        for index, hyperparameter in enumerate(self.options.scheduled):
            values[index] = self.choose_value(index, hyperparameter.key == "lr", batch[-1])
        return super().step([*batch[:-1], values])


class FrozenRate(WrongHyperparameters):
    """Keeps the value of the example inputs, as a trace that takes it for a constant would."""

    def choose_value(self, index, is_rate, values):
        return self.job.get_probe(0)[index] if is_rate else values[index]


class FrozenMomentum(WrongHyperparameters):
    def choose_value(self, index, is_rate, values):
        return values[index] if is_rate else self.job.get_probe(0)[index]


class SharedRate(WrongHyperparameters):
    def choose_value(self, index, is_rate, values):
        first_rate_index = [each.key for each in self.options.scheduled].index("lr")
        return values[first_rate_index if is_rate else index]


class WrongClipping(Eager):
    clip_correctly = staticmethod(torch.nn.utils.clip_grad_norm_)

    def step(self, batch):
        with patch.object(torch.nn.utils, "clip_grad_norm_", self.clip_gradients):
            return super().step(batch)


class SkipsClipping(WrongClipping):
    def clip_gradients(self, parameters, max_norm):
        pass


class AlwaysRescales(WrongClipping):
    def clip_gradients(self, parameters, max_norm):
        norm = torch.nn.utils.get_total_norm([parameter.grad for parameter in parameters])
        for parameter in parameters:
            parameter.grad *= max_norm / (norm + 1e-6)


class ClipsEachTensor(WrongClipping):
    def clip_gradients(self, parameters, max_norm):
        for parameter in parameters:
            self.clip_correctly(parameter, max_norm)


class SumsGradients(WrongClipping):
    """The loss is right, and active clipping hides the error."""

    def clip_gradients(self, parameters, max_norm):
        for parameter in parameters:
            parameter.grad *= self.options.accumulation_steps
        self.clip_correctly(parameters, max_norm)


class DropsMicroBatch(Eager):
    """The loss is right, but the first micro-batch's gradient is lost."""

    def step(self, batch):
        self.is_first_pass = True
        return super().step(batch)

    def run_passes(self, batch, scale_loss):
        loss = super().run_passes(batch, scale_loss)
        if self.is_first_pass:
            self.optimizer.zero_grad()
        self.is_first_pass = False
        return loss


class RepeatsMicroBatch(Eager):
    def step(self, batch):
        (first, *others, _), hyperparameters = split_inputs(self.options, batch)
        tensors = [tensor for micro_batch in (first, *others, first) for tensor in micro_batch]
        return super().step([*tensors, hyperparameters])


class SkipsLossParameter(Eager):
    def __init__(self, job):
        super().__init__(job)
        temperature = list_parameters(self.optimizer)[-1]
        self.optimizer.register_step_pre_hook(lambda *_: setattr(temperature, "grad", None))
