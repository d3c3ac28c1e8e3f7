"""Held-out loss and accuracy of a trained state, in eager PyTorch."""

import contextlib
import math
import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from ...arrays import Array, State
from ...job import Job
from ...spec import ModelProperties
from ...step.batch_signature import BatchSignature
from ...worker.replies import HeldOutMetrics
from ..python_state.snapshot import reset_globals
from ..workload.batches import TEST_SOURCE, Batch, clone_batch, count_rows, read_batches
from ..workload.loader import import_workload, seed_generators
from ..workload.model_state import load_model_tensors
from ..workload.objective import Objective, Predictor, enter_modes
from ..workload.outputs import find_logits

MAX_EXAMPLE_COUNT = 2048
MIN_Z_SCORE = 3
MAX_EXCESS_OVERLAP = 0.5  # fraction of held-out examples, beyond what duplicates in the data explain

Padding = dict[int, list[float]]  # the padding values of each tensor whose shape varies, by index in a batch


@dataclass(frozen=True)
class Sample:
    """The batches from one call to `test_data()`."""

    batches: list[Batch]
    signature: BatchSignature
    example_count: int
    overlap_count: int  # of the examples whose inputs are also those of a training example
    expected_overlap_count: float  # from duplicates in the data alone

    @property
    def is_held_out(self) -> bool:
        return self.overlap_count - self.expected_overlap_count <= MAX_EXCESS_OVERLAP * self.example_count


class CrossEntropyRecorder(TorchFunctionMode):
    """Records the result of each call to `cross_entropy` with class indices, and which predictions match."""

    def __init__(self) -> None:
        super().__init__()
        self.calls: list[tuple[Tensor, Tensor | None]] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result = func(*args, **kwargs)
        if func is F.cross_entropy:
            logits, target = args  # it passes every other argument by keyword
            if logits.ndim > 1 and not target.is_floating_point():
                target = target.long().masked_fill(target == kwargs["ignore_index"], -1)
                self.calls.append((result, _match_predictions(logits.movedim(1, -1), target)))
        return result

    def find_matches(self, loss: Tensor) -> Tensor | None:
        """Return None unless `loss` is the only cross entropy: any other loss may not be a classifier's."""
        return self.calls[0][1] if len(self.calls) == 1 and self.calls[0][0] is loss else None


class HeldOutEvaluator:
    def __init__(self, job: Job) -> None:
        self.job = job
        indices = range(job.spec.learning_batch_count * job.spec.options.accumulation_steps)
        self.sample = choose_sample(job, list(map(job.load_batch, indices)))

    def validate_sample(self) -> None:
        """Raise what the workload's code raises if `test_data()` does not fit the model."""
        first_batch, batch_size = self.sample.batches[0], self.job.spec.batch_size
        if self.sample.signature.tree is None:
            self.compute_metrics(self.job.initial_state)
        elif (count_rows(first_batch) or batch_size) >= batch_size:  # a short batch may fail in train mode
            predictor = self._create_predictor(self.job.initial_state)
            predictor.functions.model.train()  # `compute_loss` need not work in eval mode
            predictor.call_model(clone_batch(first_batch))

    def compute_metrics(self, state: State) -> HeldOutMetrics:
        """A metric is None if a batch has none, if it is not finite, or if the sample is not held out."""
        if not self.sample.is_held_out:
            return HeldOutMetrics(None, None)
        predictor = self._create_predictor(state)
        with enter_modes(predictor.modes):
            return evaluate_sample(predictor, self.sample)

    def _create_predictor(self, state: State) -> Predictor:
        """The model is new for each state, since an evaluation may change its attributes."""
        spec = self.job.spec
        if spec.has_python_state:
            reset_globals(self.job)
        properties = ModelProperties(
            trained_globals=spec.properties.trained_globals,
            unregistered_tensors=spec.properties.unregistered_tensors,
            uses_default_device=spec.properties.uses_default_device,
        )
        predictor = Predictor(self.job, self.sample.signature, properties, state=None)
        predictor.move_to(torch.device(self.job.config.device))
        predictor.functions.model.train()  # the mode of `state`: in `eval`, a layer may merge its weights
        load_model_tensors(predictor.model, state)
        predictor.functions.model.eval()
        return predictor


def evaluate_sample(predictor: Objective, sample: Sample) -> HeldOutMetrics:
    """`predictor` is in eval mode, and has the signature of `sample`."""
    seed_generators(predictor.job.config.seed)  # a loss that is random gets the same noise for every backend
    with _enter_eval_mode(predictor.functions.loss):
        losses, matches = zip(*(_evaluate_batch(predictor, each) for each in sample.batches), strict=True)
    has_accuracy = all(batch_matches is not None for batch_matches in matches)
    accuracy = torch.cat(matches).double().mean().item() if has_accuracy else math.nan
    counts = _count_examples(sample.batches, predictor.job.spec.batch_size)
    total_loss = sum(loss * count for loss, count in zip(losses, counts, strict=True))
    metrics = accuracy, total_loss / sum(counts)
    return HeldOutMetrics(*(value if math.isfinite(value) else None for value in metrics))


@contextlib.contextmanager
def _enter_eval_mode(loss: object) -> Iterator[None]:
    """Restore the mode afterwards: the reference's steps share a `loss` module that is not trained."""
    modules = [module for module in loss.modules() if module.training] if isinstance(loss, nn.Module) else []
    for module in modules:
        module.training = False
    try:
        yield
    finally:
        for module in modules:
            module.training = True


def _count_examples(batches: list[Batch], batch_size: int) -> list[int]:
    """Return the example count of each of `batches`, or 1 for each if no tensor has a row per example."""
    row_counts = [count for count in map(count_rows, batches) if count]
    if len(row_counts) == len(batches):
        return row_counts
    indices = [
        index
        for index, tensor in enumerate(batches[0])
        if tensor.ndim and all(len(batch[index]) == batch_size for batch in batches[:-1])
    ]
    return [min((len(batch[index]) for index in indices), default=1) or 1 for batch in batches]


def _evaluate_batch(predictor: Objective, batch: Batch) -> tuple[float, Tensor | None]:
    """Return the loss, which is NaN if it raises, and whether each predicted class is correct.

    Autograd stays enabled, since a loss may differentiate with respect to the inputs.
    """
    signature = predictor.signature
    batch = [tensor.to(predictor.device_type, copy=True) for tensor in batch]
    inputs, targets = batch[: signature.input_count], batch[signature.input_count :]
    matches = None
    if signature.tree is None:
        output = predictor.call_model(inputs)
        matches = _match_predictions(find_logits(output), targets[0]) if len(targets) == 1 else None
    try:
        if signature.tree is None:
            return predictor.functions.loss(output, signature.build_target(targets)).item(), matches
        with CrossEntropyRecorder() as recorder:
            loss = predictor.call_model(inputs)
        return loss.item(), recorder.find_matches(loss)
    except Exception as error:  # a model may return something else in eval mode, such as detections
        print(f"no test loss: the loss raised {error!r} in eval mode", file=sys.stderr)
        return math.nan, matches


def choose_sample(job: Job, training_batches: list[list[Array]]) -> Sample:
    """Use the seed of `data()`, so that a random split is the same, unless that repeats synthetic examples.

    Another seed lowers the overlap of synthetic examples, and raises that of a split.
    """
    padding = _infer_padding(training_batches)
    training_counts = Counter(_hash_examples(training_batches, job.spec.signature, padding))
    sample = _read_sample(job, job.config.seed, training_counts, padding)
    # This decides for a sample that is too small for a z-score.
    is_full_overlap = sample.overlap_count == min(sample.example_count, training_counts.total())
    has_excess_overlap = _is_significantly_greater(sample.overlap_count, sample.expected_overlap_count)
    if not (is_full_overlap or has_excess_overlap):
        return sample
    reseeded = _read_sample(job, (job.config.seed + 1) % 2**32, training_counts, padding)
    has_lower_overlap = _is_significantly_greater(sample.overlap_count, reseeded.overlap_count)
    is_synthetic = reseeded.overlap_count == 0 or has_lower_overlap
    return reseeded if is_synthetic else sample


def _is_significantly_greater(count: float, other_count: float) -> bool:
    """Return whether the difference between two Poisson counts is too large for chance."""
    return count - other_count > MIN_Z_SCORE * math.sqrt(count + other_count)


def _read_sample(job: Job, seed: int, training_counts: Counter[int], padding: Padding) -> Sample:
    workload = import_workload(job)
    batch_size = job.spec.batch_size
    max_count = math.ceil(MAX_EXAMPLE_COUNT / batch_size)
    seed_generators(seed)
    batches, signature = read_batches(
        workload.test_data(),
        TEST_SOURCE,
        batch_size,
        min_count=1,
        max_count=max_count,
        expected=job.spec.signature,
    )
    array_batches = ([tensor.numpy() for tensor in batch] for batch in batches)
    hashes = list(_hash_examples(array_batches, signature, padding))
    overlap_count = sum(example_hash in training_counts for example_hash in hashes)
    # A held-out example equals a training example about as often as one training example equals another.
    duplicate_rate = sum(count for count in training_counts.values() if count > 1) / training_counts.total()
    return Sample(
        batches,
        signature,
        example_count=len(hashes),
        overlap_count=overlap_count,
        expected_overlap_count=duplicate_rate * len(hashes),
    )


def _infer_padding(array_batches: Iterable[list[Array]]) -> Padding:
    """The padding value of a tensor is taken to be the one that most often repeats at an end of its rows."""
    shapes: defaultdict[int, set[tuple[int, ...]]] = defaultdict(set)
    end_counts: defaultdict[int, Counter[float]] = defaultdict(Counter)
    for batch in array_batches:
        for index, array in enumerate(batch):
            shapes[index].add(array.shape[1:])
            if array.ndim < 2 or not array.size:
                continue
            rows = array.reshape(len(array), -1)
            for end in (rows[:, :2], rows[:, -2:]):
                end_counts[index].update(end[end[:, 0] == end[:, -1], 0].tolist())
    return {
        index: [0, *(value for value, _ in end_counts[index].most_common(1))]  # a mask is padded with 0
        for index in shapes
        if len(shapes[index]) > 1
    }


def _hash_examples(
    array_batches: Iterable[list[Array]], signature: BatchSignature, padding: Padding
) -> Iterator[int]:
    """Ignore `padding`, whose length depends on the other examples of a batch."""
    for batch in array_batches:
        inputs = list(map(np.atleast_1d, batch[: signature.input_count]))
        # The batch of `compute_loss` may also hold tensors that have no row per example.
        lengths = [len(array) for array in inputs]
        row_count = max(lengths, key=lambda length: (lengths.count(length), length))
        columns = {index: array for index, array in enumerate(inputs) if len(array) == row_count}
        for example in zip(*columns.values(), strict=True):
            unpadded = (
                array[~np.isin(array, padding[index])] if index in padding else array
                for index, array in zip(columns, example, strict=True)
            )
            yield hash(tuple(array.tobytes() for array in unpadded))


def _match_predictions(logits: Tensor | None, target: Tensor) -> Tensor | None:
    """Return whether each predicted class is correct, or None if this is not a classification."""
    if not isinstance(logits, Tensor) or logits.ndim < 2:
        return None
    if target.is_floating_point():
        if target.shape != logits.shape or target.min() < 0 or (target.sum(1) - 1).abs().max() > 1e-3:
            return None
        target = target.argmax(1)  # class probabilities
    # Classes come last in a sequence model, and second in what cross entropy itself takes.
    for dim in (logits.ndim - 1, 1):
        if logits.shape[:dim] + logits.shape[dim + 1 :] == target.shape and logits.shape[dim] > 1:
            is_correct = (logits.argmax(dim) == target) & ~logits.isnan().any(dim)
            return is_correct[target >= 0]  # a negative target marks padding
    return None
