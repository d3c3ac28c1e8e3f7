"""What TensorFlow's backends share: the device, transfers, and a state that is held in variables."""

from pathlib import Path

import numpy as np
import tensorflow as tf

from ..arrays import Array, State
from ..backend import Backend, ShapeSupport, Steps
from ..errors import Unavailable
from ..gpu import get_runtime_min_capability, require_capability
from ..job import Job
from .profiler import write_profile
from .variables import convert_for_storage, read_variable

ALIGNMENT_BYTES = 64  # TensorFlow's kernels abort on a tensor with less


def configure_device(job: Job) -> None:
    """TensorFlow places operations on a GPU if it sees one, and by default computes products in TF32."""
    tf.config.experimental.enable_tensor_float_32_execution(job.config.precision == "tf32")
    if job.device == "cpu":
        tf.config.set_visible_devices([], "GPU")
        return
    require_capability(f"TensorFlow {tf.__version__}", get_runtime_min_capability(), job.config.precision)
    if not tf.config.list_logical_devices("GPU"):  # without one, it would compute on the CPU
        raise Unavailable(f"TensorFlow {tf.__version__} cannot use this GPU; it may need a newer driver")


def _copy_aligned(array: Array) -> Array:
    buffer = np.empty(array.nbytes + ALIGNMENT_BYTES, np.uint8)
    copy: Array = np.ndarray(array.shape, array.dtype, buffer, offset=-buffer.ctypes.data % ALIGNMENT_BYTES)
    np.copyto(copy, array)
    return copy


class TensorFlowBackend(Backend):
    shape_support = ShapeSupport.RECOMPILED
    variables: dict[str, tf.Variable]

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        configure_device(job)

    def put(self, array: Array) -> tf.Tensor:
        """`tf.constant` takes longer, and in 2.22 can turn Ctrl-C into a `SystemError` or a `TypeError`."""
        tensor = tf.experimental.dlpack.from_dlpack(_copy_aligned(array).__dlpack__())
        return tensor if self.job.device == "cpu" else tf.identity(tensor)

    def fetch(self, tensor: tf.Tensor) -> Array:
        return np.asarray(tensor.numpy())

    def load(self, state: State) -> None:
        for name in self.job.spec.carried_names:
            self.variables[name].assign(self.put(convert_for_storage(state[name])), read_value=False)

    def state(self) -> dict[str, tf.Tensor]:
        initial_state = self.job.initial_state
        return {
            name: read_variable(self.variables[name], initial_state[name].dtype).arrange()
            for name in self.job.spec.carried_names
        }

    def wait(self) -> None:
        if self.job.device != "cpu":  # there a call returns when it has finished
            tf.test.experimental.sync_devices()

    def peak_device_bytes(self) -> int | None:
        return None if self.job.device == "cpu" else tf.config.experimental.get_memory_info("GPU:0")["peak"]

    def profile(self, steps: Steps, directory: Path) -> None:
        write_profile(steps, directory, has_operator_times=self.job.device == "cpu")
