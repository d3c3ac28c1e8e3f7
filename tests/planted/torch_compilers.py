"""Real compilers, with a model that they compile in part, repeatedly or not at all."""

import torch
from stepbench_adapters.torch.compile import Compiled
from stepbench_adapters.torch.eager import Eager


class Disabled(Compiled):
    def __init__(self, job):
        super().__init__(job)
        self.model.forward = torch.compiler.disable(self.model.forward)


class ExceedsRecompileLimit(Compiled):
    """A guard fails at every step, until Dynamo reaches its limit and runs the model in eager mode."""

    def __init__(self, job):
        torch._dynamo.config.recompile_limit = 2
        super().__init__(job)

    def step(self, batch):
        self.model.label += "x"
        return super().step(batch)


class RecompilesLater(Compiled):
    load_count = 0

    def load(self, state):
        self.load_count += 1
        self.model.label = "before" if self.load_count < 3 else "after"
        super().load(state)


class NeverCompiles(Eager):
    pass
