"""A user's script, whose state is in `__main__`. It also runs the other cases, to start torch only once.

Usage: python_script.py DIRECTORY [LOOP...], with loops of python_loops.py. It prints the outcomes as JSON.
"""

import json
import sys
from pathlib import Path

import python_loops
import torch
from python_changes import Case, compute_loss, create_batch
from python_guards import describe_changes
from run_loops import compare_loop

CELL = """def compute_cell_loss(model, batch):
    global step_count
    step_count += 1
    return compute_loss(model, batch) / step_count
"""


class UnsearchableDataset(list):
    def __iter__(self):
        raise SystemExit("the script's dataset was searched")


dataset = UnsearchableDataset()
step_count = 0
total_loss = 0.0
losses = []


def compute_annealed_loss(model, batch):
    global step_count
    step_count += 1
    return compute_loss(model, batch) / step_count


def compute_logged_loss(_, batch):
    global total_loss
    loss = compute_loss(model, batch)
    losses.append(loss.item())
    total_loss += float(loss.detach())
    return loss


def run_global_counter(create_step):
    return python_loops.train(create_step, Case().model, compute_annealed_loss)


def run_notebook_counter(create_step):
    exec(compile(CELL, "<ipython-input-7>", "exec"), globals())
    return python_loops.train(create_step, Case().model, globals()["compute_cell_loss"])


def run_logging(create_step):
    global model
    model = Case().model
    losses.clear()
    optimizer = torch.optim.Adam(model.parameters())
    compute_loss(model, create_batch()).backward()
    optimizer.step()
    return python_loops.train(create_step, model, compute_logged_loss, optimizer=optimizer)


if __name__ == "__main__":
    directory, *names = sys.argv[1:]
    loops = {name.removeprefix("run_"): loop for name, loop in (vars(python_loops) | globals()).items()}
    outcomes = {name: compare_loop(Path(directory), loops[name]) for name in names}
    print(json.dumps({"loops": outcomes, "logged_count": len(losses), "changes": describe_changes()}))
