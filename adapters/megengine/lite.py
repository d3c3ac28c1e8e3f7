"""`megengine-dump`: the dumped step in MegEngine Lite, a runtime without MegEngine itself."""

import ctypes
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from megenginelite import LiteLayout, LiteNetwork, LiteTensor

from ..arrays import Array, State
from ..backend import Backend, ShapeSupport, Steps
from ..job import Job
from ..profiles import attribute_time, write_operator_times
from ..spec import RANDOM_KEY
from .profiler import read_graph_spans
from .samples import SAMPLES_PREFIX, create_generator


def _convert_array(array: Array) -> Array:
    return np.array(array, np.int32 if array.dtype == np.int64 else None, order="C")  # Lite has no int64


def _create_tensor(array: Array) -> LiteTensor:
    array = np.atleast_1d(_convert_array(array))
    tensor = LiteTensor(LiteLayout(array.shape, array.dtype))
    tensor.set_data_by_copy(array)
    return tensor


class Lite(Backend):
    shape_support = ShapeSupport.STATIC

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.network = LiteNetwork()
        self.network.enable_cpu_inplace_mode()  # no compute thread: see THREADS_WORKAROUND in eager.py
        self.network.load(str(job.program_file(".mge")))
        names = job.spec.carried_names
        used_names = self.network.get_all_input_name()  # the file leaves out what the step never reads
        inputs = [
            self.network.get_io_tensor(f"in{index}") if f"in{index}" in used_names else _create_tensor(array)
            for index, array in enumerate(job.load_example_arguments())
        ]
        output_names = {
            int(index): name
            for name in self.network.get_all_output_name()
            for index in name.removeprefix("out").split("_")
        }
        outputs = [self.network.get_io_tensor(output_names[index]) for index in range(len(output_names))]
        changing_count = len(job.spec.changing_names)
        self.results = outputs[changing_count:]
        self.tensors = dict(zip(names, inputs, strict=False))
        self.batch_tensors = inputs[len(names) :]  # they hold the memory of `batch`
        self.batch = [tensor.get_data_by_share() for tensor in self.batch_tensors]
        sample_names = sorted(name for name in used_names if name.startswith(SAMPLES_PREFIX))
        self.samples = [self.network.get_io_tensor(name).get_data_by_share() for name in sample_names]
        self.state_copies = list(zip(inputs, outputs[:changing_count], strict=False))
        self.state_owner = self  # the instance whose inputs are the memory of `tensors`

    def put(self, array: Array) -> Array:
        return _convert_array(array)

    def borrow(self, array: Array) -> Array:
        return array

    def fetch(self, tensor: LiteTensor | Array) -> Array:
        return tensor if isinstance(tensor, np.ndarray) else tensor.to_numpy()

    def fetch_scalar(self, tensor: LiteTensor) -> float:
        return ctypes.c_float.from_address(tensor.get_ctypes_memory().value).value

    def load(self, state: State) -> None:
        for name, tensor in self.tensors.items():
            tensor.copy_from(_create_tensor(state[name]))

    def take_state(self, other: "Lite") -> None:
        if self.state_owner is not other.state_owner:
            self.state_owner = other.state_owner
            for name, tensor in self.tensors.items():
                tensor.share_memory_with(other.tensors[name])

    def state(self) -> State:
        # Lite has no scalars: it gives them one dimension.
        return {
            name: tensor.to_numpy().reshape(self.job.initial_state[name].shape)
            for name, tensor in self.tensors.items()
        }

    def step(self, batch: Sequence[Array]) -> Sequence[LiteTensor]:
        for target, array in zip(self.batch, batch, strict=True):
            target[...] = array
        if self.samples:
            generator = create_generator(self.tensors[RANDOM_KEY].to_numpy())
            for samples in self.samples:
                generator.random(dtype=np.float32, out=samples)
        self.network.forward()
        self.network.wait()
        # `copy_from` also reads each layout again, which makes a small step 1.5 times as long.
        for target, source in self.state_copies:
            target._api.LITE_tensor_copy(target._tensor, source._tensor)
        return self.results

    def wait(self) -> None:
        """Return at once, since `step` is synchronous."""

    def compilations(self) -> int:
        return 1

    def profile(self, steps: Steps, directory: Path) -> None:
        self.network.enable_profile_performance(str(directory / "operators.json"))
        steps()
        write_operator_times(directory, attribute_time(read_graph_spans(directory / "operators.json")))
