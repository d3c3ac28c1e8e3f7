"""A DataLoader with worker processes, over a Dataset class and a collate function from this file."""

import torch
from torch import nn


class Points(torch.utils.data.Dataset):
    def __init__(self):
        self.points = torch.randn(400, 4)

    def __len__(self):
        return len(self.points)

    def __getitem__(self, index):
        assert torch.utils.data.get_worker_info().num_workers == 2
        return self.points[index], int(self.points[index, 0] > 0)


def model():
    return nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 2))


def data():
    return torch.utils.data.DataLoader(
        Points(), batch_size=16, num_workers=2, collate_fn=lambda rows: torch.utils.data.default_collate(rows)
    )
