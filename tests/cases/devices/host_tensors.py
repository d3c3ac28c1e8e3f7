"""Code that was written for the CPU: it creates tensors without a device, and holds unregistered ones."""

import torch
from torch import nn

CLASS_WEIGHTS = torch.tensor([1.0, 2.0, 0.5])


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.head = nn.Linear(6, 8), nn.Linear(8, 3)
        self.scale = torch.linspace(0.5, 1.5, 6)
        self.offsets = [torch.linspace(-1, 1, 8)]

    def forward(self, x):
        x = x * self.scale + torch.arange(x.shape[1])[:, None] / 4
        x = x + 0.1 * torch.randn(x.shape, device="cpu").to(x.device) + torch.tensor(0.25)
        hidden = self.stem(x).tanh().mean(1) + self.offsets[0].to(x.device)
        return self.head(hidden) * (1 + 0.1 * torch.rand((), device="cpu"))


def model():
    return Net()


def data():
    inputs = torch.randn(512, 3, 6)
    return inputs, inputs[:, -1, :3].argmax(1)


def loss(output, target):
    return nn.functional.cross_entropy(output, target, weight=CLASS_WEIGHTS)
