"""TensorFlow's backend with a native operation in place of each composition."""

import tensorflow as tf
from stepbench_adapters.tensorflow.eager import Eager
from stepbench_adapters.tensorflow.operators import Operators
from stepbench_adapters.tensorflow.tensor import Tensor


def pool_natively(table, x, kernel, stride, dilation):
    order = (0, 2, 3, 4, 1)
    return Tensor(tf.nn.max_pool3d(x.arrange(order), kernel, stride, "VALID"), order)


def create_backend_class(**methods):
    return type("Native", (Eager,), {"table_class": type("NativeOperators", (Operators,), methods)})


NativeMaximum = create_backend_class(_share_tied_gradient=lambda table, extremum, x, other: extremum)
NativeMaxPool = create_backend_class(_reduce_window_max=pool_natively)
NativeBatchNorm = create_backend_class(get_batch_norm_workaround=lambda table, x: None)
