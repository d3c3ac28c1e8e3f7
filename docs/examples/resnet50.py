# /// script
# dependencies = ["timm"]
# ///
"""timm's ResNet-50 on 224×224 noise, with random weights. On a GPU, try `--batch-size 64`."""

import timm
import torch

BATCH_SIZE = 2
IMAGE_SIZE = 224
CLASS_COUNT = 1000


class RandomImages(torch.utils.data.IterableDataset):
    """An endless stream, so that any batch size has enough examples."""

    def __iter__(self):
        while True:
            yield torch.randn(3, IMAGE_SIZE, IMAGE_SIZE), torch.randint(CLASS_COUNT, ())


def model():
    return timm.create_model("resnet50", num_classes=CLASS_COUNT)


def data():
    return RandomImages()


def optimizer(parameters):
    return torch.optim.SGD(parameters, lr=0.01, momentum=0.9, weight_decay=1e-4)
