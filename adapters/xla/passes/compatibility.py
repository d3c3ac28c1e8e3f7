"""Passes that turn a feature of PyTorch or torch_xla on or off, and compute nothing."""

import functools
import os
from collections.abc import Callable
from typing import Any
from unittest.mock import patch

import torch
import torch_xla
import torch_xla.core.xla_model as xm
from torch_xla._dynamo import dynamo_bridge
from torch_xla.core import dynamo_bridge as public_bridge

from ...errors import Unsupported
from ...torch.passes.context import PassContext
from ...torch.passes.patching import (
    MissingPatchTarget,
    get_patch_target,
    patch_environment_variable,
    patch_python_kernels,
)
from ..device import REPLACEMENTS

XNNPACK_FLAG = "--xla_cpu_use_xnnpack=false"


def register_device_module(context: PassContext) -> None:
    """Let `torch.utils.checkpoint` take XLA tensors."""
    if not context.spec.properties.has_recomputation:
        return
    if context.spec.properties.is_random:
        raise Unsupported(
            "activation checkpointing does not restore torch_xla's generator, "
            "so random layers would be recomputed with other masks"
        )
    context.record_workaround()
    context.patches.install(patch.object, torch, "xla", torch_xla, create=True)


def disable_native_dropout(context: PassContext) -> None:
    """Remove the kernels that turn dropout into `native_dropout`, so it is traced as lazy tensors run it."""
    dropout = torch.ops.aten.dropout.default
    if not dropout.py_kernels:
        raise MissingPatchTarget(f"cannot patch {dropout}: the installed torch has no Python kernel for it")
    if context.spec.properties.is_random:
        context.record_workaround()
    context.patches.install(patch_python_kernels, dropout, {})


def preserve_seed_in_compilation(context: PassContext) -> None:
    """Compilation advances the generator, so the first step after a resume would draw other numbers."""

    def preserve_seed(compile_graph: Callable[..., Any]) -> Callable[..., Any]:
        def compile_and_restore_seed(*args: Any, **kwargs: Any) -> Any:
            seed = xm.get_rng_state()
            result = compile_graph(*args, **kwargs)
            xm.set_rng_state(seed)
            return result

        return compile_and_restore_seed

    for module, name in [(public_bridge, "extract_compiled_graph"), (dynamo_bridge, "extract_graph_helper")]:
        context.patch(module, name, preserve_seed(get_patch_target(module, name)))


def disable_xnnpack(context: PassContext) -> None:
    """XLA reads its flags when the device is opened, so this must be applied earlier."""
    if context.config.device == "cpu":
        flags = os.environ.get("XLA_FLAGS", "")
        if XNNPACK_FLAG not in flags:
            _refuse_open_device()
        context.patches.enter_context(
            patch_environment_variable("XLA_FLAGS", f"{flags} {XNNPACK_FLAG}".strip())
        )
        context.record_workaround()


@functools.cache  # after it has passed once, the device was opened with the flag
def _refuse_open_device() -> None:
    if torch_xla._XLAC._xla_runtime_is_initialized():
        raise Unsupported(
            "this process has already opened the XLA device with XNNPACK, which gives wrong products in "
            f"eager mode. Start it with XLA_FLAGS={XNNPACK_FLAG}"
        )


def install_replacements(context: PassContext) -> None:
    for owner, name, replacement in REPLACEMENTS:
        context.patch(owner, name, replacement)
