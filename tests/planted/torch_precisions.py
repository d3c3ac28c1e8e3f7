"""Backends that train at a lower precision."""

from stepbench_adapters.torch.eager import Eager
from stepbench_adapters.torch.reference.rounding import Tf32Mode


class ShiftedTf32Mode(Tf32Mode):
    """Rounds as coarsely as the reference, to different values."""

    def round_factor(self, factor):
        return super().round_factor(factor * 1.25) / 1.25


class TensorCores(Eager):
    """Emulates a GPU under TF32."""

    def step(self, batch):
        with ShiftedTf32Mode():
            return super().step(batch)


class LargeLearningRate(Eager):
    def __init__(self, job):
        super().__init__(job)
        self.optimizer.param_groups[0]["lr"] *= 1.1


class Bfloat16(Eager):
    def __init__(self, job):
        super().__init__(job)
        self.objective.uses_autocast = True
