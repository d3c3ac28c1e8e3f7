"""The suite's residual network and language model in Keras, with its optimizers, under `tf.function`."""

import keras
import numpy as np
import tensorflow as tf
from keras import layers, ops

from .native_models import get_axis_order, get_initial_weights, write_comparison

# By the name of a Keras variable: that of PyTorch's tensor.
TENSOR_NAMES = {
    "kernel": "weight",
    "embeddings": "weight",
    "gamma": "weight",
    "beta": "bias",
    "bias": "bias",
    "moving_mean": "running_mean",
    "moving_variance": "running_var",
}
WIDTH = 192
HEAD_COUNT = 6
CONTEXT_LENGTH = 128
VOCABULARY_SIZE = 4096


def convolve(x, convolution, norm, width, kernel_size=3, stride=1):
    if stride > 1 and kernel_size > 1:  # "same" would pad only the end
        x = layers.ZeroPadding2D(kernel_size // 2)(x)
    padding = "same" if stride == 1 else "valid"
    x = layers.Conv2D(width, kernel_size, stride, padding, use_bias=False, name=convolution)(x)
    return layers.BatchNormalization(momentum=0.9, epsilon=1e-5, name=norm)(x)


def create_residual(batch_size):
    images = keras.Input((32, 32, 3), batch_size)
    x = ops.relu(convolve(images, "0", "1", 32))
    for block, width in enumerate([32, 32, 64, 64, 128, 128], 3):
        stride = width // x.shape[-1]
        hidden = ops.relu(convolve(x, f"{block}.body.0", f"{block}.body.1", width, stride=stride))
        if stride > 1:
            x = convolve(x, f"{block}.shortcut.0", f"{block}.shortcut.1", width, 1, stride)
        x = ops.relu(convolve(hidden, f"{block}.body.3", f"{block}.body.4", width) + x)
    logits = layers.Dense(10, name="11")(layers.GlobalAveragePooling2D()(x))
    return keras.Model(images, logits), keras.optimizers.SGD(0.05, momentum=0.9)


class TiedEmbedding(layers.Layer):
    def build(self, _):
        self.embeddings = self.add_weight((VOCABULARY_SIZE, WIDTH), name="embeddings")
        self.positions = self.add_weight((CONTEXT_LENGTH, WIDTH), name="positions")

    def call(self, x, is_output=False):
        if is_output:
            return tf.matmul(x, self.embeddings, transpose_b=True)
        return tf.gather(self.embeddings, x) + self.positions


def create_language_model(batch_size):
    def normalize(x, name):
        return layers.LayerNormalization(epsilon=1e-5, name=name)(x)

    tokens = keras.Input((CONTEXT_LENGTH,), batch_size, "int64")
    embedding = TiedEmbedding(name="embedding")
    x = embedding(tokens)
    for block in (f"blocks.{index}" for index in range(3)):
        qkv = layers.Dense(3 * WIDTH, use_bias=False, name=f"{block}.qkv.1")(normalize(x, f"{block}.qkv.0"))
        parts = (ops.reshape(part, (*tokens.shape, HEAD_COUNT, -1)) for part in ops.split(qkv, 3, -1))
        heads = ops.dot_product_attention(*parts, is_causal=True)
        x += layers.Dense(WIDTH, name=f"{block}.projection")(ops.reshape(heads, x.shape))
        hidden = layers.Dense(4 * WIDTH, "gelu", name=f"{block}.mlp.1")(normalize(x, f"{block}.mlp.0"))
        x += layers.Dense(WIDTH, name=f"{block}.mlp.3")(hidden)
    logits = embedding(normalize(x, "blocks.3"), is_output=True)
    epsilon = 1e-8 * 0.05**0.5  # Keras adds it before the bias correction, and PyTorch after
    optimizer = keras.optimizers.AdamW(3e-4, 0.1, beta_2=0.95, epsilon=epsilon, global_clipnorm=1)
    return keras.Model(tokens, logits), optimizer


class NativeStep:
    def __init__(self, job, jit_compile):
        self.is_residual = job.workspace.workload_file.stem == "residual"
        create = create_residual if self.is_residual else create_language_model
        self.model, self.optimizer = create(job.spec.batch_size)
        self.optimizer.build(self.model.trainable_variables)
        self.variables = {
            f"{layer.name}.{TENSOR_NAMES[variable.name]}"
            if variable.name in TENSOR_NAMES
            else variable.name: variable
            for layer in self.model.layers
            for variable in layer.weights
        }
        for name, array in get_initial_weights(job).items():
            self.variables[name].assign(array.transpose(get_axis_order(name, array.ndim)))
        self.function = tf.function(self.train, autograph=False, jit_compile=jit_compile)

    def train(self, inputs, targets):
        with tf.GradientTape() as tape:
            logits = self.model(inputs, training=True)
            loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(targets, logits))
        gradients = tape.gradient(loss, self.model.trainable_variables)
        if self.is_residual:  # PyTorch's weight decay passes through the momentum, and that of Keras does not
            gradients = [g + 5e-4 * w for g, w in zip(gradients, self.model.trainable_variables, strict=True)]
        else:  # the lookup makes the tied embedding's gradient an `IndexedSlices`, which has every row
            gradients = list(map(tf.convert_to_tensor, gradients))
        self.optimizer.apply(gradients)
        return loss

    def put(self, inputs, targets):
        return tf.constant(inputs.transpose(0, 2, 3, 1) if self.is_residual else inputs), tf.constant(targets)

    def __call__(self, inputs, targets):
        return self.function(inputs, targets)

    def wait(self):
        """On the CPU, a call returns when it has finished."""

    def get_weights(self):
        return {
            name: variable.numpy().transpose(np.argsort(get_axis_order(name, variable.ndim)))
            for name, variable in self.variables.items()
        }


def compare(job):
    tf.config.set_visible_devices([], "GPU")
    entries = {"tensorflow-graph": "tensorflow.function:Graph", "tensorflow-xla": "tensorflow.function:Xla"}
    steps = {"tf.function": NativeStep(job, False), "jit_compile": NativeStep(job, True)}
    write_comparison(job, entries, steps)
