"""An encoder-decoder that is large enough for Winograd's algorithm, on a size that is no multiple of 4."""

import torch
import torch.nn.functional as F
from torch import nn

BATCH_SIZE = 4
WIDTH = 32
IGNORED_CLASS = 3


class Segmenter(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, WIDTH, 1), nn.GroupNorm(4, WIDTH), nn.SiLU())
        self.decoder = nn.Sequential(
            nn.Conv2d(2 * WIDTH, WIDTH, 3, padding=1), nn.Tanh(), nn.Conv2d(WIDTH, 4, 1)
        )

    def forward(self, images):
        features = self.stem(images)
        coarse = F.interpolate(F.max_pool2d(features, 2), scale_factor=2, mode="bilinear")
        return self.decoder(torch.cat([features, coarse], dim=1))


def model():
    return Segmenter()


def data():
    return torch.randn(64, 3, 18, 22), torch.randint(4, (64, 18, 22))


def loss(scores, classes):
    return F.cross_entropy(scores, classes, ignore_index=IGNORED_CLASS)
