"""`onnxruntime-session`: the forward pass from an `.onnx` file, in an `InferenceSession`."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort
from onnxruntime.capi import onnxruntime_pybind11_state as ort_errors

from ..arrays import Array, State
from ..backend import Backend, Steps, Tensor
from ..errors import Unavailable, Unsupported
from ..gpu import get_runtime_min_capability, require_capability
from ..job import Job
from ..profiles import attribute_time, create_span, write_operator_times
from ..shapes.guard import ShapeGuard
from ..shapes.mix import get_shape

SUFFIX = ".onnx"
GUARD_KEY = "stepbench.shape_guard"  # in the model's metadata; ../onnx/export.py writes it
CPU_PROVIDER = "CPUExecutionProvider"
CUDA_PROVIDER = "CUDAExecutionProvider"


class Session(Backend):
    """It runs through IO binding, which on a small model takes half the time of `session.run`."""

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        # The manifest's ORT_DISABLE_TELEMETRY has no effect in a process that imported the runtime earlier.
        ort.disable_telemetry_events()
        self.open_session(ort.SessionOptions())
        self.input_names = [value.name for value in self.session.get_inputs()]
        self.output_names = [value.name for value in self.session.get_outputs()]
        metadata = self.session.get_modelmeta().custom_metadata_map
        self.guard = ShapeGuard(json.loads(metadata.get(GUARD_KEY, "[]")))
        # Each step overwrites these. They are empty if a shape is dynamic, and each step then allocates.
        self.output_buffers = _allocate_buffers(self.session.get_outputs(), job.device)

    def open_session(self, options: ort.SessionOptions) -> None:
        options.intra_op_num_threads = self.job.config.threads
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
        create_session = _create_cuda_session if self.job.device == "cuda" else _create_session
        try:
            self.session = create_session(self.job, options)
        except (ort_errors.NotImplemented, ort_errors.InvalidGraph) as error:
            raise Unsupported(f"ONNX Runtime cannot load the model: {error}") from error
        self.dynamic_binding = self.session.io_binding()

    def put_inputs(self, inputs: Sequence[Array]) -> list[Tensor]:
        """With `output_buffers`, a binding of the tensors and those buffers follows the tensors."""
        self.guard.validate_shape(get_shape(inputs))
        tensors = list(map(self.put, inputs))
        if not self.output_buffers:
            return tensors
        binding = self.session.io_binding()
        self.bind_inputs(binding, tensors)
        for name, buffer in zip(self.output_names, self.output_buffers, strict=True):
            binding.bind_ortvalue_output(name, buffer)
        return [*tensors, binding]

    def step(self, batch: Sequence[Tensor]) -> Sequence[Tensor]:
        if self.output_buffers:
            self.session.run_with_iobinding(batch[-1])
            return self.output_buffers
        binding = self.dynamic_binding
        self.bind_inputs(binding, batch)
        for name in self.output_names:
            binding.bind_output(name, self.job.device)
        self.session.run_with_iobinding(binding)
        return binding.get_outputs()

    def bind_inputs(self, binding: ort.IOBinding, tensors: Sequence[Tensor]) -> None:
        for name, tensor in zip(self.input_names, tensors, strict=False):
            binding.bind_ortvalue_input(name, tensor)

    def put(self, array: Array) -> Tensor:
        return ort.OrtValue.ortvalue_from_numpy(array.copy(), self.job.device)

    def fetch(self, tensor: Tensor) -> Array:
        return tensor.numpy().copy()

    def load(self, state: State) -> None:
        """The weights are in the file."""

    def state(self) -> dict[str, Tensor]:
        return {}

    def wait(self) -> None:
        """A run synchronizes the device before it returns."""

    def compilations(self) -> int:
        return 1

    def profile(self, steps: Steps, directory: Path) -> None:
        """Profiling takes a new session, which cannot use the bindings of `put_inputs`."""
        options = ort.SessionOptions()
        options.enable_profiling = True
        options.profile_file_prefix = str(directory / "trace")
        self.open_session(options)
        self.output_buffers = []
        steps()
        Path(self.session.end_profiling()).rename(directory / "trace.json")
        if self.job.device == "cpu":  # on a GPU a node's event covers only its launch
            events = json.loads((directory / "trace.json").read_text(encoding="utf-8"))
            spans = [
                create_span(event["args"]["op_name"], event) for event in events if event["cat"] == "Node"
            ]
            write_operator_times(directory, attribute_time(spans))


def _allocate_buffers(values: Sequence[ort.NodeArg], device: str) -> list[ort.OrtValue]:
    """Return a buffer for each of `values`, or none unless all have static shapes."""
    if not all(isinstance(size, int) for value in values for size in value.shape):
        return []
    buffers = []
    for value in values:
        type_name = value.type.removeprefix("tensor(").removesuffix(")")
        dtype = np.dtype("float32" if type_name == "float" else type_name)
        buffers.append(ort.OrtValue.ortvalue_from_shape_and_type(value.shape, dtype.type, device))
    return buffers


def _create_cuda_session(job: Job, options: ort.SessionOptions) -> ort.InferenceSession:
    """The runtime only warns if the provider does not load, and then runs the whole graph on the CPU."""
    if CUDA_PROVIDER not in ort.get_available_providers():
        raise Unavailable(f"onnxruntime {ort.__version__} has no CUDA provider, which is in onnxruntime-gpu")
    require_capability(f"onnxruntime {ort.__version__}", get_runtime_min_capability(), job.config.precision)
    ort.preload_dlls()
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    session = _create_session(
        job, options, (CUDA_PROVIDER, {"use_tf32": int(job.config.precision == "tf32")})
    )
    if CUDA_PROVIDER not in session.get_providers():
        raise Unavailable("ONNX Runtime cannot load its CUDA provider. The log has the cause")
    subgraphs = session.get_provider_graph_assignment_info()
    cpu_subgraphs = [subgraph for subgraph in subgraphs if subgraph.ep_name != CUDA_PROVIDER]
    if len(cpu_subgraphs) == len(subgraphs):
        raise Unsupported("ONNX Runtime's CUDA provider runs no node of the model")
    job.fallbacks.update(node.op_type for subgraph in cpu_subgraphs for node in subgraph.get_nodes())
    return session


def _create_session(
    job: Job, options: ort.SessionOptions, provider: Any = CPU_PROVIDER
) -> ort.InferenceSession:
    # With `enable_fallback`, a session moves to the CPU provider after an error, and only prints that.
    return ort.InferenceSession(job.program_file(SUFFIX), options, [provider], enable_fallback=False)
