"""Compares the operators and rewrites for Inductor on a CPU with PyTorch in float64.

Prints, by the name of each case, its largest relative error and whether its pass changed it, as JSON.
"""

import copy
import functools
import json
import math
from types import SimpleNamespace

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils._pytree import tree_leaves

from adapters.job import BuildReport
from adapters.spec import ModelProperties
from adapters.torch.functional_graph import trace_graph
from adapters.torch.kernels import selection, winograd
from adapters.torch.kernels.compilation import get_lane_count
from adapters.torch.passes.cpu import convolutions
from adapters.torch.passes.patching import PatchStack
from adapters.torch.passes.registry import install_passes

CASES = {}
LANE_COUNT = get_lane_count()


def add_case(name, pass_name, function, *inputs):
    """An input is a tensor or a shape. `function` may be a module."""
    tensors = [each if torch.is_tensor(each) else torch.randn(each) for each in inputs]
    CASES[name] = functools.partial(run_case, pass_name, function, tensors)


def differentiate(function, inputs):
    """Return the outputs, and the gradients of a weighted sum of them."""
    inputs = [each.detach().requires_grad_(each.is_floating_point()) for each in inputs]
    parameters = list(function.parameters()) if isinstance(function, nn.Module) else []
    outputs = tree_leaves(function(*inputs))
    weights = [torch.arange(each.numel(), dtype=each.dtype).cos().view(each.shape) for each in outputs]
    primals = [each for each in (*inputs, *parameters) if each.requires_grad]
    return [*outputs, *torch.autograd.grad(outputs, primals, weights)]


def measure_error(actual, expected):
    """Infinities and NaN must agree exactly."""
    is_finite = expected.isfinite()
    if actual.shape != expected.shape or not actual.double()[~is_finite].allclose(
        expected[~is_finite], equal_nan=True
    ):
        return math.inf
    error = (actual - expected)[is_finite].norm() / expected[is_finite].norm().clamp(min=1e-30)
    return error.nan_to_num(math.inf).item()


def run_case(pass_name, function, inputs):
    job = SimpleNamespace(
        config=None, spec=SimpleNamespace(properties=ModelProperties()), report=BuildReport()
    )
    with PatchStack() as patches:
        if pass_name in ("recurrent_operators", "early_token_reduction"):
            install_passes(patches, job, pass_name)
            results, is_applied = differentiate(function, inputs), bool(job.report.workarounds)
        else:
            install_passes(patches, job, "native_upsampling")
            graph = trace_graph(lambda *tensors: differentiate(function, tensors), tuple(inputs))
            original_code = trace_graph(graph, tuple(inputs)).code
            decompositions = install_passes(patches, job, pass_name, graph=graph.graph)
            graph.recompile()
            graph = trace_graph(graph, tuple(inputs), decompositions)
            results, is_applied = graph(*inputs), graph.code != original_code
    reference = copy.deepcopy(function).double() if isinstance(function, nn.Module) else function
    expected = differentiate(
        reference, [each.double() if each.is_floating_point() else each for each in inputs]
    )
    errors = [measure_error(*pair) for pair in zip(results, expected, strict=True)]
    return {"error": max(errors), "is_applied": is_applied}


def create_image(*shape):
    return torch.randn(shape).contiguous(memory_format=torch.channels_last)


def add_convolution_cases():
    for name, batch_size, height, width in [
        ("one_tile", 1, 3, 2),
        ("ragged", 2, 9, 14),
        ("chunks", 37, 16, 16),
    ]:
        image = create_image(batch_size, LANE_COUNT, height, width)
        weight_shape = (2 * LANE_COUNT, LANE_COUNT, 3, 3)
        convolve = functools.partial(F.conv2d, padding=1)
        add_case(
            f"winograd_{name}",
            "fastest_convolution_with_winograd",
            convolve,
            image,
            weight_shape,
            weight_shape[:1],
        )
    for name, options in {
        "strided": {"stride": 2, "padding": 1},
        "unpadded": {},
        "dilated": {"dilation": 2},
    }.items():
        convolve = functools.partial(F.conv2d, **options)
        shapes = (2, LANE_COUNT, 12, 12), (LANE_COUNT, LANE_COUNT, 3, 3)
        add_case(f"declined_winograd_{name}", "fastest_convolution_with_winograd", convolve, *shapes)
    convolve = functools.partial(F.conv2d, stride=(2, 1), padding=(1, 2))
    add_case("matmul_few_windows", "fastest_convolution", convolve, (2, 5, 4, 3), (16, 5, 3, 2), (16,))
    add_case(
        "matmul_patches",
        "fastest_convolution",
        functools.partial(F.conv2d, stride=4),
        (2, 3, 16, 18),
        (4, 3, 4, 4),
    )


def add_image_cases():
    tied = create_image(2, 8, 6, 8).round()
    add_case("max_pool_ties", "pointwise_max_pool_gradient", lambda x: F.max_pool2d(x, (3, 2)), tied)
    add_case(
        "max_pool_nan",
        "pointwise_max_pool_gradient",
        lambda x: F.max_pool2d(x, 2),
        tied.where(tied < 2, math.nan),
    )
    add_case(
        "declined_max_pool_overlap", "pointwise_max_pool_gradient", lambda x: F.max_pool2d(x, 2, 1), tied
    )
    add_case("declined_max_pool_remainder", "pointwise_max_pool_gradient", lambda x: F.max_pool2d(x, 4), tied)
    image = create_image(3, 12, 5, 7) + 4
    add_case(
        "group_norm",
        "channels_last_group_norm",
        lambda x, *affine: F.group_norm(x, 3, *affine),
        image,
        (12,),
        (12,),
    )
    add_case("group_norm_without_affine", "channels_last_group_norm", lambda x: F.group_norm(x, 12), image)
    for name, options in {
        "scale": {"scale_factor": 1.7},
        "corners": {"size": (9, 4), "align_corners": True},
    }.items():
        interpolate = functools.partial(F.interpolate, mode="bilinear", **options)
        add_case(f"bilinear_{name}", "fastest_bilinear_gradient", interpolate, image)


def add_loss_cases():
    for reduction in ("mean", "sum", "none"):
        for shape in [(6, 5), (2, 5, 3, 4)]:
            loss = functools.partial(F.cross_entropy, reduction=reduction, ignore_index=1)
            targets = torch.arange(math.prod(shape) // 5).remainder(5).view(shape[0], *shape[2:])
            add_case(f"cross_entropy_{reduction}_{len(shape)}d", "fused_cross_entropy", loss, shape, targets)
    targets = torch.tensor([0, 2, 2, 4])
    add_case(
        "declined_cross_entropy_smoothed",
        "fused_cross_entropy",
        functools.partial(F.cross_entropy, label_smoothing=0.1),
        (4, 5),
        targets,
    )
    add_case(
        "declined_cross_entropy_weighted",
        "fused_cross_entropy",
        lambda x, y: F.cross_entropy(x, y, torch.arange(5, dtype=x.dtype)),
        (4, 5),
        targets,
    )
    add_case(
        "declined_softmax_over_batch",
        "fused_cross_entropy",
        lambda x, y: F.nll_loss(x.log_softmax(0), y),
        (4, 5),
        targets,
    )


def add_activation_cases():
    functions = {"tanh": torch.tanh, "sigmoid": torch.sigmoid, "silu": F.silu, "gelu": F.gelu}
    functions["gelu_tanh"] = functools.partial(F.gelu, approximate="tanh")
    for name, function in functions.items():
        add_case(f"{name}_range", "inline_exponentials", function, torch.linspace(-4, 4, 801))
        add_case(f"{name}_tiny", "inline_exponentials", function, torch.linspace(-1e-6, 1e-6, 9))
        add_case(
            f"{name}_extreme",
            "inline_exponentials",
            function,
            torch.tensor([-1e4, -100, 0.5, 100, 1e4, math.nan]),
        )


def add_token_cases():
    def add(name, function):
        add_case(
            name,
            "early_token_reduction",
            lambda x, w: function(x, lambda y: F.linear(y, w)),
            (3, 5, 4),
            (4, 4),
        )

    def scale_gradient(x, linear):
        hidden = linear(x)
        hidden.register_hook(lambda grad: 2 * grad)
        return hidden[:, 0]

    def overwrite_operand(x, linear):
        with torch.no_grad():
            hidden = linear(operand := x.clone())
        operand.mul_(2)
        return hidden[:, 0] + operand[:, 1] + linear(x).sum(1)

    add("class_token", lambda x, linear: F.layer_norm(x + linear(F.gelu(linear(x))), [4])[:, 0])
    add("last_token", lambda x, linear: F.dropout(linear(x), 0.5, training=False)[:, -1, :])
    add("token_mean", lambda x, linear: (x + linear(x.tanh())).mean(dim=1))
    add("declined_mean_of_activation", lambda x, linear: F.relu(linear(x)).mean(1))
    add("declined_mean_of_features", lambda x, linear: linear(x).mean(2))
    add("declined_norm_over_tokens", lambda x, linear: F.layer_norm(linear(x), [5, 4])[:, 0])
    add("declined_broadcast", lambda x, linear: (linear(x) + x[:, :1])[:, 2])
    add("declined_change_in_place", lambda x, linear: F.relu(linear(x), inplace=True)[:, 0])
    add("declined_hook", scale_gradient)
    add("declined_overwritten_operand", overwrite_operand)


def add_recurrent_cases():
    options = {"num_layers": 2, "bidirectional": True, "batch_first": True}
    add_case("lstm", "recurrent_operators", nn.LSTM(5, 6, **options), (3, 4, 5))
    add_case("lstm_unbatched_without_bias", "recurrent_operators", nn.LSTM(5, 6, bias=False), (4, 5))
    add_case("gru", "recurrent_operators", nn.GRU(5, 11, **options), (3, 4, 5), (4, 3, 11))
    add_case("gru_one_step_without_bias", "recurrent_operators", nn.GRU(5, 11, bias=False), (1, 1, 5))
    add_case("rnn", "recurrent_operators", nn.RNN(5, 6, nonlinearity="relu"), (4, 2, 5))
    add_case("declined_lstm_projection", "recurrent_operators", nn.LSTM(5, 6, proj_size=3), (4, 2, 5))


def rank_last_first(candidates, args):
    return {name: 2**-index for index, name in enumerate(candidates)}


if __name__ == "__main__":
    torch.manual_seed(0)
    selection._time_candidates = rank_last_first
    convolutions.MIN_WINOGRAD_FLOPS = convolutions.MIN_WINOGRAD_CHANNELS = winograd.CHUNK_BYTES = 0
    add_convolution_cases()
    add_image_cases()
    add_loss_cases()
    add_activation_cases()
    add_token_cases()
    add_recurrent_cases()
    print(json.dumps({name: run() for name, run in CASES.items()}))
