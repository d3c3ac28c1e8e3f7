"""Lowers the whole step to StableHLO, for `iree-tensorflow` to compile."""

import re

import tensorflow as tf

from ..job import Job
from ..operators.stablehlo import IreeCompositions
from ..operators.step import run_pure_step, translate_step
from .device import configure_device
from .operators import Operators
from .tensor import Tensor

BATCH_NORM_WORKAROUND = "BatchNorm: IREE 3.14 cannot lower its backward, so it is composed from means"
# TensorFlow 2.22 leaves this operation in a dialect that IREE 3.14 does not parse. CHLO has it too.
MHLO_ERF = re.compile(r"mhlo\.erf (%\w+) : (tensor<\w+>)")
# The source file of an operation, which IREE would store in the program.
LOCAL_PATH = re.compile(r'(?<=loc\(")/[^"]*/')


class IreeOperators(IreeCompositions, Operators):
    def __init__(self, job: Job) -> None:
        super().__init__(job, uses_xla=True)
        self.composes_depthwise = False  # IREE's own is as fast

    def get_batch_norm_workaround(self, x: Tensor) -> str:
        return BATCH_NORM_WORKAROUND


def save(job: Job) -> None:
    configure_device(job)
    table = IreeOperators(job)

    @tf.function(autograph=False, jit_compile=True)
    def step(*arguments: tf.Tensor) -> list[tf.Tensor]:
        # A constant that is created outside the function would become another argument of `main`.
        weights = {} if job.config.is_training else job.initial_state
        constants = {name: table._create_constant(array) for name, array in weights.items()}
        outputs = run_pure_step(job, translate_step(job, table), constants, list(map(Tensor, arguments)))
        return [output.arrange() for output in outputs]

    example = [tf.constant(array) for array in job.load_example_arguments()]
    source = step.experimental_get_compiler_ir(*example)(stage="stablehlo")
    source = MHLO_ERF.sub(r"chlo.erf \1 : \2 -> \2", LOCAL_PATH.sub("", source))
    job.lowered_file.write_text(source, encoding="utf-8")
    job.graphs["stablehlo.mlir"] = lambda: source
