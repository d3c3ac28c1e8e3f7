# /// script
# dependencies = ["lightning"]
# ///
"""An unmodified `LightningModule`, and below it the functions that make it a workload.

No `Trainer` runs, so its callbacks and the module's other hooks are not part of the step.
"""

import lightning as L
import torch
from torch import nn


class Classifier(L.LightningModule):
    def __init__(self, width=64, learning_rate=1e-3):
        super().__init__()
        self.save_hyperparameters()
        self.layers = nn.Sequential(nn.Linear(20, width), nn.ReLU(), nn.Linear(width, 3))

    def forward(self, inputs):
        return self.layers(inputs)

    def training_step(self, batch, batch_idx):
        inputs, targets = batch
        loss = nn.functional.cross_entropy(self(inputs), targets)
        self.log("train_loss", loss, prog_bar=True)
        return loss

    def configure_optimizers(self):
        optimizer = torch.optim.AdamW(self.parameters(), lr=self.hparams.learning_rate)
        scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, T_max=1000, eta_min=1e-4)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}


BATCH_SIZE = 32
MAX_GRAD_NORM = 1.0  # Trainer(gradient_clip_val=1.0)
schedulers = {}  # by optimizer, since one process may create several


def model():
    module = Classifier()
    # Without a Trainer, log() only emits a warning, which is a graph break in torch.compile.
    module.log = lambda *args, **kwargs: None
    return module


def data():
    inputs = torch.randn(1024, 20)
    return inputs, inputs[:, :3].argmax(1)


def compute_loss(model, batch):
    return model.training_step(batch, batch_idx=0)


def configure_optimizer(model):
    config = model.configure_optimizers()
    schedulers[config["optimizer"]] = config["lr_scheduler"]["scheduler"]
    return config["optimizer"]


def scheduler(optimizer):
    return schedulers.pop(optimizer)
