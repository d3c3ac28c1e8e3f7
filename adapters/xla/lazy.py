"""`xla-lazy`: the ordinary loop on lazy tensors, traced again at each step and run as one XLA program."""

from collections.abc import Sequence

import torch
import torch_xla

from ..backend import Steps
from ..job import Job
from .device import count_metric_samples
from .interpreted import Interpreted

HLO_FILE_NAME = "step.hlo"


class Lazy(Interpreted):
    def __init__(self, job: Job) -> None:
        super().__init__(job)
        job.graphs[HLO_FILE_NAME] = self._format_hlo

    def step(self, batch: Sequence[torch.Tensor]) -> Sequence[torch.Tensor]:
        results = super().step(batch)
        torch_xla.sync()
        return results

    def observe(self, step: Steps) -> int:
        super().observe(step)
        previous_executions = count_metric_samples("ExecuteTime")
        step()
        return count_metric_samples("ExecuteTime") - previous_executions - 1

    def _format_hlo(self) -> str:
        results = super().step(self.put_example_inputs())
        tensors = [tensor for tensor in [*results, *self.state().values()] if tensor.device == self.device]
        return torch_xla._XLAC._get_xla_tensors_hlo(tensors)
