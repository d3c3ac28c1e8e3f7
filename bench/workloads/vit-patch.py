"""The patch embedding and head of a ViT on 224×224 noise. Two large matrix products dominate."""

import torch
from torch import nn

BATCH_SIZE = 1


class PatchClassifier(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Conv2d(3, 384, 16, stride=16)
        self.head = nn.Linear(384, 1000)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.head(self.embed(images).flatten(2).transpose(1, 2)).mean(1)


def model() -> nn.Module:
    return PatchClassifier()


class Noise(torch.utils.data.Dataset):
    """Drawn as it is read, so that a large batch size finds enough examples."""

    def __len__(self) -> int:
        return 50_000

    def __getitem__(self, index: int) -> tuple[torch.Tensor, torch.Tensor]:
        return torch.randn(3, 224, 224), torch.randint(1000, ())


def data() -> torch.utils.data.Dataset:
    return Noise()
