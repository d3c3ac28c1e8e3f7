"""The state as `tf.Variable`s, which a step updates in place."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from ..arrays import Array
from ..job import Job
from ..operators.step import translate_step
from .layouts import Order, get_filter_order, get_plain_order
from .operators import Operators
from .tensor import Tensor

MIN_FILTER_RANK = 4


def get_stored_order(rank: int) -> Order:
    """Filters are stored as TensorFlow's convolutions take them, and so are their slots."""
    return get_filter_order(rank) if rank >= MIN_FILTER_RANK else get_plain_order(rank)


def convert_for_storage(array: Array) -> Array:
    """An int32 variable is in the host's memory, where XLA's GPU programs cannot read it."""
    dtype = np.int64 if array.dtype == np.int32 else array.dtype
    return np.asarray(array.transpose(get_stored_order(array.ndim)), dtype)


def read_variable(variable: tf.Variable, dtype: Any) -> Tensor:
    """`dtype` is that of PyTorch's tensor."""
    return Tensor(variable.value(), get_stored_order(len(variable.shape))).astype(dtype)


class StatefulStep:
    def __init__(self, job: Job, table: Operators) -> None:
        self.variables = {
            name: tf.Variable(convert_for_storage(array), trainable=False)
            for name, array in job.initial_state.items()
        }
        self.dtypes = {name: tf.as_dtype(array.dtype) for name, array in job.initial_state.items()}
        self.translated = translate_step(job, table)

    def run(self, *inputs: tf.Tensor) -> Sequence[tf.Tensor]:
        state = {name: read_variable(self.variables[name], dtype) for name, dtype in self.dtypes.items()}
        changes, results = self.translated(state, [Tensor(data) for data in inputs])
        for name, value in changes.items():
            variable = self.variables[name]
            variable.assign(value.astype(variable.dtype).arrange(state[name].order), read_value=False)
        return [result.arrange() for result in results]
