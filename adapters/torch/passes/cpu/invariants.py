"""Computes a broadcast operand once, such as Adam's bias correction or BatchNorm's reciprocal deviation.

Inductor 2.16 repeats it in the innermost loop, and the C++ compiler does not move it out.
"""

from typing import Any

from torch._inductor import ir

from ..context import PassContext
from ..patching import get_patch_target

SLOW_OPERATIONS = {"truediv", "reciprocal", "sqrt", "rsqrt", "expm1", "pow", "sin", "cos"}
MIN_REUSE_COUNT = 32


def hoist_loop_invariants(context: PassContext) -> None:
    should_realize = get_patch_target(ir.StorageBox, "should_realize_on_reuse")

    def should_realize_slow_operand(box: Any, users: int, **options: Any) -> bool:
        is_reused = users >= MIN_REUSE_COUNT and isinstance(box.data, ir.Pointwise)
        is_slow = is_reused and not SLOW_OPERATIONS.isdisjoint(box.data.inner_fn_opcount().used_ops)
        return is_slow or should_realize(box, users, **options)

    context.patch(ir.StorageBox, "should_realize_on_reuse", should_realize_slow_operand)
