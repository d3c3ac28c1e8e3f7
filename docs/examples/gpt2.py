# /// script
# dependencies = ["transformers"]
# ///
"""Hugging Face's GPT-2 small on random tokens, with random weights and its dropout on.

On a GPU, try `--batch-size 8 --set CONTEXT_LENGTH=512`.
"""

import torch
from transformers import GPT2Config, GPT2LMHeadModel

BATCH_SIZE = 2
CONTEXT_LENGTH = 32  # at most 1,024
SEQUENCE_COUNT = 4096

CONFIG = GPT2Config(use_cache=False)


def model():
    return GPT2LMHeadModel(CONFIG)


def data():
    tokens = torch.randint(CONFIG.vocab_size, (SEQUENCE_COUNT, CONTEXT_LENGTH + 1))
    return tokens[:, :-1], tokens[:, 1:]


def loss(output, next_tokens):
    return torch.nn.functional.cross_entropy(output.logits.flatten(0, 1), next_tokens.flatten())


def optimizer(parameters):
    return torch.optim.AdamW(parameters, lr=1e-4, betas=(0.9, 0.95), weight_decay=0.1)
