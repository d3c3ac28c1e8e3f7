"""`openvino-runtime`: the forward pass from an IR file, in one infer request of the CPU plugin."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ..arrays import Array, State
from ..backend import Backend, Steps, Tensor
from ..errors import Unsupported
from ..job import Job
from ..profiles import write_operator_times
from ..shapes.guard import ShapeGuard
from ..shapes.mix import get_shape
from .library import ov

SUFFIX = ".xml"  # the weights are in a `.bin` file beside it
GUARD_KEY = "shape_guard"  # in the model's runtime information
# The CPU plugin of 2026.5 narrows int64 to int32, and divides, sums and multiplies matrices of integers in
# float32. A remainder has an intermediate value of up to twice its operands, which must not exceed 2**24.
MAX_EXACT_INTEGER = 2**23

FLOAT32_PROPERTIES = {
    "EXECUTION_MODE_HINT": "ACCURACY",
    "INFERENCE_PRECISION_HINT": "f32",  # the default is bf16 or f16 where the processor has it
    "DYNAMIC_QUANTIZATION_GROUP_SIZE": "0",  # by default, products with integer weights take int8 inputs
    "KV_CACHE_PRECISION": "f32",  # the default is u8
}
SCHEDULING_PROPERTIES = {
    "PERFORMANCE_HINT": "LATENCY",
    "ENABLE_HYPER_THREADING": "YES",  # or the thread count is capped at the number of physical cores
    # A worker has its affinity mask already, and several predictors would all be pinned to the first cores.
    "ENABLE_CPU_PINNING": "NO",
}

# The public `infer` converts its inputs and wraps its outputs, which takes longer than a small model.
_infer = ov._pyopenvino.InferRequest.infer


class Request(Backend):
    """An input is an `ov.Tensor`, which the request reads in place. Each call returns new arrays."""

    max_exact_integer = MAX_EXACT_INTEGER

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.core = ov.Core()
        model = self.core.read_model(job.program_file(SUFFIX))
        self.guard = ShapeGuard(json.loads(model.get_rt_info(GUARD_KEY).astype(str)))
        self.compile_model(model)

    def compile_model(self, model: ov.Model, **properties: str) -> None:
        properties |= FLOAT32_PROPERTIES | SCHEDULING_PROPERTIES
        properties["INFERENCE_NUM_THREADS"] = str(self.job.config.threads)
        try:
            self.compiled_model = self.core.compile_model(model, "CPU", properties)
        except RuntimeError as error:
            cause = str(error).strip().rpartition("\n")[2]  # the earlier lines name OpenVINO's source files
            raise Unsupported(f"OpenVINO's CPU plugin cannot compile the model: {cause}") from error
        self.request = self.compiled_model.create_infer_request()

    def step(self, batch: Sequence[Tensor]) -> Sequence[Tensor]:
        inputs = batch[0] if len(batch) == 1 else dict(enumerate(batch))  # a dict takes longer to read
        # The flags are `share_outputs` and `decode_strings`.
        return [*_infer(self.request, inputs, False, False).values()]

    def put_inputs(self, inputs: Sequence[Array]) -> list[Tensor]:
        self.guard.validate_shape(get_shape(inputs))
        return super().put_inputs(inputs)

    def put(self, array: Array) -> Tensor:
        return ov.Tensor(np.array(array, order="C"), shared_memory=True)

    def fetch(self, tensor: Tensor) -> Array:
        array: Array = tensor.data if isinstance(tensor, ov.Tensor) else tensor
        return array

    def load(self, state: State) -> None:
        """The weights are in the file."""

    def state(self) -> dict[str, Tensor]:
        return {}

    def wait(self) -> None:
        """`infer` is synchronous."""

    def compilations(self) -> int:
        return 1

    def profile(self, steps: Steps, directory: Path) -> None:
        """Performance counters are a property of a compiled model, so it takes a new one."""
        self.compile_model(self.core.read_model(self.job.program_file(SUFFIX)), PERF_COUNT="YES")
        steps()
        nodes = [node for node in self.request.profiling_info if node.status == node.Status.EXECUTED]
        lines = [f"{'mean us':>10}  {'type':<28}{'kernel':<28}node"]
        for node in sorted(nodes, key=lambda node: node.real_time, reverse=True):
            microseconds = node.real_time.total_seconds() * 1e6
            lines.append(f"{microseconds:>10.0f}  {node.node_type:<28}{node.exec_type:<28}{node.node_name}")
        (directory / "operators.txt").write_text("\n".join(lines) + "\n")
        write_operator_times(directory, [(node.node_type, node.real_time.total_seconds()) for node in nodes])
