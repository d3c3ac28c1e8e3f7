"""Eager PyTorch, 10% slower."""

from time import perf_counter

from stepbench_adapters.torch.eager import Eager


class TenthSlower(Eager):
    def step(self, batch):
        start = perf_counter()
        results = super().step(batch)
        end = start + 1.1 * (perf_counter() - start)
        while perf_counter() < end:
            pass
        return results
