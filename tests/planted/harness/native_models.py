"""Times a framework's backends alternately with a model that is hand-written in it, in one process.

A hand-written step is an object with the methods `put(inputs, targets)`, which returns the arguments of a
call; `__call__`, which returns the loss; `wait`; and `get_weights`, by PyTorch's names and in its layouts.
"""

import functools
import json
import pkgutil
import statistics
from time import perf_counter

import numpy as np
from stepbench_adapters.worker.trainer import Step, Trainer

from .bare_loops import compute_median_interval

COMPARED_STEP_COUNT = 2  # the second depends on the optimizer's state
MIN_ROUND_COUNT = 3
MIN_DURATION_S = 8
MAX_SLOWDOWN = 1.5  # a step that takes this many times as long as the fastest of its side is not timed again


def write_comparison(job, entries, native_steps):
    """`entries` has the backends' classes, and `native_steps` the hand-written steps, both by name."""
    trainers = {
        name: Trainer(pkgutil.resolve_name(f"stepbench_adapters.{entry}")(job))
        for name, entry in entries.items()
    }
    expected = [list(train_backend(job, trainer)) for trainer in trainers.values()]
    actual = [list(train_native(job, step)) for step in native_steps.values()]
    errors = [
        [compute_errors(job, *pair) for pair in zip(reference, result, strict=True)]
        for reference in expected
        for result in actual
    ]
    loss_errors, update_errors = np.max(errors, axis=0).T.tolist()

    sides = [
        {name: functools.partial(time_backend, trainer) for name, trainer in trainers.items()},
        {
            name: functools.partial(time_native, step, step.put(*job.load_batch(0)))
            for name, step in native_steps.items()
        },
    ]
    (backend, backend_s), (native, native_s) = find_fastest(sides)
    ratios = np.divide(backend_s, native_s).tolist()
    comparison = {
        "loss_error": max(loss_errors),
        "update_errors": update_errors,
        "backend": backend,
        "backend_ms": 1000 * statistics.median(backend_s),
        "native": native,
        "native_ms": 1000 * statistics.median(native_s),
        "ratio": statistics.median(ratios),
        "round_count": len(ratios),
        "interval": compute_median_interval(ratios),
    }
    (job.workspace.output_directory / "comparison.json").write_text(json.dumps(comparison))


def get_initial_weights(job):
    """Return the parameters and the running statistics."""
    names = [name for name in job.initial_state if name in job.spec.trained or ".running_" in name]
    return {name: job.initial_state[name].copy() for name in names}


def get_axis_order(name, rank):
    """In JAX and Keras, filters are HWIO, and a dense layer's matrix has its inputs first."""
    if rank == 1 or name in ("embedding.weight", "positions"):
        return tuple(range(rank))
    return (*range(2, rank), 1, 0)


def train_backend(job, trainer):
    """Yield the loss and the weights after each compared step. The optimizer's state starts at zero."""
    zeros = {name: np.zeros_like(array) for name, array in job.initial_state.items()}
    trainer.backend.replace_state(zeros | get_initial_weights(job))
    for index in range(COMPARED_STEP_COUNT):
        ((loss,),) = trainer.run_steps([Step(index, job.get_hyperparameters(index))])
        yield loss.item(), {name: array.copy() for name, array in trainer.iterate_state()}


def train_native(job, step):
    for index in range(COMPARED_STEP_COUNT):
        yield float(step(*step.put(*job.load_batch(index)))), step.get_weights()


def compute_errors(job, expected, actual):
    """Return the relative error of the loss, and the largest one of a tensor's change since the start."""
    (expected_loss, expected_weights), (loss, weights) = expected, actual
    update_errors = [
        np.linalg.norm(weights[name] - expected_weights[name])
        / np.linalg.norm(expected_weights[name] - start)
        for name, start in get_initial_weights(job).items()
    ]
    return abs(loss / expected_loss - 1), np.max(update_errors)


def time_backend(trainer):
    return trainer.time_block(warm_up_call_count=0, call_count=1, first_call=1).seconds


def time_native(step, batch):
    start_time = perf_counter()
    step(*batch)
    step.wait()
    return perf_counter() - start_time


def find_fastest(sides):
    """Return the name and the durations of each side's fastest step. A side has timing functions by name."""
    durations = [{name: [] for name in side} for side in sides]
    round_count = 0
    start_time = perf_counter()
    while round_count < MIN_ROUND_COUNT or perf_counter() - start_time < MIN_DURATION_S:
        round_count += 1
        for index, side in enumerate(sides):
            for name, values in durations[index].items():
                values.append(side[name]())
            if round_count > 1:
                max_seconds = MAX_SLOWDOWN * min(map(min, durations[index].values()))
                durations[index] = {
                    name: values for name, values in durations[index].items() if min(values) <= max_seconds
                }
    return [min(side.items(), key=lambda item: statistics.median(item[1])) for side in durations]
