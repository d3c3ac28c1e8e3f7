"""Backends that are given lengths which were never read, as in an adopted directory."""

import contextlib

import numpy as np
from stepbench_adapters.shapes.programs import supports_dynamic_shapes
from stepbench_adapters.shapes.table import UnknownShape
from stepbench_adapters.torch import aot, aoti, export, inductor, wholestep
from stepbench_adapters.torch.eager import Eager
from stepbench_adapters.torch.passes.patching import patch_attribute

LENGTHS = [1, 7, 16, 17, 5000]


class LengthProbe:
    """Records each length as a workaround: `rejected`, or else `correct` or `wrong` against eager PyTorch."""

    def __init__(self, job):
        super().__init__(job)
        eager = Eager(job)
        for length in LENGTHS:
            ids = np.arange(4 * length).reshape(4, length) % 19
            try:
                actual, expected = (compute_loss(backend, [ids, ids[:, 0] % 3]) for backend in (self, eager))
            except UnknownShape:
                job.workarounds.add(f"Length {length}: rejected")
            else:
                outcome = "correct" if np.isclose(actual, expected, rtol=1e-4) else "wrong"
                job.workarounds.add(f"Length {length}: {outcome}")


def compute_loss(backend, inputs):
    backend.load(backend.job.initial_state)
    (loss,) = backend.step(backend.put_inputs(inputs))
    return backend.fetch(loss)


class Aot(LengthProbe, aot.Aot):
    pass


class Exported(LengthProbe, export.Exported):
    pass


class Package(LengthProbe, aoti.Package):
    pass


class WholeStep(LengthProbe, wholestep.WholeStep):
    pass


class WholeStepWithSummationGuards(WholeStep):
    def __init__(self, job):
        with restore_summation_guards():
            super().__init__(job)


@supports_dynamic_shapes
def save_package_with_summation_guards(job):
    with restore_summation_guards():
        aoti.save_program(job)


def restore_summation_guards():
    """They are guards that only Inductor adds, after the trace."""
    return patch_attribute(inductor, "suppress_summation_guards", contextlib.nullcontext)
