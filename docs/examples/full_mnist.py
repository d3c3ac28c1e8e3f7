# /// script
# dependencies = ["torchvision"]
# ///
"""A small CNN on all of MNIST, which torchvision downloads on first use.

MNIST is by Yann LeCun, Corinna Cortes and Christopher J. C. Burges.
"""

from pathlib import Path

import torch
from torch import nn
from torchvision import datasets, transforms

DATA_DIRECTORY = Path.home() / ".cache" / "torchvision"


def digits(train):
    normalised = transforms.Compose([transforms.ToTensor(), transforms.Normalize(0.1307, 0.3081)])
    return datasets.MNIST(DATA_DIRECTORY, train, normalised, download=True)


def model():
    features = [
        nn.Conv2d(1, 16, 3),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Conv2d(16, 32, 3),
        nn.ReLU(),
        nn.MaxPool2d(2),
    ]
    return nn.Sequential(*features, nn.Flatten(), nn.Dropout(0.25), nn.Linear(800, 10))


def data():
    return torch.utils.data.DataLoader(digits(train=True), batch_size=64, shuffle=True)


def test_data():
    return digits(train=False)


def optimizer(parameters):
    return torch.optim.Adam(parameters, lr=1e-3)
