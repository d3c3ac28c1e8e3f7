"""The suite's residual network and language model in `megengine.module`, with MegEngine's optimizers."""

import itertools

import megengine
import megengine.functional as F
import megengine.module as M
import numpy as np
from megengine import optimizer
from megengine.autodiff import GradManager
from megengine.jit import trace

from .native_models import get_initial_weights, write_comparison

WIDTH = 192
HEAD_COUNT = 6
CONTEXT_LENGTH = 128
VOCABULARY_SIZE = 4096


def create_convolution(input_width, width, kernel_size=3, stride=1):
    return M.Conv2d(input_width, width, kernel_size, stride, kernel_size // 2, bias=False), M.BatchNorm2d(
        width
    )


class ResidualBlock(M.Module):
    def __init__(self, input_width, width):
        super().__init__()
        stride = width // input_width
        first, second = (
            create_convolution(input_width, width, stride=stride),
            create_convolution(width, width),
        )
        self.body = M.Sequential(*first, M.ReLU(), *second)
        self.shortcut = M.Identity()
        if stride > 1:
            self.shortcut = M.Sequential(*create_convolution(input_width, width, 1, stride))

    def forward(self, features):
        return F.relu(self.body(features) + self.shortcut(features))


class SpatialMean(M.Module):
    def forward(self, features):
        return F.flatten(features, 2).mean(2)


def create_residual():
    blocks = itertools.starmap(ResidualBlock, itertools.pairwise([32, 32, 32, 64, 64, 128, 128]))
    head = [SpatialMean(), M.Identity(), M.Linear(128, 10)]  # at the indices of PyTorch's layers
    model = M.Sequential(*create_convolution(3, 32), M.ReLU(), *blocks, *head)
    return model, optimizer.SGD(model.parameters(), lr=0.05, momentum=0.9, weight_decay=5e-4)


class TransformerBlock(M.Module):
    def __init__(self):
        super().__init__()
        self.qkv = M.Sequential(M.LayerNorm(WIDTH), M.Linear(WIDTH, 3 * WIDTH, bias=False))
        self.projection = M.Linear(WIDTH, WIDTH)
        self.mlp = M.Sequential(
            M.LayerNorm(WIDTH), M.Linear(WIDTH, 4 * WIDTH), M.GELU(), M.Linear(4 * WIDTH, WIDTH)
        )

    def forward(self, hidden, mask):
        qkv = self.qkv(hidden).reshape(-1, CONTEXT_LENGTH, 3, HEAD_COUNT, WIDTH // HEAD_COUNT)
        qkv = qkv.transpose(2, 0, 3, 1, 4)
        scores = F.matmul(qkv[0], qkv[1], transpose_b=True) * (WIDTH // HEAD_COUNT) ** -0.5
        heads = F.matmul(F.softmax(scores + mask, 3), qkv[2])
        hidden = hidden + self.projection(F.flatten(heads.transpose(0, 2, 1, 3), 2))
        return hidden + self.mlp(hidden)


class LanguageModel(M.Module):
    def __init__(self):
        super().__init__()
        self.embedding = M.Embedding(VOCABULARY_SIZE, WIDTH)
        self.positions = megengine.Parameter(np.zeros((CONTEXT_LENGTH, WIDTH), np.float32))
        self.blocks = [*(TransformerBlock() for _ in range(3)), M.LayerNorm(WIDTH)]
        self.mask = megengine.Tensor(np.triu(np.full((CONTEXT_LENGTH,) * 2, -np.inf, np.float32), 1))

    def forward(self, tokens):
        hidden = self.embedding(tokens) + self.positions
        for block in self.blocks[:-1]:
            hidden = block(hidden, self.mask)
        return F.linear(self.blocks[-1](hidden).reshape(-1, WIDTH), self.embedding.weight)


def create_language_model():
    model = LanguageModel()
    return model, optimizer.AdamW(model.parameters(), lr=3e-4, betas=(0.9, 0.95), weight_decay=0.1)


class NativeStep:
    def __init__(self, job, is_traced):
        self.is_residual = job.workspace.workload_file.stem == "residual"
        self.model, self.optimizer = create_residual() if self.is_residual else create_language_model()
        self.initial_weights = get_initial_weights(job)
        self.tensors = dict(self.model.named_tensors())
        for name, array in self.initial_weights.items():
            self.tensors[name][...] = array.reshape(self.tensors[name].shape)
        self.manager = GradManager().attach(self.model.parameters())
        self.function = trace(self.train, symbolic=True, symbolic_shape=False) if is_traced else self.train

    def train(self, inputs, targets):
        with self.manager:
            loss = F.nn.cross_entropy(self.model(inputs), targets)
            self.manager.backward(loss)
        if not self.is_residual:
            optimizer.clip_grad_norm(self.model.parameters(), 1.0)
        self.optimizer.step().clear_grad()
        return loss

    def put(self, inputs, targets):
        return megengine.Tensor(inputs), megengine.Tensor(targets.reshape(-1))

    def __call__(self, inputs, targets):
        return self.function(inputs, targets)

    def wait(self):
        megengine._full_sync()

    def get_weights(self):
        return {
            name: self.tensors[name].numpy().reshape(array.shape).copy()
            for name, array in self.initial_weights.items()
        }


def compare(job):
    megengine.device.CompNode._set_default_device("cpu:default")  # the backends set it for the whole process
    entries = {
        "megengine-eager": "megengine.eager:Imperative",
        "megengine-symbolic": "megengine.trace:Symbolic",
    }
    steps = {"jit.trace": NativeStep(job, is_traced=True)}
    if not steps[
        "jit.trace"
    ].is_residual:  # that step takes seconds, in the convolutions that both modes call
        steps["imperative"] = NativeStep(job, is_traced=False)
    write_comparison(job, entries, steps)
