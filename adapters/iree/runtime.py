"""Runs a compiled step on the IREE runtime."""

import functools
import mmap
import re
import subprocess
from collections.abc import Sequence
from pathlib import Path

import iree.runtime as rt
import numpy as np

from ..arrays import Array
from ..backend import PureBackend, Steps
from ..errors import Unavailable, summarize_error
from ..gpu import AMPERE_CAPABILITY, require_capability
from ..job import Job
from ..job_config import JobConfig
from ..profiles import write_operator_times

# A line of the device statistics. It drops the sizes from a name such as `matmul_64x14x2_f32`.
DISPATCH_PATTERN = re.compile(
    r"host_execute \S*?dispatch_\d+_?(\S*?)(?:_\d\S*)? +count=\d+ total=([\d.]+) (\w+)"
)
SECONDS_PER_UNIT = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1}

SUFFIX = ".vmfb"
MIN_THREADED_FLOPS = 5e6  # in a smaller step, dispatching work to other threads costs more than it gains
MEMORY_TYPE = int(rt.MemoryType.DEVICE_LOCAL)
BUFFER_USAGE = int(rt.BufferUsage.DEFAULT | rt.BufferUsage.MAPPING)
FLOAT32 = np.dtype(np.float32)

_get_element_type = functools.cache(rt.array_interop.map_dtype_to_element_type)


def _select_driver(config: JobConfig, flops: int) -> str:
    if config.device == "cuda":
        return "cuda"
    return "local-task" if config.threads > 1 and flops > MIN_THREADED_FLOPS else "local-sync"


class Module(PureBackend):
    def __init__(self, job: Job) -> None:
        super().__init__(job)
        if job.device == "cuda":
            require_capability("IREE's target sm_80", AMPERE_CAPABILITY)
        self.driver = _select_driver(job.config, job.spec.flops)
        self.threads_flag = f"--task_topology_group_count={job.config.threads}"
        rt.flags.parse_flags(self.threads_flag)
        try:
            config = rt.Config(self.driver)
        except RuntimeError as error:
            raise Unavailable(
                f"IREE cannot open its {self.driver} driver ({summarize_error(error)})"
            ) from error
        with job.program_file(SUFFIX).open("rb") as file:  # IREE 3.14's `VmModule.mmap` needs write access
            content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        module = rt.VmModule.wrap_buffer(config.vm_instance, content)
        self.device = config.device
        self.allocate_copy = self.device.allocator.allocate_buffer_copy
        self.function = module.lookup_function("main")
        self.context = rt.VmContext(config.vm_instance, [*config.default_vm_modules, module])
        self.program = self.invoke

    def invoke(self, *tensors: rt.VmRef) -> Sequence[rt.VmRef]:
        # FunctionInvoker would wrap and unwrap every tensor, which takes as long as a small step.
        arguments = rt.VmVariantList(len(tensors))
        results = rt.VmVariantList(len(tensors))
        for tensor in tensors:
            arguments.push_ref(tensor)
        self.context.invoke(self.function, arguments, results)
        return list(map(results.get_as_ref, range(len(results))))

    def put(self, array: Array) -> rt.VmRef:
        return rt.asdevicearray(self.device, self.convert_dtype(array))._buffer_view.ref

    def borrow(self, array: Array) -> rt.VmRef:
        """`asdevicearray` and `DeviceArray` triple the time of a small transfer."""
        array = self.convert_dtype(array)
        element_type = _get_element_type(array.dtype)
        return self.allocate_copy(MEMORY_TYPE, BUFFER_USAGE, self.device, array, element_type).ref

    def fetch_scalar(self, tensor: rt.VmRef) -> float:
        if self.driver == "cuda":
            return super().fetch_scalar(tensor)
        return tensor.deref(rt.HalBufferView).map().asarray([], FLOAT32).item()

    def convert_dtype(self, array: Array) -> Array:
        return array

    def fetch(self, tensor: rt.VmRef) -> Array:
        return rt.DeviceArray(self.device, tensor.deref(rt.HalBufferView)).to_host()

    def wait(self) -> None:
        """The function's synchronous entry point waits for the device before it returns."""

    def peak_device_bytes(self) -> int | None:
        return self.device.allocator.statistics["device_bytes_peak"] if self.driver == "cuda" else None

    def profile(self, steps: Steps, directory: Path) -> None:
        """The Python runtime cannot write a profile, so IREE's command-line tool runs one step."""
        tool = Path(rt._binding.__file__).parents[1] / "_runtime_libs" / "iree-run-module"
        command = [str(tool), f"--module={self.job.program_file(SUFFIX)}", "--function=main"]
        command += [self.threads_flag, f"--device={self.driver}", "--print_device_statistics"]
        for index, array in enumerate(self.job.load_example_arguments()):
            file = self.job.cache_directory / f"input{index}.npy"
            np.save(file, self.convert_dtype(array))
            command.append(f"--input=@{file}")
        with (directory / "dispatches.txt").open("wb") as report:
            subprocess.run(command, stdout=subprocess.DEVNULL, stderr=report, check=True)
        dispatches = DISPATCH_PATTERN.findall((directory / "dispatches.txt").read_text(encoding="utf-8"))
        write_operator_times(
            directory,
            [(name or "dispatch", float(time) * SECONDS_PER_UNIT[unit]) for name, time, unit in dispatches],
        )


class FromJax(Module):
    def convert_dtype(self, array: Array) -> Array:
        return array.astype(np.int32) if array.dtype == np.int64 else array  # as JAX lowered it
