"""A ViT of PyTorch's encoder layers, for 32×32 images in patches of 4×4, with AdamW."""

import torch
from torch import nn

BATCH_SIZE = 16
WIDTH = 128


class VisionTransformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.patches = nn.Conv2d(3, WIDTH, 4, stride=4)
        self.class_token = nn.Parameter(torch.zeros(1, 1, WIDTH))
        self.positions = nn.Parameter(0.02 * torch.randn(65, WIDTH))
        options = {"dropout": 0.0, "activation": "gelu", "batch_first": True, "norm_first": True}
        layers = (nn.TransformerEncoderLayer(WIDTH, 4, 4 * WIDTH, **options) for _ in range(4))
        self.encoder = nn.Sequential(*layers, nn.LayerNorm(WIDTH))
        self.head = nn.Linear(WIDTH, 10)

    def forward(self, images):
        tokens = self.patches(images).flatten(2).transpose(1, 2)
        tokens = torch.cat([self.class_token.expand(len(images), -1, -1), tokens], dim=1)
        return self.head(self.encoder(tokens + self.positions)[:, 0])


def model():
    return VisionTransformer()


def data():
    return torch.randn(512, 3, 32, 32), torch.randint(10, (512,))


def optimizer(parameters):
    return torch.optim.AdamW(parameters, lr=3e-4, weight_decay=0.05)
