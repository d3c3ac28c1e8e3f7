"""Convolutions between layers that depend on strides, on tensors large enough for every pass for speed."""

import torch
import torch.nn.functional as F
from torch import nn

BATCH_SIZE = 4
WIDTH = 16


class LargeImages(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, WIDTH, 3, padding=1, bias=False), nn.BatchNorm2d(WIDTH))
        self.depthwise = nn.Conv2d(WIDTH, 2 * WIDTH, 3, stride=2, padding=1, groups=WIDTH)
        self.head = nn.Linear(WIDTH * 12 * 12, 32)
        self.wide = nn.Conv2d(2 * WIDTH, 32, (3, 2), stride=(2, 1), padding=(1, 2))

    def forward(self, images):
        features = self.depthwise(self.stem(images).tanh())
        query, value = features[:, :WIDTH], features[:, WIDTH:]  # attention needs a last stride of 1
        scores = self.head(F.scaled_dot_product_attention(query, query, value).view(len(images), -1))
        return scores + self.wide(features[:, :, :4, :3]).tanh().mean((2, 3))


def model():
    return LargeImages()


def data():
    return torch.randn(64, 3, 24, 24) + 3, torch.randint(32, (64,))


def optimizer(parameters):
    return torch.optim.Adam(parameters, eps=1e-4)
