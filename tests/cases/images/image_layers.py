"""Image layers that a channels-last framework has its own kernels for, and others between them."""

import torch
import torch.nn.functional as F
from torch import nn

BATCH_SIZE = 4


class ImageLayers(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 4, (3, 2), (2, 1), (1, 2)), nn.BatchNorm2d(4), nn.Tanh())
        self.depthwise = nn.Conv2d(4, 8, 3, stride=2, padding=(2, 1), groups=4)
        self.norm, self.mix = nn.LayerNorm(8), nn.Linear(8, 8)
        self.scale = nn.Parameter(torch.rand(1, 8, 1, 1))
        self.up = nn.ConvTranspose2d(8, 4, (3, 4), (2, 3), (1, 0), output_padding=(1, 2))
        self.grouped = nn.Sequential(nn.Conv2d(4, 6, 3, dilation=2, groups=2), nn.GroupNorm(3, 6))
        self.sequence = nn.Sequential(nn.Conv1d(6, 5, 3, 2, 1), nn.BatchNorm1d(5))
        self.volume = nn.Sequential(nn.Conv3d(1, 2, 2, padding=(1, 0, 1)), nn.AvgPool3d(2))
        self.patches = nn.Conv2d(6, 2, (3, 2), (3, 2))
        self.head = nn.LazyLinear(3)

    def forward(self, images):
        x = self.depthwise(self.stem(images))
        x = x + self.scale * self.mix(self.norm(x.permute(0, 2, 3, 1))).permute(0, 3, 1, 2)
        x = self.up(x * x.mean((2, 3), keepdim=True).sigmoid())
        x = self.grouped(torch.cat(x.chunk(2, 1)[::-1], 1))
        features = [self.sequence(x.flatten(2)), self.volume(x[:, None]), F.avg_pool2d(x.softmax(1), 2)]
        features.append(self.patches(x))
        return self.head(torch.cat([each.flatten(1) for each in features], 1))


def model():
    layers = ImageLayers()
    layers(torch.randn(BATCH_SIZE, 3, 12, 10))
    return layers


def data():
    return torch.randn(64, 3, 12, 10), torch.randint(3, (64,))
