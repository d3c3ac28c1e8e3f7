"""A causal transformer with a tied output layer, with AdamW and clipping."""

import torch
from torch import nn
from torch.nn import functional as F

BATCH_SIZE = 4
MAX_GRAD_NORM = 1.0
WIDTH = 192
HEAD_COUNT = 6
CONTEXT_LENGTH = 128
VOCABULARY_SIZE = 4096


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH, bias=False))
        self.projection = nn.Linear(WIDTH, WIDTH)
        self.mlp = nn.Sequential(
            nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH)
        )

    def forward(self, hidden):
        query, key, value = self.qkv(hidden).unflatten(2, (3, HEAD_COUNT, -1)).permute(2, 0, 3, 1, 4)
        heads = F.scaled_dot_product_attention(query, key, value, is_causal=True)
        hidden = hidden + self.projection(heads.transpose(1, 2).flatten(2))
        return hidden + self.mlp(hidden)


class LanguageModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY_SIZE, WIDTH)
        nn.init.normal_(self.embedding.weight, std=0.02)
        self.positions = nn.Parameter(0.02 * torch.randn(CONTEXT_LENGTH, WIDTH))
        self.blocks = nn.Sequential(*(Block() for _ in range(3)), nn.LayerNorm(WIDTH))

    def forward(self, tokens):
        return F.linear(self.blocks(self.embedding(tokens) + self.positions), self.embedding.weight)


def model():
    return LanguageModel()


def data():
    tokens = torch.randint(VOCABULARY_SIZE, (128, CONTEXT_LENGTH + 1))
    return tokens[:, :-1], tokens[:, 1:]


def loss(logits, next_tokens):
    return F.cross_entropy(logits.flatten(0, 1), next_tokens.flatten())


def optimizer(parameters):
    return torch.optim.AdamW(parameters, lr=3e-4, betas=(0.9, 0.95), weight_decay=0.1)
