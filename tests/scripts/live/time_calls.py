"""Times the step of `bench run` and a call of `compile_step` in alternating blocks, and prints both as JSON.

Usage: time_calls.py DIRECTORY WORKLOAD_FILE. One process has both, since processes differ by several percent.
"""

import itertools
import json
import sys
from pathlib import Path
from time import perf_counter

import torch

from adapters.job import Job
from adapters.shapes.programs import create_backend, run_entry
from adapters.standalone.settings import Settings, resolve_entry
from adapters.torch.graph_export.serialization import write_graph, write_update_graph
from adapters.torch.live.step import CompiledStep
from adapters.torch.reference.prepare import write_prepared_files
from adapters.torch.workload.loader import import_workload
from adapters.torch.workload.objective import create_objective
from adapters.worker.trainer import Trainer
from adapters.workspace import Workspace

BATCH_COUNT = 12
ROUND_COUNT = 100
BLOCK_SECONDS = 0.02


def compute_default_loss(model, batch):
    inputs, targets = batch
    return torch.nn.functional.cross_entropy(model(inputs), targets)


def create_trainer(job, settings):
    """Build the backend as a worker of `bench run` does."""
    if settings.needs_graph:
        write_graph(job)
        write_update_graph(job)
    for entry in settings.build_entries:
        run_entry(resolve_entry(entry), job)
    return Trainer(create_backend(resolve_entry(settings.run), job))


def create_loop(directory, job):
    """Return the step, and a function that takes steps as a user's loop does and returns their time."""
    objective = create_objective(job)
    optimizer = objective.create_optimizer()
    workload = import_workload(job)
    options = job.spec.options
    if options.scheduled:
        workload.scheduler(optimizer)
    compute_loss = getattr(workload, "compute_loss", compute_default_loss)
    step = CompiledStep(directory, objective.model, optimizer, compute_loss, options.max_grad_norm)
    indices = range(BATCH_COUNT * options.accumulation_steps)
    batches = [list(map(torch.tensor, job.load_batch(index))) for index in indices]
    steps = [
        batches[start : start + options.accumulation_steps]
        for start in indices[:: options.accumulation_steps]
    ]
    scheduled_groups = optimizer.param_groups if options.scheduled else []

    def time_steps(step_count):
        arguments = list(itertools.islice(itertools.cycle(steps), step_count))
        start_time = perf_counter()
        for micro_batches in arguments:
            loss = step(*micro_batches)
            for group in scheduled_groups:  # so that each step has new hyperparameters
                group["lr"] *= 1.0001
        assert loss.isfinite()
        return perf_counter() - start_time

    return step, time_steps


def main(directory, workload_file):
    torch.autograd.set_multithreading_enabled(False)  # it has no thread for a device that is opened later
    settings = Settings.read(directory)
    job = Job(settings.config, Workspace(workload_file, directory, directory, directory / "toolchain"))
    job.cache_directory.mkdir(parents=True)
    write_prepared_files(job, None, BATCH_COUNT, BATCH_COUNT)
    step, time_steps = create_loop(directory, job)
    first_call_seconds = time_steps(2)  # with a fresh optimizer, the second is the first compiled step
    trainer = create_trainer(job, settings)
    call_count = max(round(BLOCK_SECONDS / trainer.warm_up().call_seconds), 2)
    step_count = call_count * trainer.steps_per_call
    time_steps(4 * step_count)
    rounds = []
    for _ in range(ROUND_COUNT):
        reported_seconds = trainer.time_block(1, call_count).seconds
        time_steps(trainer.steps_per_call)
        rounds.append([reported_seconds / step_count, time_steps(step_count) / step_count])
    assert step.compiled_step_count > ROUND_COUNT * step_count
    print(json.dumps({"rounds": rounds, "first_call_seconds": first_call_seconds}))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
