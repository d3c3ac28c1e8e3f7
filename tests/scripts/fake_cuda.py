"""A GPU without a driver: its tensors have a device, a shape and a dtype, and no values.

PyTorch dispatches as it does on CUDA, and raises for an operand on another device. CPU tensors stay real.
"""

import contextlib
import ctypes
import sys
from pathlib import Path
from unittest.mock import Mock, patch

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.fx.experimental import proxy_tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from adapters import gpu

aten = torch.ops.aten
# Of the virtual functions of `at::CUDAHooksInterface`, in the order of AcceleratorHooksInterface.h.
IS_BUILT_INDEX, HAS_PRIMARY_CONTEXT_INDEX = 2, 4
VIRTUAL_TABLE_LENGTH = 128  # at least their number


def is_cuda(value):
    device = value.device if torch.is_tensor(value) else value
    return isinstance(device, torch.device) and device.type == "cuda"


def materialize_tensor(tensor):
    return torch.ones(tensor.shape, dtype=tensor.dtype) if tensor.device.type == "cpu" else tensor


class FakeCudaMode(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.fake_mode = FakeTensorMode(allow_non_fake_inputs=True)
        with self.fake_mode:  # it replaces CUDA's device guard
            pass

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if not any(map(is_cuda, tree_leaves((args, kwargs)))):
            return func(*args, **kwargs)
        # A fake tensor accepts this for a scalar, and CUDA does not.
        is_in_place = func.overloadpacket.__name__.endswith("_") and func is not aten.copy_.default
        if is_in_place and torch.is_tensor(args[0]) and not is_cuda(args[0]):
            raise RuntimeError(f"{func} writes to a CPU tensor, and has an operand on cuda")
        if torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE):  # a tracer is active
            return func(*args, **kwargs)
        if func is aten._local_scalar_dense.default:
            return torch.ones((), dtype=args[0].dtype).item()
        if func is aten.equal.default:
            with self.fake_mode:
                torch.eq(*args)  # which compares their devices
            return False
        if func is aten.index.Tensor and [getattr(index, "dtype", None) for index in args[1]] == [torch.bool]:
            return args[0].flatten(0, args[1][0].ndim - 1)  # as for a mask that is true everywhere
        if func is aten._fused_sgd_.default:  # it has no fake kernel
            return None
        with self.fake_mode:
            result = func(*args, **kwargs)
        return tree_map_only(FakeTensor, materialize_tensor, result)


class RecordingMode(TorchDispatchMode):
    """Stands for `torch.cuda.graph`, whose replay would omit whatever is computed on the CPU."""

    def __init__(self, graph, stream, capture_error_mode):
        super().__init__()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **kwargs or {})
        if any(torch.is_tensor(leaf) and leaf.is_cpu for leaf in tree_leaves((args, kwargs, result))):
            raise RuntimeError(f"{func} has a CPU tensor in a CUDA graph")
        return result


@contextlib.contextmanager
def patch_primary_context_hook():
    """Autograd calls this C++ hook, which raises without a driver."""
    get_hooks = ctypes.CDLL(Path(torch.__file__).parent / "lib/libtorch_cpu.so")._ZN2at6detail12getCUDAHooksEv
    get_hooks.restype = ctypes.POINTER(ctypes.POINTER(ctypes.c_void_p))
    hooks = get_hooks()
    table = (ctypes.c_void_p * VIRTUAL_TABLE_LENGTH)(*hooks[0][:VIRTUAL_TABLE_LENGTH])
    table[HAS_PRIMARY_CONTEXT_INDEX] = table[IS_BUILT_INDEX]  # which returns true
    original_address = ctypes.addressof(hooks[0].contents)
    hooks[0] = table
    try:
        yield
    finally:
        hooks[0] = ctypes.cast(original_address, ctypes.POINTER(ctypes.c_void_p))


@contextlib.contextmanager
def simulate_gpu():
    def is_available():  # PyTorch's own code would call the driver
        return sys._getframe(1).f_globals["__name__"].startswith("adapters.")

    torch._C._set_only_lift_cpu_tensors(True)  # or `torch.tensor` would move its result without dispatching
    with (
        patch_primary_context_hook(),
        patch.object(gpu, "detect_first_gpu", lambda: gpu.Gpu("Fake GPU", 2**36, (9, 0))),
        patch.object(torch.cuda, "is_available", is_available),
        patch.object(torch.cuda, "_lazy_init", lambda: None),
        patch.object(torch.cuda, "synchronize", lambda: None),
        patch.object(torch.cuda, "is_bf16_supported", lambda: True),
        patch.object(torch.cuda.amp.common, "amp_definitely_not_available", lambda: False),
        patch.object(torch.cuda, "graph", RecordingMode),
        patch.multiple(torch.cuda, CUDAGraph=Mock(), Stream=Mock(), current_stream=Mock()),
        patch.object(torch.cuda, "stream", contextlib.nullcontext),
        patch.object(proxy_tensor, "CONSTANT_NUMEL_LIMIT", 0),  # or `make_fx` computes scalars on the device
        enable_python_dispatcher(),  # which composes recurrent layers, in place of calling cuDNN
        torch.autograd.set_multithreading_enabled(False),
        FakeCudaMode(),
    ):
        yield
