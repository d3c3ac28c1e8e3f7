# /// script
# dependencies = ["transformers"]
# ///
"""A two-layer Hugging Face BERT that classifies padded sequences, with its dropout on.

`BertForSequenceClassification.from_pretrained(NAME)` works in its place.
"""

import torch
from transformers import BertConfig, BertForSequenceClassification

BATCH_SIZE = 8


def model():
    sizes = {"hidden_size": 64, "intermediate_size": 256, "num_hidden_layers": 2, "num_attention_heads": 4}
    return BertForSequenceClassification(BertConfig(vocab_size=1000, **sizes))


def data():
    mask = torch.arange(32) < torch.randint(8, 33, (256, 1))
    tokens = torch.randint(1, 1000, (256, 32)) * mask
    return {"input_ids": tokens, "attention_mask": mask.long()}, tokens[:, 1] % 2


def loss(output, target):
    return torch.nn.functional.cross_entropy(output.logits, target)


def optimizer(parameters):
    matrices, others = [p for p in parameters if p.ndim > 1], [p for p in parameters if p.ndim <= 1]
    return torch.optim.AdamW([{"params": matrices}, {"params": others, "weight_decay": 0.0}], lr=1e-4)
