"""The accuracy test of PyTorch's compiler benchmarks: two steps on one batch, and then `same`."""

import pkgutil
from dataclasses import dataclass

import torch
from stepbench_adapters.torch.eager import Eager
from stepbench_adapters.torch.reference.eager_variants import Float64Eager
from stepbench_adapters.worker.requests import Request
from torch._dynamo.testing import collect_results
from torch._dynamo.utils import same


@dataclass(frozen=True)
class RunAccuracyTest(Request[dict[str, bool]], name="run_accuracy_test"):
    """support/planted_bugs.py declares the host's side of this request."""

    entry: str
    with_optimizer: bool

    def execute(self, service):
        return {"passed": service.is_accurate(self.entry, self.with_optimizer)}


class AccuracyTest:
    def __init__(self, job):
        self.job = job

    def is_accurate(self, entry, with_optimizer):
        """Compare at 1e-4, the tolerance of PyTorch's strictest suite."""
        backend_types = (Eager, pkgutil.resolve_name(entry), Float64Eager)
        results = [self.run_steps(backend_type(self.job), with_optimizer) for backend_type in backend_types]
        return bool(same(*results, tol=1e-4))

    def run_steps(self, backend, with_optimizer):
        backend.load(self.job.initial_state)
        if not with_optimizer:
            backend.optimizer.step = lambda: None
        batch = [backend.put(array) for array in self.job.load_batch(0)]
        predictions = []
        backend.model.register_forward_hook(lambda model, inputs, output: predictions.append(output))
        torch.manual_seed(1)
        losses = [backend.step(batch)[0] for _ in range(2)]
        return collect_results(backend.model, predictions[-1], losses[-1], [])
