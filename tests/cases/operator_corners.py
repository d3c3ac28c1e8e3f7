"""Arguments of the operator table's entries at which TensorFlow's operations differ, or have no kernel."""

import torch
import torch.nn.functional as F
from torch import nn

BATCH_SIZE = 3


class Corners(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.row_bias = nn.Parameter(torch.randn(3, 4)), nn.Parameter(torch.randn(3, 1))
        self.register_buffer("multiplier", torch.tensor(1103515245, dtype=torch.int32))

    def forward(self, counts):
        x = F.linear(counts / 2, self.weight, self.row_bias)
        terms = [
            x.relu() ** 0,
            counts[:, :3] / 2 // 0.1 / 10,  # the float32 nearest to 0.1 is above it
            counts.byte().amin(1, True),
            (counts > 3).amax(1, True),
            (counts[:, :3].int() * self.multiplier > 0).float(),  # the product wraps around
            x.reshape(3, 1, 3, 1, 1, 1).expand(3, 2, 3, 2, 1, 2).mean((1, 3, 4, 5)),
        ]
        return x * sum(terms) / 10


def model():
    return Corners()


def data():
    return torch.randint(5, (48, 4)), torch.randint(3, (48,))
