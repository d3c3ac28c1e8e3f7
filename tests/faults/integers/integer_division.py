"""Ids of up to 62 bits are divided with each rounding, and must reach the embedding rows that eager's do."""

import torch
from torch import nn

BUCKET_COUNT = 13


class BucketClassifier(nn.Embedding):
    def forward(self, ids):
        divisors = ids % 1000 + 1
        quotients = [ids // 7, ids // -divisors, ids.div(divisors, rounding_mode="trunc"), ids * 2654435761]
        quotients.append(((ids % 100).float() // 8).long())
        return super().forward(torch.stack(quotients) % BUCKET_COUNT).sum(0)


def model():
    return BucketClassifier(BUCKET_COUNT, 3)


def data():
    return torch.randint(-(2**62), 2**62, (384,)), torch.randint(3, (384,))
