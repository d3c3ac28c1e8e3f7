"""ViT-tiny on 224×224 noise: patch 16, width 192, 12 blocks, 3 heads, 1000 classes. Plain PyTorch."""

import torch
from torch import nn

BATCH_SIZE = 4


class ViT(nn.Module):
    def __init__(self, size=224, patch=16, width=192, depth=12, heads=3, classes=1000):
        super().__init__()
        self.embed = nn.Conv2d(3, width, patch, stride=patch)
        self.positions = nn.Parameter(0.02 * torch.randn(1, (size // patch) ** 2, width))
        options = {"dropout": 0.0, "activation": "gelu", "batch_first": True, "norm_first": True}
        self.blocks = nn.Sequential(
            *(nn.TransformerEncoderLayer(width, heads, 4 * width, **options) for _ in range(depth))
        )
        self.norm, self.head = nn.LayerNorm(width), nn.Linear(width, classes)

    def forward(self, images):
        tokens = self.embed(images).flatten(2).transpose(1, 2) + self.positions
        return self.head(self.norm(self.blocks(tokens)).mean(1))


def model():
    return ViT()


def data():
    return torch.randn(48, 3, 224, 224), torch.randint(1000, (48,))


def optimizer(parameters):
    return torch.optim.SGD(parameters, lr=0.01, momentum=0.9)
