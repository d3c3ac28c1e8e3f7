"""The list of all passes. A backend or a variant selects them by identifier, with `apply_passes`.

To add one, write a function that takes a `PassContext`, and list it here. The function adds decompositions,
which are preferable, or patches the framework through the context. Then name what it changes in
tests/scripts/patch_probe.py.
"""

import contextlib
import pkgutil
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ...job import Job
from ...operators import batch_norm
from .context import Decompositions, PassContext
from .patching import PatchStack

ADAPTERS_PACKAGE = __name__.rsplit(".", 3)[0]  # it may be a subpackage of an adopted directory


@dataclass(frozen=True)
class Pass:
    identifier: str
    # "module:function", relative to adapters/. It is imported on use, since it may need another environment.
    entry: str
    workaround: str = ""  # "Subject: explanation", for the cell's results; empty if it reports none

    def apply(self, context: PassContext) -> None:
        pkgutil.resolve_name(f"{ADAPTERS_PACKAGE}.{self.entry}")(context)


_SHARED_PASSES = [
    Pass("composed_batch_norm", "torch.passes.batch_norm:compose_batch_norm", batch_norm.WORKAROUND),
    Pass(
        "float32_bias",
        "torch.passes.bias_gradient:add_biases_in_float32",
        "Biases: the framework sums their gradient in bfloat16, up to 10% off, so they are added in float32",
    ),
    Pass("unfused_attention", "torch.passes.compiler_options:select_math_attention"),
]

_CONVOLUTION_ALGORITHM = "Convolution: some are taken {algorithm}, which is faster on this processor"
_ONEDNN_PRODUCTS = "Matrix products: some are taken through oneDNN, for speed (PyTorch's default is MKL)"
_INDUCTOR_PASSES = [
    Pass("inline_exponentials", "torch.passes.cpu.exponentials:inline_exponentials"),
    Pass("fused_cross_entropy", "torch.passes.cpu.cross_entropy:fuse_cross_entropy_gradients"),
    Pass("pointwise_max_pool_gradient", "torch.passes.cpu.max_pool:compose_max_pool_gradients"),
    Pass(
        "early_token_reduction",
        "torch.passes.cpu.token_reductions:reduce_tokens_early",
        "Tokens: they are selected or averaged before the last linear layers and not after them, for speed",
    ),
    Pass("channels_last_group_norm", "torch.passes.cpu.group_norm:compose_group_norms"),
    Pass("native_upsampling", "torch.passes.cpu.upsampling:keep_native_upsampling"),
    Pass("fastest_bilinear_gradient", "torch.passes.cpu.upsampling:select_bilinear_gradients"),
    Pass(
        "hashed_dropout",
        "torch.passes.cpu.dropout:hash_dropout_masks",
        "Dropout: its masks are a hash of keys from PyTorch's generator, for speed",
    ),
    Pass("in_place_update", "torch.passes.cpu.in_place:update_in_place"),
    Pass("hoisted_invariants", "torch.passes.cpu.invariants:hoist_loop_invariants"),
    Pass(
        "channels_last",
        "torch.passes.cpu.layout:use_channels_last",
        "Layout: images stay channels-last through both passes, for speed",
    ),
    Pass(
        "blocked_sums",
        "torch.passes.cpu.reductions:sum_rows_in_blocks",
        "Sums: those over many rows are taken in blocks, for speed",
    ),
    Pass(
        "recurrent_operators",
        "torch.passes.cpu.recurrent_layers:use_recurrent_operators",
        "Recurrent layers: each is one operator and is not unrolled, for speed",
    ),
    Pass("fastest_convolution", "torch.passes.cpu.convolutions:select_convolutions", _CONVOLUTION_ALGORITHM),
    Pass(
        "fastest_convolution_with_winograd",
        "torch.passes.cpu.convolutions:select_convolutions_with_winograd",
        _CONVOLUTION_ALGORITHM,
    ),
    Pass("fastest_matmul_library", "torch.passes.cpu.onednn:select_matmul_libraries", _ONEDNN_PRODUCTS),
    Pass(
        "alternate_matmul_library",
        "torch.passes.cpu.onednn:select_alternate_matmul_libraries",
        _ONEDNN_PRODUCTS,
    ),
    Pass(
        "math_attention",
        "torch.passes.compiler_options:select_math_attention",
        "Attention: composed from matrix products and softmax, for speed",
    ),
    Pass(
        "contiguous_layout",
        "torch.passes.compiler_options:disable_layout_optimization",
        "Layout: Inductor's channels-last convolutions are turned off, for speed",
    ),
]

_TORCHSCRIPT_PASSES = [
    Pass(
        "reference_clamp",
        "torchscript.clamp:match_reference_clamp",
        "Clamp: its gradient on a bound differs from the reference's torch, so it is composed from where",
    ),
]

_IREE_LOWERING = (
    "{operator}: IREE 3.14 cannot lower its backward in this form, so it is composed from primitives"
)
_IREE_PASSES = [
    Pass("iree_decompositions", "iree.decompositions:add_decompositions"),
    Pass("iree_window_operators", "torch.passes.window_operators:compose_window_operators", _IREE_LOWERING),
    Pass(
        "iree_general_convolution",
        "torch.passes.window_operators:compose_general_convolutions",
        _IREE_LOWERING,
    ),
    Pass(
        "iree_convolution_as_matmul",
        "torch.passes.convolution:decompose_convolutions",
        "Convolution: rewritten as matrix products, for speed (IREE 3.14's native backward is slow)",
    ),
]

_XLA_PASSES = [
    Pass(
        "xla_elu",
        "xla.passes.activations:compose_elu",
        "ELU, SELU and CELU: torch_xla 2.9's gradient is wrong below zero, so they are composed from expm1",
    ),
    Pass(
        "xla_hardtanh",
        "xla.passes.activations:compose_hardtanh",
        "ReLU6 and hardtanh: torch_xla 2.9 passes a gradient on their bounds, "
        "so they are composed from where",
    ),
    Pass(
        "xla_unbiased_batch_norm",
        "xla.passes.batch_norm:correct_running_variance",
        "BatchNorm: torch_xla 2.9 keeps the biased variance in running_var, "
        "so it is rescaled to PyTorch's unbiased one",
    ),
    Pass(
        "xla_frozen_batch_norm",
        "xla.passes.batch_norm:compose_frozen_batch_norm",
        "BatchNorm: torch_xla 2.9 has no backward for it in eval mode, so it is composed from primitives",
    ),
    Pass(
        "xla_integer_division",
        "xla.passes.division:register_exact_division",
        "Integer division: torch_xla 2.9 takes it in float32, so it is refined until it is exact",
    ),
    Pass(
        "xla_checkpointing",
        "xla.passes.compatibility:register_device_module",
        "Checkpointing: torch 2.9 looks for the device's module in `torch.xla`, so it is put there",
    ),
    Pass(
        "xla_bernoulli_dropout",
        "xla.passes.compatibility:disable_native_dropout",
        "Dropout: under torch.compile, torch_xla 2.9 scales it by 1/p, so it is composed from bernoulli",
    ),
    Pass(
        "xla_without_xnnpack",
        "xla.passes.compatibility:disable_xnnpack",
        "Matrix products: in torch_xla 2.9's eager mode XNNPACK now and then gives a wrong one, so it is off",
    ),
    Pass("xla_compilation_seed", "xla.passes.compatibility:preserve_seed_in_compilation"),
    Pass("xla_replacements", "xla.passes.compatibility:install_replacements"),
    Pass("xla_decompositions", "xla.passes.decompositions:add_decompositions"),
    Pass(
        "xla_window_operators",
        "torch.passes.window_operators:compose_window_operators",
        "{operator}: torch_xla 2.9 runs some of its forms on the CPU, so it is composed from primitives",
    ),
    Pass(
        "xla_convolution_as_matmul",
        "torch.passes.convolution:decompose_convolutions",
        "Convolution: rewritten as matrix products, for speed (XLA's native one is slow inside a CPU loop)",
    ),
]

PASSES = {
    item.identifier: item
    for item in [*_SHARED_PASSES, *_INDUCTOR_PASSES, *_TORCHSCRIPT_PASSES, *_IREE_PASSES, *_XLA_PASSES]
}


def install_passes(patches: PatchStack, job: Job, *identifiers: str, graph: Any = None) -> Decompositions:
    """Apply the passes in order, with their patches on `patches`, and return their decompositions."""
    job.report.passes.update(identifiers)
    decompositions: Decompositions = {}
    for identifier in identifiers:
        selected = PASSES[identifier]
        context = PassContext(
            config=job.config,
            spec=job.spec,
            report=job.report,
            workaround=selected.workaround,
            decompositions=decompositions,
            patches=patches,
            graph=graph,
        )
        selected.apply(context)
    return decompositions


@contextlib.contextmanager
def apply_passes(job: Job, *identifiers: str) -> Iterator[Decompositions]:
    """Apply the passes in order, yield their decompositions, and undo their patches on exit."""
    with PatchStack() as patches:
        yield install_passes(patches, job, *identifiers)
