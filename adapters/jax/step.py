"""The whole step as a pure JAX function."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from ..arrays import State
from ..job import Job
from ..operators.step import run_pure_step, translate_step
from ..operators.translate import Tensors
from .operators import Operators


def get_constants(job: Job) -> State:
    """Return the weights in inference, and nothing in training."""
    return {} if job.config.is_training else job.initial_state


def build_pure_step(job: Job, table: Operators) -> Callable[..., list[Array]]:
    """Return the function `(constants, *changing, *fixed, *batch) -> (*changing, *results)`."""
    # By default, JAX computes float32 products in TF32 on a GPU.
    jax.config.update(
        "jax_default_matmul_precision", "tensorfloat32" if job.config.precision == "tf32" else "highest"
    )
    translated = translate_step(job, table)

    def step(constants: Tensors, *tensors: Array) -> list[Array]:
        return run_pure_step(job, translated, jax.tree.map(jnp.asarray, constants), tensors)

    return step
