"""Backends for the tests of tuning and of the passes that are applied for speed."""

import time

from stepbench_adapters.torch import inductor
from stepbench_adapters.torch.eager import Eager
from stepbench_adapters.torch.kernels import selection
from stepbench_adapters.torch.passes.patching import patch_attribute, patch_environment_variable
from stepbench_adapters.torch.wholestep import WholeStep

DELAYS_S = {"": 0.02, "slower": 0.04, "faster": 0.005, "wrong": 0}


class Varied(Eager):
    """A variant that is not in DELAYS_S fails to build."""

    def __init__(self, job):
        super().__init__(job)
        self.delay_s = DELAYS_S[job.variant]
        if job.variant == "wrong":
            self.optimizer.param_groups[0]["lr"] *= 2

    def step(self, batch):
        time.sleep(self.delay_s)
        return super().step(batch)


class Alternatives(WholeStep):
    """Takes the last implementation of each operator on any processor, and composes attention."""

    def __init__(self, job):
        variant_job = job.replace_config(variant=inductor.MATH_ATTENTION)
        with (
            patch_environment_variable(selection.DIRECTORY_VARIABLE, str(job.cache_directory)),
            patch_attribute(selection, "_time_candidates", rank_last_first),
        ):
            super().__init__(variant_job)
        job.workarounds.update(variant_job.workarounds)


def rank_last_first(candidates, args):
    return {name: 2**-index for index, name in enumerate(candidates)}
