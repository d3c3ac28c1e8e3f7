"""A U-Net of three levels that segments 64×64 images, with Adam."""

import torch
from torch import nn
from torch.nn import functional as F

BATCH_SIZE = 4


def create_stage(input_width, width):
    layers = []
    for source_width in (input_width, width):
        layers += [nn.Conv2d(source_width, width, 3, padding=1, bias=False), nn.BatchNorm2d(width), nn.ReLU()]
    return nn.Sequential(*layers)


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoders = nn.ModuleList([create_stage(3, 24), create_stage(24, 48)])
        self.bottleneck = create_stage(48, 96)
        self.upsamplers = nn.ModuleList(nn.ConvTranspose2d(2 * width, width, 2, 2) for width in (48, 24))
        self.decoders = nn.ModuleList(create_stage(2 * width, width) for width in (48, 24))
        self.head = nn.Conv2d(24, 4, 1)

    def forward(self, features):
        skips = []
        for encoder in self.encoders:
            skips.append(encoder(features))
            features = F.max_pool2d(skips[-1], 2)
        features = self.bottleneck(features)
        for upsampler, decoder in zip(self.upsamplers, self.decoders, strict=True):
            features = decoder(torch.cat([upsampler(features), skips.pop()], dim=1))
        return self.head(features)


def model():
    return UNet()


def data():
    return torch.randn(128, 3, 64, 64), torch.randint(4, (128, 64, 64))


def loss(scores, classes):
    return F.cross_entropy(scores, classes)


def optimizer(parameters):
    return torch.optim.Adam(parameters, lr=1e-3)
