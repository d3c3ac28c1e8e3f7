"""Real PyTorch training, with one bug in each class."""

import torch
from stepbench_adapters.torch.eager import Eager


class LargeLearningRate(Eager):
    def __init__(self, job):
        super().__init__(job)
        self.optimizer.param_groups[0]["lr"] *= 1.01


def list_weight_matrices(backend):
    return [parameter for parameter in backend.model.parameters() if parameter.ndim > 1]


class Counting(Eager):
    """No bug. Records the current batch, and the number of steps since the state was loaded."""

    def load(self, state):
        super().load(state)
        self.step_count = 0

    def step(self, batch):
        self.step_count += 1
        self.batch = batch
        return super().step(batch)


class SkipsOneLayer(Eager):
    def __init__(self, job):
        super().__init__(job)
        weights = list_weight_matrices(self)
        weight = weights[len(weights) // 2]
        self.optimizer.register_step_pre_hook(lambda *_: setattr(weight, "grad", None))


class SkipsOneUpdate(Counting):
    def __init__(self, job):
        super().__init__(job)
        self.optimizer.register_step_pre_hook(
            lambda *_: self.model.zero_grad() if self.step_count == 3 else None
        )


class LargeGradient(Eager):
    """In the first layer, which the flips of all later ones reach."""

    def __init__(self, job):
        super().__init__(job)
        list_weight_matrices(self)[0].register_hook(lambda gradient: gradient * 1.01)


class ReversedGradient(Eager):
    def __init__(self, job):
        super().__init__(job)
        list_weight_matrices(self)[0].register_hook(lambda gradient: gradient * -5)


class NoMomentum(Eager):
    def __init__(self, job):
        super().__init__(job)
        self.optimizer.param_groups[0]["momentum"] = 0


class ForgetsMomentum(Counting):
    def step(self, batch):
        for slots in self.optimizer.state.values() if self.step_count else ():
            slots["momentum_buffer"].zero_()
        return super().step(batch)


class UncorrectedAdam(Eager):
    """Adam's bias correction vanishes at a large step count, so each update gets one."""

    def step(self, batch):
        for slots in self.optimizer.state.values():
            slots["step"] += 2**20
        results = super().step(batch)
        for slots in self.optimizer.state.values():
            slots["step"] -= 2**20
        return results


class FrozenBatch(Eager):
    first_batch = None

    def step(self, batch):
        self.first_batch = self.first_batch or batch
        return super().step(self.first_batch)


class StaleStatistics(Eager):
    def __init__(self, job):
        super().__init__(job)
        self.model[4].momentum = 0.0


class BiasedStatistics(Eager):
    def __init__(self, job):
        super().__init__(job)
        self.model[4].register_forward_pre_hook(self.bias_variance)

    def bias_variance(self, layer, inputs):
        x = inputs[0].detach()
        layer.running_var -= (x.var(0) - x.var(0, correction=0)) * layer.momentum / (1 - layer.momentum)


class EvalMode(Eager):
    def __init__(self, job):
        super().__init__(job)
        self.model.eval()


class Untied(Eager):
    def load(self, state):
        super().load(state)
        del self.model.head.weight
        self.model.head.weight = self.model.embed.weight.detach().clone()


class GradientOffBy(Counting):
    """Scales the last layer's gradient by `get_factor()`."""

    def __init__(self, job):
        super().__init__(job)
        list_weight_matrices(self)[-1].register_hook(lambda gradient: gradient * self.get_factor())


class WrongFromStepFive(GradientOffBy):
    def get_factor(self):
        return 1.01 if self.step_count >= 5 else 1


class WrongInLaterProcess(GradientOffBy):
    """Only in the last verified step, whose update no loss shows."""

    def __init__(self, job):
        super().__init__(job)
        marker_file = job.cache_directory / "has_started"
        self.is_later_process = marker_file.exists()
        marker_file.touch()

    def get_factor(self):
        return 2 if self.is_later_process and self.step_count == 10 else 1


class NotANumber(GradientOffBy):
    def get_factor(self):
        return float("nan") if self.step_count == 3 else 1


class DivergesAtStepFifteen(GradientOffBy):
    def get_factor(self):
        return float("nan") if self.step_count == 15 else 1


class FlipsOnce(GradientOffBy):
    """No bug: a small error on one batch only, as when a ReLU flips."""

    def get_factor(self):
        return 1.03 if torch.equal(self.batch[0], torch.from_numpy(self.job.load_batch(3)[0])) else 1


class WrongInOneState(GradientOffBy):
    """As rare and as small as a flip, but it recurs from that state on other batches."""

    def get_factor(self):
        return 1.03 if self.model[1].num_batches_tracked == 5 else 1


class ReadsBatchStatistics(Eager):
    def __init__(self, job):
        super().__init__(job)
        self.model[1].train().track_running_stats = False


class FreshStatistics(Eager):
    def __init__(self, job):
        super().__init__(job)
        self.model[4].reset_running_stats()


class DropsARow(Eager):
    def step(self, batch):
        return [output[1:] for output in super().step(batch)]


class OffByAThousandth(Eager):
    def step(self, batch):
        return [output * 1.001 for output in super().step(batch)]


class Raises(Eager):
    def step(self, batch):
        raise ValueError("no kernel for this")


class BreaksAdapter(Eager):
    """The exception is raised by stepbench's own code, as after a bug there."""

    def __init__(self, job):
        super().__init__(None)
