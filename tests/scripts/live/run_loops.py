"""Runs the loops of a module with a plain step and with `CompiledStep`, and prints the outcomes as JSON.

Usage: run_loops.py DIRECTORY MODULE [LOOP...]. A loop is a function `run_NAME(create_step)` that returns a
tree of what it observed. `DIRECTORY` needs only `adopted.json`.
"""

import importlib
import json
import sys
import traceback
import warnings
from pathlib import Path

import torch

from adapters.torch.live.step import CompiledStep


class PlainStep:
    def __init__(self, model, optimizer, compute_loss, max_grad_norm=None):
        self.model, self.compute_loss, self.max_grad_norm = model, compute_loss, max_grad_norm
        self.optimizers = optimizer if isinstance(optimizer, list) else [optimizer]

    def __call__(self, *batches):
        for optimizer in self.optimizers:
            optimizer.zero_grad()
        loss = sum(self.compute_loss(self.model, batch) for batch in batches) / len(batches)
        loss.backward()
        if self.max_grad_norm:
            torch.nn.utils.clip_grad_norm_(self.model.parameters(), self.max_grad_norm)
        for optimizer in self.optimizers:
            optimizer.step()
        return loss.detach()

    def sync_state(self):
        pass

    load_state = sync_state

    def state_dict(self):
        return {}

    def load_state_dict(self, state):
        pass


def compare_loop(directory, run_loop):
    steps = []

    def create_step(*args, **kwargs):
        steps.append(CompiledStep(directory, *args, **kwargs))
        return steps[-1]

    torch.manual_seed(0)
    expected = run_loop(PlainStep)
    torch.manual_seed(0)
    error = None
    with warnings.catch_warnings(record=True) as caught:
        try:
            torch.testing.assert_close(run_loop(create_step), expected, rtol=1e-3, atol=2e-5)
        except Exception as exception:
            traceback.print_exc()
            error = f"{type(exception).__name__}: {exception}"
    return {
        "error": error,
        "warnings": [str(each.message) for each in caught if each.category is UserWarning],
        "compiled_steps": sum(step.compiled_step_count for step in steps),
        "builds": sum(sum(step.history.build_counts.values()) for step in steps),
    }


if __name__ == "__main__":
    directory, module_name, *names = sys.argv[1:]
    loops = {
        name.removeprefix("run_"): function
        for name, function in vars(importlib.import_module(module_name)).items()
        if name.startswith("run_")
    }
    print(json.dumps({name: compare_loop(Path(directory), loops[name]) for name in names or loops}))
