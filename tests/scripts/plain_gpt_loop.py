"""Trains the GPT example with a plain PyTorch loop, and prints the loss curves of its variants as JSON.

It runs in the torch environment, and imports nothing of stepbench. Usage: EXAMPLE_FILE STEP_COUNT
"""

import itertools
import json
import runpy
import sys
from types import SimpleNamespace

import torch


def train_model(example, steps, schedule_offset=0, is_schedule_frozen=False):
    torch.manual_seed(0)
    model = example.model()
    optimizer = example.configure_optimizer(model)
    scheduler = example.scheduler(optimizer)
    losses = []
    for index, micro_batches in enumerate(steps):
        optimizer.zero_grad()
        losses.append(0.0)
        for batch in micro_batches:
            loss = example.compute_loss(model, batch) / example.ACCUMULATION_STEPS
            loss.backward()
            losses[-1] += loss.item()
        torch.nn.utils.clip_grad_norm_(model.parameters(), example.MAX_GRAD_NORM)
        optimizer.step()
        if index == 0:
            for _ in range(1 + schedule_offset):
                scheduler.step()
        elif not is_schedule_frozen:
            scheduler.step()
    return losses


def main():
    example = SimpleNamespace(**runpy.run_path(sys.argv[1]))
    step_count = int(sys.argv[2])
    all_steps = itertools.batched(example.data(), example.ACCUMULATION_STEPS, strict=True)
    steps = list(itertools.islice(all_steps, step_count))
    curves = {
        "expected": train_model(example, steps),
        "schedule_one_step_early": train_model(example, steps, schedule_offset=1),
        "schedule_one_step_late": train_model(example, steps, schedule_offset=-1),
        "schedule_frozen": train_model(example, steps, is_schedule_frozen=True),
    }
    print(json.dumps(curves))


if __name__ == "__main__":
    main()
