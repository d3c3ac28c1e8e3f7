"""Lowers the whole step to StableHLO, for `iree-stablehlo` to compile."""

import functools

import jax

from ..job import Job
from ..operators.stablehlo import IreeCompositions
from .operators import Operators
from .step import build_pure_step, get_constants

CONSTANT_SIZE_OPTION = "jax_embedded_constants_max_bytes"


class IreeOperators(IreeCompositions, Operators):
    pass


def save(job: Job) -> None:
    # JAX 0.12 turns constants over 1 KB, such as the weights of inference, into further arguments of `main`.
    if CONSTANT_SIZE_OPTION in jax.config.values:
        jax.config.update(CONSTANT_SIZE_OPTION, -1)
    step = functools.partial(build_pure_step(job, IreeOperators(job)), get_constants(job))
    lowered = jax.jit(step, keep_unused=True).lower(*job.load_example_arguments())
    job.lowered_file.write_text(lowered.as_text(), encoding="utf-8")
    module = lowered.compiler_ir().operation
    job.graphs["stablehlo.mlir"] = functools.partial(module.get_asm, large_elements_limit=16)
