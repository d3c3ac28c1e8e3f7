"""The real XLA loop, with a bug that a single step would not show, or compared with the plain model."""

import numpy as np
import torch
from stepbench_adapters.errors import Mismatch
from stepbench_adapters.torch.passes.patching import patch_attribute
from stepbench_adapters.torch.passes.random_samples import HashedUniform
from stepbench_adapters.xla.loop import Loop


class RepeatsItsFirstBatch(Loop):
    def step(self, batch):
        *stacks, count = batch
        return super().step([*(self.put(self.fetch(stack)[[0] * len(stack)]) for stack in stacks), count])


class StopsOneShort(Loop):
    def step(self, batch):
        *stacks, count = batch
        return super().step([*stacks, self.put(np.array(min(count.item(), self.steps_per_call - 1)))])


class ForgetsBetweenCalls(Loop):
    def load(self, state):
        super().load(state)
        self.loaded = self.changing

    def step(self, batch):
        if batch[-1].item() == self.steps_per_call:
            self.changing = self.loaded
        return super().step(batch)


class OffOnlyAtFullLength(Loop):
    """As rare and as small as a flip, and absent when a step runs alone."""

    def step(self, batch):
        before = self.fetch(self.changing[0])
        results = super().step(batch)
        if batch[-1].item() == self.steps_per_call:
            after = self.fetch(self.changing[0])
            self.changing[0] = self.put(after + (after - before) / 1000)
        return results


class AgainstThePlainPass(Loop):
    def step(self, batch):
        (looped,) = super().step(batch)
        for inputs, output in zip(self.fetch(batch[0])[: batch[-1].item()], looped.cpu(), strict=False):
            if not torch.equal(self.graph(self.put(inputs))[0].cpu(), output):
                raise Mismatch("the loop differs from the plain forward pass")
        return [looped]


class OneMaskForEachCall(Loop):
    """Its key changes from call to call, and not from step to step."""

    def __init__(self, job):
        sample_uniform = HashedUniform.__call__

        def sample_with_halved_key(sampler, shape):
            sampler.key = sampler.key.long() >> 1  # a trial's two steps have an even key and the next
            return sample_uniform(sampler, shape)

        with patch_attribute(HashedUniform, "__call__", sample_with_halved_key):
            super().__init__(job)
