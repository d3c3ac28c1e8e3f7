"""Real training with dropout, wrong only while the dropout is on, or only in its arithmetic."""

import torch
from stepbench_adapters.torch.eager import Eager


class FrozenMask(Eager):
    rng_state = None

    def step(self, batch):
        if self.rng_state is None:
            self.rng_state = torch.get_rng_state()
        torch.set_rng_state(self.rng_state)
        return super().step(batch)


class DeletedMask(Eager):
    def __init__(self, job):
        super().__init__(job)
        self.model[2].eval()


class HalfTheRate(Eager):
    def __init__(self, job):
        super().__init__(job)
        self.model[2].p /= 2


class NotRescaled(Eager):
    def __init__(self, job):
        super().__init__(job)
        if not job.config.is_deterministic:
            self.model[2].register_forward_hook(lambda layer, _, output: output * (1 - layer.p))


class LargeLearningRate(Eager):
    def __init__(self, job):
        super().__init__(job)
        self.optimizer.param_groups[0]["lr"] *= 1.01
