"""The base class of every backend on a torch device."""

import re
from functools import cached_property
from pathlib import Path

import torch

# torch.optim imports this on first use. Imported here, it counts as toolchain time and not as compile time.
import torch._dynamo

from ..arrays import Array
from ..backend import Backend, Steps
from ..errors import Unavailable
from ..gpu import Capability, require_capability
from ..job import Job
from ..profiles import BETWEEN_OPERATORS, write_operator_times
from .passes.patching import PatchStack


def configure_device(device: str, precision: str) -> torch.device:
    """Set the precision of float32 products on `device`, or raise `Unavailable`."""
    if torch.device(device).type == "cuda":
        require_capability(f"torch {torch.__version__}", _get_min_capability(), precision)
        if not torch.cuda.is_available():
            raise Unavailable(f"torch {torch.__version__} cannot use this GPU; it may need a newer driver")
        # Not a scoped patch: a process has one precision, and a backend compiles after `capture` returns.
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = precision == "tf32"
    return torch.device(device)


def _get_min_capability() -> Capability:
    """Return the oldest architecture for which the wheel has code."""
    architectures = re.findall(r"_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    return min(((int(major), int(minor)) for major, minor in architectures), default=(0, 0))


class TorchBackend(Backend):
    has_torch_device = True  # its tensors can share their memory with those of the user's model

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.device = self.open_device()

    @cached_property
    def patches(self) -> PatchStack:
        """The patches that last as long as the backend.

        It is a cached property so that a subclass can enter patches before it calls `super().__init__`.
        """
        return PatchStack()

    def open_device(self) -> torch.device:
        return configure_device(self.job.device, self.job.config.precision)

    def put(self, array: Array) -> torch.Tensor:
        return torch.from_numpy(array).to(self.device, copy=True)

    def put_batch(self, index: int) -> list[torch.Tensor]:
        return [self.put(array) for array in self.job.load_batch(index)]

    def put_example_inputs(self, index: int = 0) -> list[torch.Tensor]:
        return self.put_inputs(self.job.load_inputs(index, self.job.get_hyperparameters(0)))

    def fetch(self, tensor: torch.Tensor) -> Array:
        return tensor.detach().cpu().numpy()

    def wait(self) -> None:
        if self.device.type == "cuda":
            torch.cuda.synchronize()

    def peak_device_bytes(self) -> int | None:
        return torch.cuda.max_memory_allocated() if self.device.type == "cuda" else None

    def profile(self, steps: Steps, directory: Path) -> None:
        is_cuda = self.device.type == "cuda"
        activities = [torch.profiler.ProfilerActivity.CPU]
        if is_cuda:
            activities.append(torch.profiler.ProfilerActivity.CUDA)
        with (
            torch.profiler.profile(activities=activities) as profiler,
            torch.profiler.record_function(BETWEEN_OPERATORS),
        ):
            steps()
        profiler.export_chrome_trace(str(directory / "trace.json"))
        sort_key = "self_device_time_total" if is_cuda else "self_cpu_time_total"
        averages = profiler.key_averages()
        (directory / "operators.txt").write_text(averages.table(sort_key, row_limit=-1))
        # On a GPU both a kernel and the operator that launched it have the kernel's time.
        events = [
            event
            for event in averages
            if not is_cuda
            or (event.device_type == torch.autograd.DeviceType.CUDA and not event.is_user_annotation)
        ]
        write_operator_times(
            directory, [(_format_operator(event.key), getattr(event, sort_key) / 1e6) for event in events]
        )


def _format_operator(name: str) -> str:
    """Inductor's kernels have no events, so their time is that of the call of their graph."""
    is_graph_call = name.startswith("## Call CompiledFxGraph")
    return (
        "generated kernels" if is_graph_call else name.removeprefix("autograd::engine::evaluate_function: ")
    )
