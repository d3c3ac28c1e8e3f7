"""XLA without its BatchNorm workaround, or with an operator that runs on the CPU."""

from stepbench_adapters.xla.lazy import Lazy


class NativeBatchNorm(Lazy):
    pass_identifiers = tuple(name for name in Lazy.pass_identifiers if "batch_norm" not in name)


class FallsBack(Lazy):
    def step(self, batch):
        batch[0].median()
        return super().step(batch)
