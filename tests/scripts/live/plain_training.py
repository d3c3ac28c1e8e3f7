"""A plain PyTorch script with a scheduler, clipping, evaluation and checkpoints. It knows no stepbench.

Usage: plain_training.py LAST_EPOCH CHECKPOINT [CHECKPOINT_TO_RESUME]. It prints its losses as JSON.
"""

import json
import sys

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


def compute_loss(model, batch):
    inputs, labels = batch
    return nn.functional.cross_entropy(model(inputs), labels)


torch.manual_seed(0)
points = torch.randn(150, 6)
classes = (points[:, :2].prod(1) > 0).long() + (points[:, 2] > 1)
loader = DataLoader(TensorDataset(points[:100], classes[:100]), batch_size=16, shuffle=True)  # 6 × 16 + 4
model = nn.Sequential(nn.Linear(6, 16, bias=False), nn.BatchNorm1d(16), nn.Tanh(), nn.Linear(16, 3))
optimizer = torch.optim.AdamW(model.parameters(), lr=0.05)
scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, T_max=6 * len(loader))

first_epoch = 1
if len(sys.argv) > 3:
    checkpoint = torch.load(sys.argv[3])
    model.load_state_dict(checkpoint["model"])
    optimizer.load_state_dict(checkpoint["optimizer"])
    scheduler.load_state_dict(checkpoint["scheduler"])
    torch.set_rng_state(checkpoint["generator"])
    first_epoch = checkpoint["epoch"] + 1

losses = []
for epoch in range(first_epoch, int(sys.argv[1]) + 1):
    model.train()
    for batch in loader:
        optimizer.zero_grad()
        loss = compute_loss(model, batch)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        scheduler.step()
        losses.append(loss.item())

    model.eval()
    with torch.no_grad():
        losses.append(compute_loss(model, (points[100:], classes[100:])).item())
    checkpoint = {
        "model": model.state_dict(),
        "optimizer": optimizer.state_dict(),
        "scheduler": scheduler.state_dict(),
        "generator": torch.get_rng_state(),
        "epoch": epoch,
    }
    torch.save(checkpoint, sys.argv[2])
print(json.dumps(losses))
