"""`jax-jit`: the whole step under `jax.jit`, with its state donated."""

import functools
import itertools
import os
from collections.abc import Sequence
from pathlib import Path

import jax
import numpy as np

from ..allocator import retain_activation_memory
from ..arrays import Array
from ..backend import PureBackend, ShapeSupport, Steps
from ..errors import Unavailable, Unsupported
from ..gpu import get_runtime_min_capability, require_capability
from ..job import Job
from ..profiles import summarize_xla_profile
from .cpu_operators import CpuOperators
from .operators import Operators
from .step import build_pure_step, get_constants

# On the CPU, calls that share no state could overlap, so each one waits. A GPU runs them in order.
jax.config.update("jax_cpu_enable_async_dispatch", False)
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
# JAX reads this variable on import, when a fork server has another directory than the cell.
if "JAX_COMPILATION_CACHE_DIR" in os.environ:
    jax.config.update("jax_compilation_cache_dir", os.environ["JAX_COMPILATION_CACHE_DIR"])


class Jit(PureBackend):
    shape_support = ShapeSupport.RECOMPILED

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        if job.device == "cuda":  # first, since without the driver JAX 0.12's check of CUPTI 13.2 segfaults
            require_capability(f"JAX {jax.__version__}", get_runtime_min_capability(), job.config.precision)
        try:
            (self.device, *_) = jax.devices(job.device)
        except (RuntimeError, AssertionError) as error:
            raise Unavailable(
                f"JAX {jax.__version__} cannot use this GPU; it may need a newer driver"
            ) from error
        retain_activation_memory(job)
        changing_positions = range(1, 1 + len(job.spec.changing_names))
        table = CpuOperators(job) if job.device == "cpu" else Operators(job)
        self.jitted = jax.jit(build_pure_step(job, table), donate_argnums=changing_positions)
        weights = {name: self.put(array) for name, array in get_constants(job).items()}
        self.program = functools.partial(self.jitted, weights)
        self.results: Sequence[jax.Array] = ()

        def format_stablehlo() -> str:
            return self.jitted.lower(weights, *job.load_example_arguments()).as_text()

        job.graphs["stablehlo.mlir"] = format_stablehlo

    def put(self, array: Array) -> jax.Array:
        return jax.device_put(array.copy(), self.device)

    def borrow(self, array: Array) -> jax.Array | Array:
        """A call transfers an array several times faster than `device_put`, unless it must cast it."""
        if self.job.device != "cpu":
            array = array.copy()  # the transfer may end after the call
        return array.astype(np.int32) if array.dtype == np.int64 else array

    def fetch(self, tensor: jax.Array) -> Array:
        return np.array(tensor)

    def step(self, batch: Sequence[jax.Array]) -> Sequence[jax.Array]:
        count = len(self.changing)
        # Python handles a signal after a call, and not after unpacking. Ctrl-C would lose the donated state.
        (outputs,) = itertools.starmap(self.program, [(*self.changing, *self.fixed, *batch)])
        self.changing, self.results = outputs[:count], outputs[count:]
        return self.results

    def wait(self) -> None:
        jax.block_until_ready([self.results, self.changing])

    def compilations(self) -> int:
        return self.jitted._cache_size()

    def observe(self, step: Steps) -> int:
        if jax.config.jax_disable_jit:
            raise Unsupported("jax.jit ran the model in eager mode: JAX_DISABLE_JIT is set")
        return 0

    def peak_device_bytes(self) -> int | None:
        return (self.device.memory_stats() or {}).get("peak_bytes_in_use")

    def profile(self, steps: Steps, directory: Path) -> None:
        with jax.profiler.trace(directory):
            steps()
        summarize_xla_profile(directory)
