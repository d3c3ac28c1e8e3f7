"""The base class of the XLA backends that run the workload's Python in every step."""

from torch_xla import _XLAC

from ..job import Job
from ..torch.eager import Eager
from ..torch.passes.registry import install_passes
from .device import CORRECTNESS_PASSES, XlaBackend, refuse_fused_optimizer


class Interpreted(XlaBackend, Eager):
    pass_identifiers: tuple[str, ...] = ("xla_replacements", *CORRECTNESS_PASSES, "xla_checkpointing")

    def __init__(self, job: Job) -> None:
        # Every step needs the passes, and applying them in `step` would add to its time.
        install_passes(self.patches, job, *self.pass_identifiers)
        super().__init__(job)
        refuse_fused_optimizer(self.optimizer)

    def seed_generator(self, seed: int) -> None:
        _XLAC._xla_set_rng_seed(seed, "")
