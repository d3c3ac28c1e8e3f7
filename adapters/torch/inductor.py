"""What the backends on Inductor share: its C++ toolchain, its fallback operators, and their passes."""

import contextlib
import random
from collections.abc import Iterator
from operator import attrgetter
from typing import Any

import torch
import torch._inductor.compile_fx
from torch._inductor import codecache, ir
from torch._inductor.codegen.cpp import CppKernel
from torch._inductor.virtualized import V
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx import Graph, GraphModule
from torch.fx.experimental.symbolic_shapes import ShapeEnv

from ..backend import Program
from ..errors import Unsupported
from ..gpu import require_capability
from ..job import Job
from .capture import capture
from .device import configure_device
from .dynamic_shapes.sizes import SymbolicSizes
from .functional_graph import Tensors
from .kernels.operators import NAMESPACE
from .kernels.recurrence import NeedsUnrolling
from .passes.context import Decompositions
from .passes.patching import PatchStack, get_patch_target, patch_attribute
from .passes.registry import PASSES, apply_passes, install_passes

# The manifest's variants. The first three select the pass with the same identifier.
ALTERNATE_MATMUL_LIBRARY = "alternate_matmul_library"
MATH_ATTENTION = "math_attention"
CONTIGUOUS_LAYOUT = "contiguous_layout"
NO_WINOGRAD = "no_winograd"
RECURRENT_OPERATORS = "recurrent_operators"
TRACE_PASSES = ("early_token_reduction", "native_upsampling")
GRAPH_PASSES = (
    "fused_cross_entropy",
    "inline_exponentials",
    "pointwise_max_pool_gradient",
    "channels_last_group_norm",
    "fastest_bilinear_gradient",
    "hashed_dropout",
    "blocked_sums",
    "hoisted_invariants",
)
MAX_CACHED_ELEMENTS = 100_000  # of a graph's constants, which the cache's key holds as Python lists
TRITON_MIN_CAPABILITY = (7, 0)  # Inductor raises `GPUTooOldForTriton` below it


@contextlib.contextmanager
def configure_inductor(job: Job) -> Iterator[None]:
    """Store precompiled headers in the toolchain directory, and add to `job.fallbacks`."""
    configure_device(job.device, job.config.precision)
    if job.device == "cuda":
        require_capability("Triton", TRITON_MIN_CAPABILITY)
    create_kernel = get_patch_target(ir.FallbackKernel, "create").__func__

    def record_fallback(kernel_class: type, operator: Any, *args: Any, **kwargs: Any) -> Any:
        if getattr(operator, "namespace", None) != NAMESPACE:  # those of `kernels/` are workarounds
            job.fallbacks.add(str(getattr(operator, "overloadpacket", operator)))
        return create_kernel(kernel_class, operator, *args, **kwargs)

    # In /tmp, the headers would make a cold start depend on earlier runs.
    header_directory = job.workspace.toolchain_directory / "headers"
    with (
        patch_attribute(codecache, "_HEADER_DIR", str(header_directory)),
        patch_attribute(codecache, "_HEADER_LOCK_DIR", str(header_directory / "locks")),
        patch_attribute(ir.FallbackKernel, "create", classmethod(record_fallback)),
    ):
        yield


def compile_static_graph(job: Job, graph: GraphModule, example: Tensors) -> Program:
    """Inductor 2.16 bypasses its caches unless the arguments are fake tensors that have a `ShapeEnv`."""
    constants = [attrgetter(node.target)(graph) for node in graph.graph.find_nodes(op="get_attr")]
    element_count = sum(constant.numel() for constant in constants if torch.is_tensor(constant))
    if not job.config.is_training or element_count > MAX_CACHED_ELEMENTS:  # inference has constant weights
        return torch._inductor.compile(graph, list(example))
    fake_mode = FakeTensorMode(shape_env=ShapeEnv(), allow_non_fake_inputs=True)
    fake_example = [fake_mode.from_tensor(tensor, static_shapes=True) for tensor in example]
    # The key of AOTAutograd's cache omits the values of constants. That of Inductor's includes them.
    with torch._functorch.config.patch({"enable_autograd_cache": False} if constants else {}):
        return torch._inductor.compile(graph, fake_example)


def create_trivial_graph(device: str) -> tuple[GraphModule, Tensors]:
    """Return a graph that no cache holds, and example arguments for it."""
    offset = random.random()
    return torch.fx.symbolic_trace(lambda x: (x.sin() + offset,)), (torch.ones(64, device=device),)


def start_up(job: Job) -> None:
    """Compile once, which probes the processor and precompiles headers."""
    with configure_inductor(job):
        torch._inductor.compile(*create_trivial_graph(job.device))


@contextlib.contextmanager
def capture_with_passes(
    job: Job, sizes: SymbolicSizes | None = None, runs_python: bool = False
) -> Iterator[tuple[GraphModule, Tensors]]:
    """Yield the captured step with the passes for `job.variant`. Compile it inside the `with` block.

    With `runs_python`, the program may call the operators in `kernels/`, and overwrite its state.
    """
    has_passes = job.device == "cpu" and job.config.precision == "fp32"
    has_passes = has_passes and torch.backends.mkldnn.is_available()
    if job.variant and not has_passes:
        raise Unsupported("its variants are for float32 products on a CPU")
    with PatchStack() as patches:
        if has_passes:
            captured = _capture_for_cpu(job, sizes, runs_python, patches)
        else:
            captured = capture(job, job.device, sizes=sizes)
        with suppress_summation_guards() if sizes else contextlib.nullcontext():
            yield captured


def _capture_for_cpu(
    job: Job, sizes: SymbolicSizes | None, runs_python: bool, patches: PatchStack
) -> tuple[GraphModule, Tensors]:
    """The passes that edit the graph leave their patches on `patches`."""
    trace_passes = list(TRACE_PASSES)
    if job.variant == MATH_ATTENTION:
        _require_operator(capture(job, job.device)[0].graph, "scaled_dot_product")
        trace_passes.append(MATH_ATTENTION)

    def rewrite_graph(graph: Graph) -> Decompositions:
        identifiers = _select_graph_passes(job.variant, graph, runs_python)
        return install_passes(patches, job, *identifiers, graph=graph)

    if runs_python:
        with contextlib.suppress(NeedsUnrolling), apply_passes(job, *trace_passes, RECURRENT_OPERATORS):
            return capture(job, job.device, sizes=sizes, rewrite_graph=rewrite_graph)
        job.workarounds.discard(PASSES[RECURRENT_OPERATORS].workaround)
    with apply_passes(job, *trace_passes):
        return capture(job, job.device, sizes=sizes, rewrite_graph=rewrite_graph)


def _select_graph_passes(variant: str, graph: Graph, runs_python: bool) -> list[str]:
    if variant in (CONTIGUOUS_LAYOUT, NO_WINOGRAD):
        _require_operator(graph, "convolution")
    has_winograd = runs_python and variant != NO_WINOGRAD
    return [
        *(["in_place_update"] if runs_python else []),
        *GRAPH_PASSES,
        ALTERNATE_MATMUL_LIBRARY if variant == ALTERNATE_MATMUL_LIBRARY else "fastest_matmul_library",
        "fastest_convolution_with_winograd" if has_winograd else "fastest_convolution",
        CONTIGUOUS_LAYOUT if variant == CONTIGUOUS_LAYOUT else "channels_last",
    ]


@contextlib.contextmanager
def suppress_summation_guards() -> Iterator[None]:
    """Inductor 2.16 guards on whether a sum has over 4096 terms, which padded batches often straddle.

    That only selects cascade summation, and both loops are correct for any size.
    """
    needs_cascade = get_patch_target(CppKernel, "need_use_acc_helper")

    def evaluate_hint(*args: Any, **kwargs: Any) -> Any:
        with V.graph.sizevars.shape_env.suppress_guards():
            return needs_cascade(*args, **kwargs)

    with patch_attribute(CppKernel, "need_use_acc_helper", evaluate_hint):
        yield


def _require_operator(graph: Graph, operator_name: str) -> None:
    """Raise `Unsupported` for a variant that would change nothing, which saves a compilation."""
    if not any(operator_name in str(node.target) for node in graph.nodes):
        raise Unsupported(f"the step has no {operator_name}")
