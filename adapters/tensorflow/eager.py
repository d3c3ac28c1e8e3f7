"""`tensorflow-eager`: the translated model under `GradientTape`, one operation at a time."""

from collections.abc import Sequence

import tensorflow as tf

from ..job import Job
from .device import TensorFlowBackend
from .operators import Operators
from .variables import StatefulStep


class Eager(TensorFlowBackend):
    table_class = Operators

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.stateful_step = StatefulStep(job, self.table_class(job, uses_xla=False))
        self.variables = self.stateful_step.variables

    def step(self, batch: Sequence[tf.Tensor]) -> Sequence[tf.Tensor]:
        return self.stateful_step.run(*batch)
