"""Makes `torch.autocast` on CPU tensors cast as it does on CUDA, for a step that is to run on a GPU.

The rules differ: on CUDA, `softmax`, `layer_norm`, `sum`, `exp` and many others compute in float32.
"""

import contextlib
import functools
import re
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from .patching import MissingPatchTarget, patch_attribute

# From a call's arguments to the dtypes of its operands and of its results. None leaves them as they are.
Rule = Callable[[list[Any]], tuple[torch.dtype | None, torch.dtype | None]]

# Python has no list of the rules. This header, which PyTorch's wheels include, defines them.
HEADER_FILE = Path(torch.__file__).parent / "include" / "ATen" / "autocast_mode.h"
DISPATCH_KEY = "AutocastCPU"
CAST_DTYPES = (torch.bfloat16, torch.float16, torch.float32)
NORM_OPERATORS = ("norm.Scalar", "norm.ScalarOpt_dim")  # the header lists them in another form
# Their CPU rules are equivalent to type promotion, or to the rule of cuDNN's recurrent layer.
UNCHANGED_OPERATORS = ("cat", "stack", "index_copy", "mkldnn_rnn_layer")


def _find_widest_dtype(arguments: list[Any]) -> torch.dtype:
    has_float32 = any(torch.is_tensor(each) and each.dtype == torch.float32 for each in arguments)
    return torch.float32 if has_float32 else torch.get_autocast_dtype("cpu")


def _select_default_float32(arguments: list[Any]) -> tuple[torch.dtype | None, None]:
    has_dtype = any(isinstance(each, torch.dtype) for each in arguments)
    return None if has_dtype else torch.float32, None


def _select_rounded_float32(arguments: list[Any]) -> tuple[torch.dtype, torch.dtype]:
    """For an operator without a rule on CUDA, which may have no bfloat16 kernel on the CPU."""
    return torch.float32, _find_widest_dtype(arguments)


RULES_BY_MACRO: dict[str, Rule] = {
    "AT_FORALL_LOWER_PRECISION_FP": lambda _: (torch.get_autocast_dtype("cpu"), None),
    "AT_FORALL_FP32": lambda _: (torch.float32, None),
    "AT_FORALL_FP32_SET_OPT_DTYPE": _select_default_float32,
    "AT_FORALL_PROMOTE": lambda arguments: (_find_widest_dtype(arguments), None),
}


@functools.cache
def read_rules() -> dict[str, Rule]:
    """Return the rules by the name of the overload, such as `softmax.int`."""
    cpu_names = torch._C._dispatch_get_registrations_for_dispatch_key(DISPATCH_KEY)
    rules: dict[str, Rule] = {name.removeprefix("aten::"): _select_rounded_float32 for name in cpu_names}
    rules = {name: rule for name, rule in rules.items() if "::" not in name}
    rules |= dict.fromkeys(NORM_OPERATORS, _select_default_float32)
    header = HEADER_FILE.read_text().replace("\\\n", "")
    for macro, rule in RULES_BY_MACRO.items():
        definition = re.search(rf"#define {macro}\(_\)(.*)", header)
        if not definition:
            raise MissingPatchTarget(f"{HEADER_FILE.name} of torch {torch.__version__} has no {macro}")
        rules |= {entry.replace(", ", "."): rule for entry in re.findall(r"_\(([\w, ]+)\)", definition[1])}
    return {name: rule for name, rule in rules.items() if name.partition(".")[0] not in UNCHANGED_OPERATORS}


def _cast_tensors(values: Any, dtype: torch.dtype | None) -> Any:
    def cast_tensor(tensor: Tensor) -> Tensor:
        return tensor.to(dtype) if dtype and tensor.dtype in CAST_DTYPES else tensor

    return tree_map_only(Tensor, cast_tensor, values)


def _run_operator(name: str, rule: Rule, /, *args: Any, **kwargs: Any) -> Any:
    packet_name, _, overload_name = name.partition(".")
    operator = getattr(getattr(torch.ops.aten, packet_name), overload_name or "default")
    autocast_keys = torch._C.DispatchKeySet(torch._C.DispatchKey.AutocastCPU)
    with torch._C._ExcludeDispatchKeyGuard(autocast_keys), torch._C.DisableTorchFunction():
        operand_dtype, result_dtype = rule(tree_leaves((args, kwargs)))
        args, kwargs = _cast_tensors((args, kwargs), operand_dtype)
        return _cast_tensors(operator(*args, **kwargs), result_dtype)


@contextlib.contextmanager
def emulate_cuda_autocast() -> Iterator[None]:
    """Inside the block, a model's `torch.autocast("cuda", enabled=False)` applies to CPU tensors too."""
    initialize = torch.autocast.__init__

    def initialize_for_cpu(self: torch.autocast, device_type: str, *args: Any, **kwargs: Any) -> None:
        initialize(self, "cpu" if device_type == "cuda" else device_type, *args, **kwargs)

    with (
        torch.library._scoped_library("aten", "IMPL") as library,
        patch_attribute(torch.autocast, "__init__", initialize_for_cpu),
    ):
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
            for name, rule in read_rules().items():
                library.impl(name, functools.partial(_run_operator, name, rule), DISPATCH_KEY)
        yield
