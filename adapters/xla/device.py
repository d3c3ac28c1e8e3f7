"""The base class of every backend on an XLA device."""

import importlib.util
import os
from pathlib import Path

import torch
import torch_xla
import torch_xla.backends
import torch_xla.core.xla_model as xm
from torch_xla.debug import metrics, profiler

from ..arrays import Array
from ..backend import ShapeSupport, Steps
from ..errors import Unavailable, Unsupported
from ..profiles import summarize_xla_profile
from ..torch.device import TorchBackend
from ..torch.update.optimizers import Optimizer

# The passes that make torch_xla's results match PyTorch's.
# `composed_batch_norm` must precede the other two BatchNorm passes, which wrap its function.
CORRECTNESS_PASSES = (
    "composed_batch_norm",
    "xla_unbiased_batch_norm",
    "xla_frozen_batch_norm",
    "xla_elu",
    "xla_hardtanh",
    "float32_bias",
    "xla_integer_division",
)
SCALAR_READ = "aten::_local_scalar_dense"  # torch_xla counts it as a fallback, but it is a graph break
# Importing torch_xla replaces these. Its GRU takes no CPU tensor, so only a pass puts them in effect.
REPLACEMENTS = [
    (torch.nn, "GRU", torch.nn.GRU),
    (torch.nn.utils, "clip_grad_norm_", torch.nn.utils.clip_grad_norm_),
]
vars(torch.nn)["GRU"] = torch.nn.modules.rnn.GRU
torch.nn.utils.clip_grad_norm_ = torch.nn.utils.clip_grad.clip_grad_norm_


def count_metric_samples(*names: str) -> int:
    return sum(data[0] for data in map(metrics.metric_data, names) if data)


def get_cpu_fallbacks() -> set[str]:
    """Return the operators that ran on the CPU since the counters were last cleared."""
    return {name.replace("::", ".") for name in metrics.executed_fallback_ops() if name != SCALAR_READ}


def refuse_fused_optimizer(optimizer: Optimizer | None) -> None:
    if optimizer and any(group.get("fused") for group in optimizer.param_groups):
        raise Unsupported("torch_xla has no kernel for the optimizer's option fused=True")


class XlaBackend(TorchBackend):
    has_torch_device = False
    shape_support = ShapeSupport.RECOMPILED

    def open_device(self) -> torch.device:
        if self.job.device == "tpu":
            if not (importlib.util.find_spec("libtpu") or os.environ.get("TPU_LIBRARY_PATH")):
                raise Unavailable(
                    "its Python has no libtpu. Install torch_xla[tpu], and pass --python xla=PATH"
                )
            torch_xla.backends.set_mat_mul_precision("highest")  # or products are taken in bfloat16
        return torch_xla.device()

    def fetch(self, tensor: torch.Tensor) -> Array:
        if tensor.is_cpu:
            return super().fetch(tensor)
        (host_tensor,) = torch_xla._XLAC._xla_get_cpu_tensors([tensor])  # in a third of the time of `cpu()`
        return host_tensor.detach().numpy()

    def wait(self) -> None:
        torch_xla.sync(wait=True)
        xm.wait_device_ops()

    def compilations(self) -> int:
        return count_metric_samples("CompileTime", "EagerOpCompileTime")

    def observe(self, step: Steps) -> int:
        metrics.clear_counters()
        step()
        self.job.fallbacks.update(get_cpu_fallbacks())
        return 0

    def peak_device_bytes(self) -> int | None:
        return xm.get_memory_info(self.device)["peak_bytes_used"] if self.job.device == "tpu" else None

    def profile(self, steps: Steps, directory: Path) -> None:
        profiler.start_trace(directory)
        steps()
        profiler.stop_trace()
        summarize_xla_profile(directory)
