"""Every entry of the operator table, and operators that decompose into them, with seeded random arguments.

Each case has separate parameters, named after it, and a squared error. So verifying a training step
covers the case's value and its gradient, and a mismatch names it. `OPERATORS` picks cases by a pattern.
"""

import math
import os
import random
import re

import torch
import torch.nn.functional as F
from torch import nn

BATCH_SIZE = 4
SHAPE, IMAGES, TOKENS = (4, 5, 6), (2, 4, 9, 8), (2, 2, 5, 4)


def cases(pick):
    """Yields (name, function, shapes). A function gets indices below 5 of SHAPE, then its parameters."""

    def flag():
        return pick.random() < 0.5

    def sizes(count, low, high):
        return [pick.randint(low, high) for _ in range(count)]

    def call(name, function, *shapes, **options):
        return name, lambda i, *x: function(*x, **options), shapes or [SHAPE]

    def tied(x):
        """With ties and exact zeros, where gradients differ most between frameworks."""
        return x - x.detach() + (x.detach() * 1.5).floor()

    for name in [
        "relu",
        "tanh",
        "sigmoid",
        "silu",
        "gelu",
        "mish",
        "hardswish",
        "hardsigmoid",
        "selu",
        "logsigmoid",
        "softsign",
    ]:
        yield call(name, getattr(F, name))
    for name in ["exp", "expm1", "sin", "cos", "erf", "neg", "square"]:
        yield call(name, getattr(torch, name))
    for function in (torch.log, torch.log1p, torch.sqrt, torch.rsqrt, torch.reciprocal):
        yield call(function.__name__, lambda x, f=function: f(x * x + 0.5))
    for function in (F.relu, F.relu6, F.hardtanh, F.leaky_relu, F.elu, torch.abs):
        yield call(f"{function.__name__} on its kinks", lambda x, f=function: f(tied(x)))
    yield call("gelu tanh", F.gelu, approximate="tanh")
    yield call("leaky_relu", F.leaky_relu, negative_slope=pick.random())
    yield call("elu", lambda x, alpha: F.elu(x * 60, alpha) / 60, alpha=pick.random())
    yield call("softplus", lambda x, beta: F.softplus(x * 60, beta) / 60, beta=1 + pick.random())
    yield call("prelu", F.prelu, SHAPE, (5,))
    yield call("glu", F.glu)
    yield call("clamp", lambda x, y: x.clamp(-1, 1) + x.clamp(min=y) + x.clamp_max(0.1), SHAPE, (6,))
    yield call(
        "clamp on its bounds", lambda x, y: tied(x).clamp(-1, 1) + tied(x).clamp(max=tied(y)), SHAPE, (6,)
    )
    yield call("rounding", lambda x: x * (x.sign() + x.floor() + x.ceil()))
    yield call("arithmetic", lambda x, y: (x + y) * y - 2 / (y * y + 1) + (1 - x) / 3, SHAPE, (5, 1))
    yield call("alpha", lambda x, y, a: x.add(y, alpha=a) * x.sub(y, alpha=a), SHAPE, (6,), a=pick.random())
    yield call("pow", lambda x, y: x**3 + (x * x + 1) ** y.tanh() + 2**x, SHAPE, SHAPE)
    yield call(
        "extremes", lambda x, y: tied(x).maximum(tied(y)) + 2 * torch.min(tied(x), tied(y)), SHAPE, (6,)
    )
    yield call("detach", lambda x: x * x.detach() + x * torch.no_grad()(torch.sin)(x))
    yield "integers", lambda i, x: x * ((i - 2) // 2 + (i - 2) % 3 + i / 2 + i.sum(1, True) * 0.1), [SHAPE]
    yield (
        "comparisons",
        lambda i, x: x * sum(c.float() for c in (i < 1, i <= 2, i > 3, i >= 1.5, i == 2, i != 4)),
        [SHAPE],
    )
    yield (
        "logic",
        lambda i, x: x * ((i > 1) & ~(i > 3) | (i == 0).any(1, True) * (i > 0).all(2, True)),
        [SHAPE],
    )
    yield "where", lambda i, x, y: torch.where(i > 2, x, y) + torch.where(i > 1, x, 0.5), [SHAPE, (6,)]
    yield (
        "masked_fill",
        lambda i, x: x.masked_fill((i > 2) & (torch.arange(6) > 0), -math.inf).softmax(-1),
        [SHAPE],
    )

    for function in (torch.sum, torch.mean, torch.amax, torch.amin, torch.var, torch.std, torch.logsumexp):
        options = {"dim": pick.sample([0, -2, 2], pick.randint(1, 2)), "keepdim": flag()}
        ties = tied if function in (torch.amax, torch.amin) else torch.clone
        yield call(function.__name__, lambda x, f=function, t=ties, **o: f(t(x), **o), **options)
    yield call(
        "whole reductions", lambda x: x.sum() / 9 + x.mean() + x.max() + x.min() + x.var(unbiased=False)
    )
    for function in (torch.max, torch.min):
        options = {"dim": pick.randint(-3, 2), "keepdim": flag()}
        yield call(function.__name__, lambda x, f=function, **o: torch.add(*f(tied(x), **o)), **options)
    yield call("argmax", lambda x: x * (x.argmax(1, True) + x.argmin(-1, True) + x.argmax() / 50))
    for function in (torch.cumsum, F.softmax, F.log_softmax):
        yield call(function.__name__, function, dim=pick.randint(-3, 2))
    for order in (1, 2, 3, math.inf):
        yield call(
            f"norm {order}", torch.linalg.vector_norm, ord=order, dim=pick.randint(0, 2), keepdim=flag()
        )
    yield (
        "normalize",
        lambda i, x: F.normalize(x, dim=-1) * (x * (i[..., :1] > 1)).norm(dim=-1, keepdim=True),
        [SHAPE],
    )
    yield call("cosine_similarity", F.cosine_similarity, SHAPE, SHAPE)

    yield call("reshapes", lambda x: x.permute(-1, 0, 1).flatten(1).unsqueeze(1).squeeze().t().reshape(2, -1))
    yield call("expand", lambda x: x[:, None].expand(2, -1, 3, -1, -1) + x.repeat(2, 1, 1, 1)[:, :, None])
    yield call(
        "slices",
        lambda x, start, step: x[-1, start:, :-1:step],
        start=pick.randint(-4, 3),
        step=pick.randint(1, 3),
    )
    yield call(
        "splits",
        lambda x: torch.cat([*x.chunk(3, -1), x.split([1, 5], 2)[1], torch.stack(x.unbind(1), 1)], 2),
    )
    yield call(
        "flip",
        lambda x, shift: x.flip(0, -1) + x.roll(shift, 1) + x.tril() + x.triu(1),
        shift=pick.randint(1, 4),
    )
    yield call(
        "repeat_interleave", torch.repeat_interleave, repeats=pick.randint(2, 3), dim=pick.randint(0, 2)
    )
    yield call("pad", F.pad, pad=sizes(4, -1, 2), value=pick.random())
    for mode in ("reflect", "replicate", "circular"):
        yield call(f"pad {mode}", F.pad, IMAGES, pad=sizes(4, 0, 2), mode=mode)
    for mode in ("nearest", "bilinear"):
        yield call(f"interpolate {mode}", F.interpolate, IMAGES, size=sizes(2, 5, 14), mode=mode)
    yield call(
        "interpolate smoothly", F.interpolate, IMAGES, size=sizes(2, 3, 7), mode="bicubic", antialias=True
    )
    yield call("pixel_shuffle", F.pixel_shuffle, IMAGES, upscale_factor=2)
    yield "index", lambda i, x: x[torch.arange(4), i[:, 0, 0]] + x[:, i[0, :2]].sum((1, 2)), [SHAPE]
    yield "index_select", lambda i, x: x.index_select(2, i[0, 0]), [SHAPE]
    yield "gather", lambda i, x: x.gather(1, i[:3, :4]) + x.gather(-1, i[:3, :4, :1]), [SHAPE]
    yield "embedding", lambda i, w: F.embedding(i, w) + F.embedding(i, w * w, padding_idx=2), [(5, 3)]
    yield (
        "one_hot",
        lambda i, x: x * (F.one_hot(i[..., 0], 6) + torch.zeros(SHAPE).scatter(2, i[..., 1:2], 2)),
        [SHAPE],
    )

    def assign(i, x, y):
        x = x.clone()
        x[:, 1], x[..., ::2] = y, x[..., 1::2] * 3
        x[1:3] *= 2
        x[i > 3] = 0.5
        return x

    yield "assignment", assign, [SHAPE, (6,)]

    yield call("linear", lambda x, w, b: F.linear(x, w, b) + F.linear(x[0], w), SHAPE, (3, 6), (3,))
    yield call("matmul", lambda x, y, v: x @ y + x @ y[0] + (x @ v)[..., None], SHAPE, (4, 6, 2), (6,))
    yield call("addmm", torch.addmm, (3,), (4, 5), (5, 3), beta=pick.random(), alpha=pick.random())
    yield call("einsum", lambda x, y: torch.einsum("bij,bkj->bik", x, y), SHAPE, SHAPE)
    for count in (1, 2, 3):
        options = {"stride": (2, 1, 3)[:count], "padding": (1, 2, 0)[:count], "dilation": (1, 2, 1)[:count]}
        shapes = (2, 4, 8, 7, 6)[: count + 2], (4, 1, 3, 2, 1)[: count + 2], (4,)
        yield call(f"depthwise{count}d", getattr(F, f"conv{count}d"), *shapes, groups=4, **options)

    def mix_layouts(x, weight, channel_scale, column_scale):
        """Every axis has size 4, so a broadcast along the wrong one would not raise an error."""
        y = (F.conv2d(x, weight) * channel_scale + x).tanh() * column_scale
        y = F.pad(F.conv2d(y, weight) - torch.arange(4.0).view(1, 4, 1, 1), (1, 0, 0, 2))
        return F.avg_pool2d(y, (3, 2), (1, 2))

    yield call("channels_last", mix_layouts, (4, 4, 4, 4), (4, 4, 1, 1), (1, 4, 1, 1), (4,))
    for count, trial in [(1, 0), (2, 0), (2, 1), (2, 2), (3, 0)]:
        groups, kernel, shape = (
            (1, 2, 4)[(count + trial) % 3],
            sizes(count, 1, 3),
            (2, 4, 9, 8, 7)[: count + 2],
        )
        options = {
            "stride": sizes(count, 1, 3),
            "padding": sizes(count, 0, 2),
            "dilation": sizes(count, 1, 2),
        }
        convolve, back = getattr(F, f"conv{count}d"), getattr(F, f"conv_transpose{count}d")
        yield call(
            f"conv{count}d {trial}",
            convolve,
            shape,
            (8, 4 // groups, *kernel),
            (8,),
            groups=groups,
            **options,
        )
        if count < 3 and trial < 2:
            options["output_padding"] = [pick.randrange(step) for step in options["stride"]]
            yield call(
                f"conv_transpose{count}d {trial}", back, shape, (4, 2, *kernel), groups=groups, **options
            )
        kernel = sizes(count, 2, 3)
        options = {"kernel_size": kernel, "stride": sizes(count, 1, 3), "padding": sizes(count, 0, 1)}
        pool = getattr(F, f"max_pool{count}d")
        gaps = sizes(count, 1, 1 + trial % 2)
        yield call(
            f"max_pool{count}d {trial}",
            lambda x, f=pool, **o: f(tied(x), **o),
            shape,
            dilation=gaps,
            ceil_mode=flag(),
            **options,
        )
        options |= {"divisor_override": 3} if trial == 2 else {}
        yield call(
            f"avg_pool{count}d {trial}",
            getattr(F, f"avg_pool{count}d"),
            shape,
            ceil_mode=flag(),
            count_include_pad=flag(),
            **options,
        )
        if not trial:
            yield call(
                f"adaptive_avg_pool{count}d",
                getattr(F, f"adaptive_avg_pool{count}d"),
                shape,
                output_size=sizes(count, 2, 4),
            )
    yield call("conv2d same", F.conv2d, IMAGES, (3, 4, 2, 3), padding="same")
    yield call("global pools", lambda x: F.adaptive_avg_pool2d(x, 1) + F.adaptive_max_pool2d(x, 1), IMAGES)

    yield call(
        "layer_norm",
        lambda x, w, b, eps: F.layer_norm(x, (5, 6), w, b, eps),
        SHAPE,
        (5, 6),
        (5, 6),
        eps=pick.random(),
    )
    yield call("layer_norm bare", lambda x, w: F.layer_norm(x, (6,)) + F.layer_norm(x, (6,), w), SHAPE, (6,))
    yield call(
        "group_norm",
        lambda x, w, b, eps: F.group_norm(x, 2, w, b, eps),
        IMAGES,
        (4,),
        (4,),
        eps=pick.random(),
    )
    yield call("rms_norm", lambda x, w: F.rms_norm(x, (6,), w, 1e-3), SHAPE, (6,))
    yield call("instance_norm", F.instance_norm, IMAGES)
    yield call("batch_norm", lambda x, w, b: F.batch_norm(x, None, None, w, b, True), IMAGES, (4,), (4,))
    yield call(
        "batch_norm frozen", lambda x, w: F.batch_norm(x, torch.ones(4), torch.ones(4) * 2, w), IMAGES, (4,)
    )

    attend, three = F.scaled_dot_product_attention, [TOKENS] * 3
    yield call("attention", attend, *three, scale=pick.random(), is_causal=flag())
    yield call("attention causal", attend, *three, is_causal=True)
    yield call("attention biased", attend, *three, (5, 5))
    yield call("attention grouped", attend, (2, 4, 5, 4), TOKENS, TOKENS, enable_gqa=True)
    yield (
        "attention masked",
        lambda i, *x: attend(*x, (i[:2, None, :, :5] > 1) & (i[:2, None, :, 5:] > 0)),
        three,
    )

    for reduction in ("mean", "sum", "none"):
        options = {
            "reduction": reduction,
            "ignore_index": pick.randint(0, 4),
            "label_smoothing": flag() * 0.1,
        }
        weights = sizes(5, 1, 3) if flag() else None

        def entropy(i, x, weights=weights, options=options):
            return F.cross_entropy(x, i[..., 0].flatten(), weights and x.new_tensor(weights), **options) / 4

        yield (
            f"cross_entropy {reduction}",
            entropy,
            [(20, 5)],
        )
    yield "cross_entropy by position", lambda i, x: F.cross_entropy(x, i[:, 0]), [SHAPE]
    yield (
        "cross_entropy soft",
        lambda i, x: F.cross_entropy(x, (i * 1.0).softmax(1), label_smoothing=0.1),
        [SHAPE],
    )
    for function in (F.mse_loss, F.l1_loss, F.smooth_l1_loss, F.huber_loss):
        yield call(function.__name__, function, SHAPE, SHAPE, reduction=pick.choice(["mean", "none"]))
    yield "binary_cross_entropy", lambda i, x: F.binary_cross_entropy(x.sigmoid(), i / 4), [SHAPE]
    yield (
        "binary_cross_entropy_with_logits",
        lambda i, x: F.binary_cross_entropy_with_logits(tied(x), i / 4),
        [SHAPE],
    )
    yield "kl_div", lambda i, x: F.kl_div(x.log_softmax(1), i / 4, reduction="batchmean"), [SHAPE]


class Cases(nn.Module):
    def __init__(self):
        super().__init__()
        everything = cases(random.Random(torch.initial_seed()))
        self.cases = [case for case in everything if re.search(os.environ.get("OPERATORS", ""), case[0])]
        for name, _, shapes in self.cases:
            self.add_module(name, nn.ParameterList(torch.randn(shape) for shape in shapes))
        self.norm = nn.BatchNorm1d(5, momentum=0.3)

    def forward(self, index):
        outputs = [function(index, *getattr(self, name)) for name, function, _ in self.cases]
        return [*outputs, self.norm(index.float())]


def model():
    return Cases()


def data():
    return torch.randint(5, (48, *SHAPE[1:])), torch.rand(48)


def loss(outputs, target):
    mean = target.mean()
    return sum((y.flatten() - mean * torch.arange(y.numel()).cos() - 2).square().mean() for y in outputs)
