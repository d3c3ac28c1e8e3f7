"""Backends that know nothing of variable shapes, each with a bug for one sequence length."""

import torch
from stepbench_adapters.backend import PureBackend
from stepbench_adapters.torch.capture import capture
from stepbench_adapters.torch.device import TorchBackend

RARE_LENGTH = 9  # in tests/cases/data/variable_shapes.py


class Captured(TorchBackend, PureBackend):
    def __init__(self, job):
        super().__init__(job)
        self.program, _ = capture(job, job.device)


class WrongForRareShape(Captured):
    """Its update of one tensor is 3% too large, which is small enough to be a candidate for a waiver."""

    def step(self, batch):
        old_value, *_ = self.changing
        results = super().step(batch)
        if batch[0].shape[1] == RARE_LENGTH:
            self.changing[0].lerp_(old_value, -0.03)
        return results


class FrozenMaskForRareShape(Captured):
    def step(self, batch):
        if batch[0].shape[1] == RARE_LENGTH:
            torch.manual_seed(0)
        return super().step(batch)
