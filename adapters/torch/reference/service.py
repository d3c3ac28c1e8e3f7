"""Repeats a backend's step in float64 and in eager, and measures the distance of each from float64."""

import contextlib
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from time import perf_counter

import numpy as np
import torch

from ...arrays import Array, State, load_array_list, map_state, release_pages
from ...errors import BadWorkload, Mismatch
from ...job import Job
from ...verification.footprint import Capacity, estimate_footprint
from ...worker import replies
from ...worker.services import ReferenceService
from ...worker.trainer import Step, Trainer
from ..eager import Eager
from ..graph_export.serialization import write_graph, write_update_graph
from ..workload.source_locations import convert_workload_errors
from .digest import compute_digest
from .discontinuities import LOW_PRECISION_PERTURBATIONS, measure_rounding_spread, measure_second_differences
from .distances import RELATIVE_ROUNDING, measure_results, measure_tensor
from .eager_variants import Float64Eager, Tf32Eager, replay_step
from .held_out import HeldOutEvaluator
from .prepare import write_prepared_files

# Tolerances scale with eager's error. If even its loss or output is off by this fraction, anything passes.
MAX_EAGER_RELATIVE_ERROR = 0.01


@contextlib.contextmanager
def _release_gpu_cache() -> Iterator[None]:
    """A backend's next step may need the memory that the reference's activations took."""
    yield
    torch.cuda.empty_cache()


class Reference(ReferenceService):
    def __init__(self, job: Job) -> None:
        self.job = job
        self.start: State = {}
        self.start_key = ""
        # The last step that was measured from `start`, and the float64 state after it.
        self.measured_step: Step | None = None
        self.float64_end: dict[str, torch.Tensor] = {}

    @cached_property
    def eager(self) -> Eager:
        """The step at the job's precision."""
        return Tf32Eager(self.job) if self.job.config.precision == "tf32" else Eager(self.job)

    @cached_property
    def float64_eager(self) -> Eager:
        return Float64Eager(self.job)

    @cached_property
    def float64_trainer(self) -> Trainer:
        return Trainer(self.float64_eager)

    @cached_property
    def random_trainer(self) -> Trainer:
        return Trainer(Eager(self.job.replace_config(is_deterministic=False)))

    @cached_property
    def unperturbed_reference(self) -> "Reference":
        return Reference(self.job.replace_config(is_deterministic=False))

    @cached_property
    def evaluator(self) -> HeldOutEvaluator:
        return HeldOutEvaluator(self.job)

    @cached_property
    def tensor_kinds(self) -> dict[str, str]:
        kinds = {name: "parameter" for name, _ in self.eager.model.named_parameters()}
        return kinds | {name: "buffer" for name, _ in self.eager.model.named_buffers()}

    def prepare_workload(
        self, batch_size: int | None, batch_count: int, learning_batch_count: int, capacity: Capacity
    ) -> replies.PreparedWorkload:
        job = self.job
        write_prepared_files(job, batch_size, batch_count, learning_batch_count, capacity)
        with convert_workload_errors(job.workspace):
            self._validate_float64_result()
            if job.config.is_training and not any(map(self._has_update, range(job.spec.batch_count))):
                raise BadWorkload(
                    "no step changes a weight by more than float32's rounding, so nothing could be verified: "
                    "the learning rate or the gradient is too close to 0"
                )
            if job.spec.learning_batch_count:
                self.evaluator.validate_sample()
        footprint = estimate_footprint(job.initial_state, job.spec.trained)
        return replies.PreparedWorkload(compute_digest(job.workspace), footprint.reference_bytes)

    def export_graph(self) -> replies.Duration:
        start_time = perf_counter()
        write_graph(self.job.replace_config(is_deterministic=False))
        if self.job.config.is_training:
            write_update_graph(self.job)
        seconds = perf_counter() - start_time
        if self.job.spec.properties.is_random:
            write_graph(self.job)
        return replies.Duration(seconds)

    @_release_gpu_cache()
    def sample_random_steps(self, trial_count: int, batch_index: int) -> replies.RandomSamples:
        return self.random_trainer.sample_random_steps(trial_count, batch_index)

    def reset_state(self) -> None:
        self.float64_trainer.reset_state()

    @_release_gpu_cache()
    def train_steps(self, batch_indices: list[int]) -> replies.LossCurve:
        return self.float64_trainer.train_steps(batch_indices)

    @_release_gpu_cache()
    def evaluate_state(self, state_file: Path) -> replies.HeldOutMetrics:
        return self.evaluator.compute_metrics(map_state(state_file))

    def load_start(self, state_file: Path, key: str) -> None:
        self.start.clear()
        self.float64_end.clear()
        self.start = {name: np.array(array) for name, array in map_state(state_file).items()}
        self.start_key = key
        self.measured_step = None

    @_release_gpu_cache()
    def measure_step(
        self,
        batch_index: int,
        probe_index: int,
        results_file: Path,
        after_file: Path,
        after_key: str,
        is_deterministic: bool,
    ) -> replies.StepDistances:
        is_perturbed = self.job.spec.has_perturbed_state and self.job.config.is_deterministic
        reference = self.unperturbed_reference if is_perturbed and not is_deterministic else self
        step = Step(batch_index, self.job.get_probe(probe_index))
        distances = reference.compute_distances(
            self.start, step, load_array_list(results_file), map_state(after_file), self.start_key, after_key
        )
        self.measured_step = step
        return replies.StepDistances(distances)

    def compute_distances(
        self, start: State, step: Step, results: list[Array], end: State, before_key: str, after_key: str
    ) -> list[replies.TensorDistance]:
        """Measure the `results` and the `end` of a backend's `step`. `replay_step` takes the keys."""
        self._unload_eager()
        self.float64_end.clear()
        reference = replay_step(self.float64_eager, start, step, before_key, after_key)
        self.float64_end = reference.state
        eager = replay_step(self.eager, start, step, before_key, after_key)
        distances = measure_results(
            "loss" if self.job.config.is_training else "output",
            actual=results,
            eager=eager.results,
            reference=reference.results,
        )
        for name, expected in reference.state.items():
            if name not in end or end[name].shape != expected.shape:
                raise Mismatch(f"the backend's state has no {name} of shape {tuple(expected.shape)}")
            distance = measure_tensor(
                name,
                self.tensor_kinds.get(name, "optimizer"),
                start=start[name] if name in start else np.zeros_like(end[name]),
                actual=end[name],
                eager=eager.state[name],
                reference=expected,
            )
            distances.append(distance)
            release_pages({name: end[name]})
        return distances

    @_release_gpu_cache()
    def measure_discontinuities(self, batch_index: int, probe_index: int) -> replies.Discontinuities:
        step = Step(batch_index, self.job.get_probe(probe_index))
        return replies.Discontinuities(self.compute_discontinuities(self.start, step, self.start_key))

    def compute_discontinuities(self, start: State, step: Step, before_key: str) -> dict[str, float]:
        if self.job.config.precision in LOW_PRECISION_PERTURBATIONS:
            return measure_rounding_spread(self.float64_eager, self.eager, start, step, before_key)
        self._unload_eager()
        if step != self.measured_step:
            self.float64_end.clear()
        return measure_second_differences(self.float64_eager, start, step, before_key, self.float64_end)

    def _unload_eager(self) -> None:
        """It is not created here: `float64_eager` must be first, since it promotes the shared globals."""
        if "eager" in vars(self):
            self.eager.unload()

    def _validate_float64_result(self) -> None:
        step = Step(0, self.job.get_probe(0))
        reference = replay_step(self.float64_eager, self.job.initial_state, step).results
        eager = replay_step(self.eager, self.job.initial_state, step).results
        distances = measure_results("result", actual=eager, eager=eager, reference=reference)
        is_different = any(each.error > MAX_EAGER_RELATIVE_ERROR * each.update for each in distances)
        if is_different and self.job.config.precision == "fp32":
            raise BadWorkload(
                "eager PyTorch gives another result in float64 than in float32, so there is no reference"
            )

    def _has_update(self, batch_index: int) -> bool:
        """Return whether that step changes a tensor that the gradient reaches by more than its rounding."""
        start = self.job.initial_state
        step = Step(batch_index, self.job.get_probe(batch_index))
        for name, tensor in replay_step(self.float64_eager, start, step).state.items():
            value = tensor.numpy()
            has_gradient = self.tensor_kinds.get(name) != "buffer" and not name.endswith(":step")
            update_norm = np.linalg.norm(np.subtract(value, start.get(name, 0), dtype=np.float64))
            if has_gradient and update_norm > RELATIVE_ROUNDING * np.linalg.norm(value):
                return True
        return False
