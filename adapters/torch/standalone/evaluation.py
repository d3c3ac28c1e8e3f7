"""The held-out loss of the model that an adopted `train.py` trains."""

import contextlib
import copy
from collections.abc import Iterator

from ...job import Job
from ...standalone.console import print_line
from ..reference.held_out import Sample, choose_sample, evaluate_sample
from ..workload.batches import TRAINING_SOURCE, SignedBatch, iterate_batches, take_batches
from ..workload.loader import import_workload, seed_generators
from ..workload.objective import Objective, enter_modes
from ..workload.source_locations import convert_workload_errors

COMPARED_BATCH_COUNT = 400  # of data(), to recognize test examples that repeat the training examples


def read_held_out_sample(job: Job) -> Sample | None:
    """Return the examples of `test_data()` that `bench run` evaluates."""
    workload = import_workload(job)
    if not callable(getattr(workload, "test_data", None)):
        return None
    spec = job.spec
    with convert_workload_errors(job.workspace):
        seed_generators(job.config.seed)
        batches = iterate_batches(
            workload.data(), TRAINING_SOURCE, spec.batch_size, spec.signature, drop_last=True
        )
        training = take_batches(_stop_at_error(batches), 1, COMPARED_BATCH_COUNT)
        sample = choose_sample(job, [[tensor.numpy() for tensor in batch] for batch, _ in training])
    if not sample.is_held_out:
        print_line("There is no held-out loss, since most examples of test_data() are training examples.")
        return None
    return sample


def compute_held_out_loss(objective: Objective, sample: Sample) -> float | None:
    """Leave the model in eval mode, and the generators reseeded. Return None unless the loss is finite."""
    evaluated = copy.copy(objective)
    evaluated.signature = sample.signature
    objective.functions.model.eval()
    objective.model.eval()
    with enter_modes(objective.modes):
        return evaluate_sample(evaluated, sample).loss


def _stop_at_error(batches: Iterator[SignedBatch]) -> Iterator[SignedBatch]:
    """Training reports an error in data() when it reaches that batch."""
    yield next(batches)
    with contextlib.suppress(Exception):
        yield from batches
