"""The suite's residual network and language model in plain JAX, with channels-last images."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from .native_models import get_axis_order, get_initial_weights, write_comparison

BLOCK_STRIDES = (1, 1, 2, 1, 2, 1)
LAYER_COUNT = 3
HEAD_COUNT = 6


def compute_cross_entropy(logits, labels):
    label_logits = jnp.take_along_axis(logits, labels[..., None], -1)[..., 0]
    return (jax.nn.logsumexp(logits, -1) - label_logits).mean()


def apply_dense(weights, name, x):
    x = x @ weights[f"{name}.weight"]
    return x + weights[f"{name}.bias"] if f"{name}.bias" in weights else x


def compute_residual_loss(weights, statistics, images, labels):
    statistics = dict(statistics)

    def convolve(x, convolution, norm, stride=1):
        kernel = weights[f"{convolution}.weight"]
        margins = [(len(kernel) // 2,) * 2] * 2
        layouts = ("NHWC", "HWIO", "NHWC")
        x = lax.conv_general_dilated(x, kernel, (stride, stride), margins, dimension_numbers=layouts)
        mean, var = x.mean((0, 1, 2)), x.var((0, 1, 2))
        for name, value in {f"{norm}.running_mean": mean, f"{norm}.running_var": var}.items():
            statistics[name] = 0.9 * statistics[name] + 0.1 * value
        return (x - mean) * (lax.rsqrt(var + 1e-5) * weights[f"{norm}.weight"]) + weights[f"{norm}.bias"]

    x = jax.nn.relu(convolve(images, "0", "1"))
    for block, stride in enumerate(BLOCK_STRIDES, 3):
        hidden = jax.nn.relu(convolve(x, f"{block}.body.0", f"{block}.body.1", stride))
        if stride > 1:
            x = convolve(x, f"{block}.shortcut.0", f"{block}.shortcut.1", stride)
        x = jax.nn.relu(convolve(hidden, f"{block}.body.3", f"{block}.body.4") + x)
    return compute_cross_entropy(apply_dense(weights, "11", x.mean((1, 2))), labels), statistics


def train_residual(state, images, labels):
    weights, statistics, momenta = state
    differentiate = jax.value_and_grad(compute_residual_loss, has_aux=True)
    (loss, statistics), gradients = differentiate(weights, statistics, images, labels)
    momenta = jax.tree.map(lambda m, g, w: 0.9 * m + g + 5e-4 * w, momenta, gradients, weights)
    return (jax.tree.map(lambda w, m: w - 0.05 * m, weights, momenta), statistics, momenta), loss


def compute_language_model_loss(weights, tokens, next_tokens):
    def normalize(name, x):
        return jax.nn.standardize(x, epsilon=1e-5) * weights[f"{name}.weight"] + weights[f"{name}.bias"]

    x = weights["embedding.weight"][tokens] + weights["positions"]
    for block in (f"blocks.{index}" for index in range(LAYER_COUNT)):
        qkv = apply_dense(weights, f"{block}.qkv.1", normalize(f"{block}.qkv.0", x))
        query, key, value = (part.reshape(*tokens.shape, HEAD_COUNT, -1) for part in jnp.split(qkv, 3, -1))
        heads = jax.nn.dot_product_attention(query, key, value, is_causal=True)
        x += apply_dense(weights, f"{block}.projection", heads.reshape(x.shape))
        hidden = apply_dense(weights, f"{block}.mlp.1", normalize(f"{block}.mlp.0", x))
        x += apply_dense(weights, f"{block}.mlp.3", jax.nn.gelu(hidden, approximate=False))
    logits = normalize(f"blocks.{LAYER_COUNT}", x) @ weights["embedding.weight"].T
    return compute_cross_entropy(logits, next_tokens)


def train_language_model(state, tokens, next_tokens):
    weights, means, squares, count = state
    loss, gradients = jax.value_and_grad(compute_language_model_loss)(weights, tokens, next_tokens)
    norm = jnp.sqrt(sum(jnp.sum(gradient**2) for gradient in gradients.values()))
    gradients = jax.tree.map(lambda g: g / jnp.maximum(norm, 1), gradients)
    count += 1
    means = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, means, gradients)
    squares = jax.tree.map(lambda v, g: 0.95 * v + 0.05 * g * g, squares, gradients)

    def update(weight, mean, square):
        direction = mean / (1 - 0.9**count) / (jnp.sqrt(square / (1 - 0.95**count)) + 1e-8)
        return weight - 3e-4 * (direction + 0.1 * weight)

    return (jax.tree.map(update, weights, means, squares), means, squares, count), loss


class NativeStep:
    def __init__(self, job):
        tensors = {
            name: jnp.array(array.transpose(get_axis_order(name, array.ndim)))
            for name, array in get_initial_weights(job).items()
        }
        weights = {name: tensors.pop(name) for name in job.spec.trained}
        first_slots, second_slots = (jax.tree.map(jnp.zeros_like, weights) for _ in range(2))
        self.is_residual = job.workspace.workload_file.stem == "residual"
        if self.is_residual:
            self.state = weights, tensors, first_slots
        else:
            self.state = weights, first_slots, second_slots, jnp.zeros((), jnp.int32)
        self.train = jax.jit(train_residual if self.is_residual else train_language_model, donate_argnums=0)

    def put(self, inputs, targets):
        return jnp.array(inputs.transpose(0, 2, 3, 1) if self.is_residual else inputs), jnp.array(targets)

    def __call__(self, inputs, targets):
        self.state, loss = self.train(self.state, inputs, targets)
        return loss

    def wait(self):
        jax.block_until_ready(self.state)

    def get_weights(self):
        tensors = self.state[0] | self.state[1] if self.is_residual else self.state[0]
        return {
            name: np.array(tensor).transpose(np.argsort(get_axis_order(name, tensor.ndim)))
            for name, tensor in tensors.items()
        }


def compare(job):
    write_comparison(job, {"jax-jit": "jax.jit:Jit"}, {"jax.jit": NativeStep(job)})
