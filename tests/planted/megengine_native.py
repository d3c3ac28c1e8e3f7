"""MegEngine without the workaround for tied maxima in a max-pool."""

import megengine.functional as F
from stepbench_adapters.megengine.eager import Imperative
from stepbench_adapters.megengine.operators import Operators


class NativeOperators(Operators):
    def _reduce_window_max(self, x, kernel, stride, dilation):
        return F.max_pool2d(x, tuple(kernel), tuple(stride))


class NativeMaxPool(Imperative):
    table_class = NativeOperators
