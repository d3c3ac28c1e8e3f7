# /// script
# dependencies = ["timm"]
# ///
"""timm's ResNet-18 on 64×64 noise. Pass `pretrained=True` to fine-tune the published weights."""

import timm
import torch

BATCH_SIZE = 8


def model():
    return timm.create_model("resnet18", num_classes=10)


def data():
    return torch.randn(96, 3, 64, 64), torch.randint(10, (96,))


def optimizer(parameters):
    return torch.optim.SGD(parameters, lr=0.01, momentum=0.9, weight_decay=1e-4)
