"""`python patch_probe.py NAME...` enters and leaves each patch, and prints as JSON what it observed.

A name is the identifier of a pass, or a key of `OTHER_PATCHES`.
"""

import contextlib
import json
import logging
import os
import pkgutil
import sys
from pathlib import Path
from types import SimpleNamespace

import torch
from torch.fx.experimental.proxy_tensor import make_fx

from adapters.job import BuildReport
from adapters.job_config import JobConfig
from adapters.spec import ModelProperties
from adapters.torch.passes.patching import PatchStack
from adapters.torch.passes.registry import PASSES, install_passes

DECOMPOSITIONS = "decompositions"  # the target of a pass that adds to the table


def read_attributes(owner, *names):
    """Raise `AttributeError` if a target does not exist."""
    return lambda: {name: getattr(pkgutil.resolve_name(owner), name) for name in names}


def read_python_kernels(*names):
    return lambda: {name: dict(get_overload(name).py_kernels) for name in names}


def get_overload(name):
    packet, _, overload = name.partition(".")
    return getattr(getattr(torch.ops.aten, packet), overload or "default")


def read_division_kernels():
    """The dump also lists the kernel that an active one overrides."""
    return {name: torch._C._dispatch_dump(f"aten::{name}") for name in ("div.Tensor_mode", "floor_divide")}


def read_window_operators():
    names = "avg_pool2d avg_pool3d _adaptive_avg_pool2d _adaptive_avg_pool3d adaptive_avg_pool2d max_pool3d"
    names += " replication_pad1d replication_pad2d upsample_bilinear2d upsample_nearest2d.vec"
    if not torch.__version__.startswith("2.9."):  # torch 2.9 has no decomposition for it
        names += " adaptive_max_pool2d"
    return read_python_kernels(*names.split())() | {"mkldnn": torch.backends.mkldnn.enabled}


def read_onednn_registrations():
    from torch._inductor.lowering import lowerings

    return {"operator": hasattr(torch.ops.stepbench, "linear"), "lowering": len(lowerings)}


def read_function_modes():
    return {"modes": torch._C._len_torch_function_stack()}


def read_inductor_settings():
    from torch._inductor import ir

    directories = read_attributes("torch._inductor.codecache", "_HEADER_DIR", "_HEADER_LOCK_DIR")()
    return directories | {"create": ir.FallbackKernel.create}


def read_code_loggers():
    from adapters.torch.compiler_logs import CODE_LOGGERS

    loggers = [logging.root.manager.loggerDict[name] for name in CODE_LOGGERS]  # `getLogger` would create one
    return {logger.name: (logger.level, logger.propagate, list(logger.handlers)) for logger in loggers}


def read_overridable_functions():
    from torch._dynamo.variables.torch import get_overridable_functions

    return {"functions": set(get_overridable_functions())}


def read_attention_kernels():
    return {"flash": torch.backends.cuda.flash_sdp_enabled()}


def read_nothing():
    return {}


FUNCTIONAL = "torch.nn.functional"
TARGET_READERS = {
    "composed_batch_norm": read_attributes(FUNCTIONAL, "batch_norm"),
    "float32_bias": read_attributes(FUNCTIONAL, "linear", "conv1d", "conv2d", "conv3d"),
    "unfused_attention": read_attention_kernels,
    "hoisted_invariants": read_attributes("torch._inductor.ir:StorageBox", "should_realize_on_reuse"),
    "channels_last": read_attributes("torch._inductor.config", "force_layout_optimization"),
    "inline_exponentials": read_attributes("torch._inductor.config:cpp", "vec_exp_u20"),
    "early_token_reduction": read_function_modes,
    "recurrent_operators": read_function_modes,
    "native_upsampling": read_python_kernels("upsample_nearest2d.vec", "upsample_bilinear2d.vec"),
    "pointwise_max_pool_gradient": read_nothing,
    "channels_last_group_norm": read_nothing,
    "fastest_bilinear_gradient": read_nothing,
    "hashed_dropout": read_nothing,
    "blocked_sums": read_nothing,
    "fastest_convolution": read_nothing,
    "fastest_convolution_with_winograd": read_nothing,
    "fastest_matmul_library": read_onednn_registrations,
    "alternate_matmul_library": read_onednn_registrations,
    "math_attention": read_attention_kernels,
    "contiguous_layout": read_attributes("torch._inductor.config", "layout_optimization"),
    "reference_clamp": read_function_modes,
    "iree_decompositions": read_nothing,
    "iree_window_operators": read_window_operators,
    "iree_general_convolution": read_python_kernels("convolution"),
    "iree_convolution_as_matmul": read_nothing,
    "xla_elu": read_attributes(FUNCTIONAL, "elu", "selu", "celu"),
    "xla_hardtanh": read_attributes(FUNCTIONAL, "hardtanh", "relu6"),
    "xla_unbiased_batch_norm": read_attributes(FUNCTIONAL, "batch_norm"),
    "xla_frozen_batch_norm": read_attributes(FUNCTIONAL, "batch_norm"),
    "xla_integer_division": read_division_kernels,
    "xla_checkpointing": lambda: {"xla": hasattr(torch, "xla")},
    "xla_bernoulli_dropout": read_python_kernels("dropout"),
    "xla_without_xnnpack": lambda: {"XLA_FLAGS": os.environ.get("XLA_FLAGS")},
    "xla_compilation_seed": read_attributes("torch_xla.core.dynamo_bridge", "extract_compiled_graph"),
    "xla_replacements": lambda: {"GRU": torch.nn.GRU, "clip": torch.nn.utils.clip_grad_norm_},
    "xla_decompositions": read_nothing,
    "xla_window_operators": read_window_operators,
    "xla_convolution_as_matmul": read_nothing,
    "inductor": read_inductor_settings,
    "generated_code": read_code_loggers,
    "overridable_samplers": read_overridable_functions,
    "tracing": read_attributes("torch.nn.modules.transformer", "_detect_is_causal_mask"),
}
# By name: the context manager, and a function from the job to its arguments.
OTHER_PATCHES = {
    "inductor": ("inductor:configure_inductor", lambda job: [job]),
    "generated_code": ("compiler_logs:record_generated_code", lambda job: [job.report]),
    "overridable_samplers": ("dynamo:make_samplers_overridable", lambda job: []),
    "tracing": ("tracing:make_traceable", lambda job: [job.workspace, job.spec]),
}


def create_job(name):
    """Return a stub with the settings under which the pass `name` takes effect."""
    properties = ModelProperties(has_recomputation=name != "early_token_reduction")
    return SimpleNamespace(
        config=JobConfig(device="cpu", precision="bf16", mode="train", threads=1, seed=0),
        device="cpu",
        spec=SimpleNamespace(properties=properties, clamp_gradients=[0.25, 0.25], logging_reads=[]),
        workspace=SimpleNamespace(toolchain_directory=Path("toolchain")),
        report=BuildReport(),
    )


@contextlib.contextmanager
def apply_to_convolution(job, name):
    graph = (
        make_fx(lambda x: torch.conv2d(x, x))(torch.ones(1, 1, 1, 1)).graph
        if name == "channels_last"
        else None
    )
    with PatchStack() as patches:
        yield install_passes(patches, job, name, graph=graph)


def probe_patch(name):
    """Return, for each target, whether it was replaced and whether it was restored."""
    job = create_job(name)
    if name in PASSES:
        pkgutil.resolve_name(f"adapters.{PASSES[name].entry}")  # an import may itself register kernels
        patch = apply_to_convolution(job, name)
    else:
        entry, get_arguments = OTHER_PATCHES[name]
        patch = pkgutil.resolve_name(f"adapters.torch.{entry}")(*get_arguments(job))
    read_targets = TARGET_READERS[name]
    before = read_targets()
    with patch as decompositions:
        during = read_targets()
    after = read_targets()
    results = {target: [during[target] != value, after[target] == value] for target, value in before.items()}
    return results or {DECOMPOSITIONS: [bool(decompositions), True]}


if __name__ == "__main__":
    with contextlib.redirect_stdout(sys.stderr):
        if any(name.startswith("xla_") for name in sys.argv):
            pkgutil.resolve_name("adapters.xla.device")
        observations = {name: probe_patch(name) for name in sys.argv[1:]}
    print(json.dumps(observations))
