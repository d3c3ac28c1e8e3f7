"""A character-level GPT with warm-up, cosine decay, gradient clipping, accumulation and weight-decay groups.

The text is generated from a small grammar. Try `--set DEPTH=4` or `--set DROPOUT=0.1`.
"""

import itertools
import math
import random
import string

import torch
from torch import nn
from torch.nn import functional as F

DEPTH = 2
WIDTH = 64
HEAD_COUNT = 4
CONTEXT_LENGTH = 32
DROPOUT = 0.0

BATCH_SIZE = 8
ACCUMULATION_STEPS = 2
MAX_GRAD_NORM = 1.5
LEARNING_RATE = 1e-3
WEIGHT_DECAY = 0.1
WARMUP_STEPS = 100
TOTAL_STEPS = 1000

ALPHABET = string.ascii_lowercase + " ."
GRAMMAR = [
    ["the", "every"],
    ["quick", "lazy", "young", "brave", "quiet", "clever", "hungry", "joyful"],
    ["fox", "wizard", "sailor", "queen", "farmer", "robot", "painter", "child"],
    ["finds", "builds", "watches", "follows", "paints", "visits", "repairs", "sells"],
    ["a bridge", "a garden", "an engine", "a tower", "a boat", "an island", "a map", "a clock"],
    ["at dawn.", "by night.", "in spring.", "with care.", "for gold."],
]
TEST_SENTENCE_COUNT = 256


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.attention_norm, self.mlp_norm = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
        self.qkv, self.projection = nn.Linear(WIDTH, 3 * WIDTH, bias=False), nn.Linear(WIDTH, WIDTH)
        self.mlp = nn.Sequential(nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH))
        self.dropout = nn.Dropout(DROPOUT)

    def compute_attention(self, hidden):
        batch_size, length, _ = hidden.shape
        query, key, value = (
            part.view(batch_size, length, HEAD_COUNT, -1).transpose(1, 2)
            for part in self.qkv(hidden).split(WIDTH, dim=2)
        )
        dropout_p = DROPOUT if self.training else 0.0
        heads = F.scaled_dot_product_attention(query, key, value, dropout_p=dropout_p, is_causal=True)
        return self.projection(heads.transpose(1, 2).reshape(hidden.shape))

    def forward(self, hidden):
        hidden = hidden + self.dropout(self.compute_attention(self.attention_norm(hidden)))
        return hidden + self.dropout(self.mlp(self.mlp_norm(hidden)))


class GPT(nn.Module):
    def __init__(self):
        super().__init__()
        self.token_embedding = nn.Embedding(len(ALPHABET), WIDTH)
        self.position_embedding = nn.Embedding(CONTEXT_LENGTH, WIDTH)
        self.dropout = nn.Dropout(DROPOUT)
        self.blocks = nn.Sequential(*(Block() for _ in range(DEPTH)))
        self.norm, self.head = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, len(ALPHABET), bias=False)
        self.head.weight = self.token_embedding.weight
        for name, parameter in self.named_parameters():
            if parameter.ndim > 1:
                nn.init.normal_(parameter, std=0.02)
            elif name.endswith("bias"):
                nn.init.zeros_(parameter)

    def forward(self, tokens):
        positions = torch.arange(tokens.shape[1], device=tokens.device)
        hidden = self.dropout(self.token_embedding(tokens) + self.position_embedding(positions))
        return self.head(self.norm(self.blocks(hidden)))


def generate_sentences():
    """Return each sentence of GRAMMAR once, so that disjoint slices share no sentence."""
    sentences = [" ".join(words) for words in itertools.product(*GRAMMAR)]
    generator = random.Random(0)
    # Python guarantees the sequence of random() across versions, but not that of shuffle().
    return sorted(sentences, key=lambda _: generator.random())


def create_loader(sentences):
    tokens = torch.tensor([ALPHABET.index(character) for character in " ".join(sentences)])
    windows = tokens.unfold(0, CONTEXT_LENGTH + 1, CONTEXT_LENGTH)
    dataset = torch.utils.data.TensorDataset(windows[:, :-1], windows[:, 1:])
    return torch.utils.data.DataLoader(dataset, batch_size=BATCH_SIZE, drop_last=True)


def model():
    return GPT()


def data():
    return create_loader(generate_sentences()[TEST_SENTENCE_COUNT:])


def test_data():
    return create_loader(generate_sentences()[:TEST_SENTENCE_COUNT])


def compute_loss(model, batch):
    tokens, next_tokens = batch
    return F.cross_entropy(model(tokens).flatten(0, 1), next_tokens.flatten())


def configure_optimizer(model):
    groups = [
        {"params": [p for p in model.parameters() if p.ndim > 1], "weight_decay": WEIGHT_DECAY},
        {"params": [p for p in model.parameters() if p.ndim <= 1], "weight_decay": 0.0},
    ]
    return torch.optim.AdamW(groups, lr=LEARNING_RATE, betas=(0.9, 0.95))


def compute_lr_factor(step):
    if step < WARMUP_STEPS:
        return (step + 1) / WARMUP_STEPS
    if step >= TOTAL_STEPS:
        return 0.1
    progress = (step - WARMUP_STEPS) / (TOTAL_STEPS - WARMUP_STEPS)
    return 0.1 + 0.9 * (1 + math.cos(math.pi * progress)) / 2


def scheduler(optimizer):
    return torch.optim.lr_scheduler.LambdaLR(optimizer, compute_lr_factor)
