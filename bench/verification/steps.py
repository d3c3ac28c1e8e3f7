"""Has the reference repeat each of a backend's steps from the backend's previous state, and judges them."""

import functools
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from adapters.errors import CellError
from adapters.spec import Spec
from adapters.verification import verdict
from adapters.verification.table import Table, tabulate_distances
from adapters.verification.verdict import REPLAY_COUNT
from adapters.worker import requests
from adapters.worker.replies import TensorDistance
from bench.verification.result import VerificationResult
from bench.verification.trajectory import STEP_COUNT, Trajectory, get_results_file
from bench.workers.process import Worker

BATCH_COUNT = STEP_COUNT + REPLAY_COUNT
REPLAY_KEY = "replay"


def verify_steps(worker: Worker, reference: Worker, steps_per_call: int) -> VerificationResult:
    """Compare the results and the updates of each of the steps of `worker` with those of `reference`."""
    with tempfile.TemporaryDirectory(dir=worker.context.workspace.prepared_directory) as directory:
        return _StepVerifier(Trajectory(worker, steps_per_call), reference, Path(directory)).run_checks()


def _choose_replay_batches(spec: Spec, failed_batch: int) -> list[int]:
    """A batch of another shape would run another program, and so waive a bug in that of `failed_batch`."""
    if spec.shapes is None:
        return [(failed_batch + 1 + offset) % spec.batch_count for offset in range(REPLAY_COUNT)]
    return spec.shapes.list_equal_steps(failed_batch)[1 : 1 + REPLAY_COUNT]


class _StepVerifier:
    """Only the states before and after one step exist at a time. An earlier one has to be recreated."""

    def __init__(self, trajectory: Trajectory, reference: Worker, directory: Path) -> None:
        self.trajectory = trajectory
        self.worker = trajectory.worker
        self.reference = reference
        self.directory = directory
        self.tolerances = verdict.TOLERANCES[self.worker.context.config.precision]
        self.discontinuities: dict[int, dict[str, float]] = {}  # by step

    def run_checks(self) -> VerificationResult:
        distances = self._measure_steps()
        checksums = self.trajectory.checksums
        median_eager_errors = verdict.compute_median_eager_errors(distances)
        checks = verdict.evaluate_with_discontinuities(
            distances, median_eager_errors, self.tolerances, self._provide_discontinuities
        )
        candidate_steps = verdict.find_waiver_candidates(checks)
        waived_steps = [
            step for step in candidate_steps if self._is_batch_specific(step, median_eager_errors)
        ]
        checks["waived"] = np.isin(checks["step"], waived_steps)
        checks = verdict.reject_biased_tensors(checks, self.tolerances)
        return VerificationResult(pd.DataFrame(checks), verdict.describe_mismatch(checks), checksums)

    def _measure_steps(self) -> Table:
        """Also measure the discontinuities of each step that fails by eager's errors so far."""
        batches = self.trajectory.batches
        distances_by_step = {}
        self._load_start(1, self.trajectory.initial_file)
        for step, state_file in enumerate(self.trajectory.iterate_states(self.directory), 1):
            distances_by_step[step] = self._measure_step(step, batches[step], state_file, key=str(step))
            medians = verdict.compute_median_eager_errors(tabulate_distances(distances_by_step))
            distances = tabulate_distances({step: distances_by_step[step]})
            if verdict.find_flip_steps(verdict.evaluate_distances(distances, medians, self.tolerances)):
                self.discontinuities[step] = self._measure_discontinuities(step, batches[step])
            if step + 1 in batches:
                self._load_start(step + 1, state_file)
        distances = tabulate_distances(distances_by_step)
        return distances | {"batch": np.array([batches[step] for step in distances["step"].tolist()])}

    def _provide_discontinuities(self, step: int) -> dict[str, float]:
        if step in self.discontinuities:
            return self.discontinuities[step]
        self._load_start(step, self.trajectory.recreate_state(step - 1, self.directory))
        return self._measure_discontinuities(step, self.trajectory.batches[step])

    def _is_batch_specific(self, step: int, median_eager_errors: dict[str, float]) -> bool:
        """Replay a failed `step`. A flip depends on the batch, while a bug recurs on other batches."""
        start_file = self.trajectory.recreate_state(step - 1, self.directory)
        self._load_start(step, start_file)
        replay_file = self.directory / "replay.state"

        def is_replay_correct(batch: int) -> bool:
            self.worker.send(requests.LoadState(start_file, key=str(step - 1)))
            self.worker.send(
                requests.RecordSteps([batch], step - 1, [get_results_file(self.directory, step)])
            )
            self.worker.send(requests.SaveState(replay_file, REPLAY_KEY))
            distances = tabulate_distances({step: self._measure_step(step, batch, replay_file, REPLAY_KEY)})
            replay_file.unlink()
            measure = functools.partial(self._measure_discontinuities, batch=batch)
            checks = verdict.evaluate_with_discontinuities(
                distances, median_eager_errors, self.tolerances, measure
            )
            return bool(checks["passed"].all())

        failed_batch = self.trajectory.batches[step]
        if self.trajectory.is_loop and is_replay_correct(failed_batch):
            return False  # alone it passes even on the same batch, so the bug is in the full-length loop
        batches = _choose_replay_batches(self.worker.context.spec, failed_batch)
        return len(batches) == REPLAY_COUNT and all(map(is_replay_correct, batches))

    def _load_start(self, step: int, state_file: Path) -> None:
        self._send_to_reference(requests.LoadStart(state_file, key=str(step - 1)), step)

    def _measure_step(self, step: int, batch: int, state_file: Path, key: str) -> list[TensorDistance]:
        request = requests.MeasureStep(
            batch_index=batch,
            probe_index=step - 1,
            results_file=get_results_file(self.directory, step),
            after_file=state_file,
            after_key=key,
            is_deterministic=self.worker.context.config.is_deterministic,
        )
        distances = self._send_to_reference(request, step).distances
        request.results_file.unlink()
        return distances

    def _measure_discontinuities(self, step: int, batch: int) -> dict[str, float]:
        request = requests.MeasureDiscontinuities(batch_index=batch, probe_index=step - 1)
        return self._send_to_reference(request, step).norms

    def _send_to_reference[Reply](self, request: requests.Request[Reply], step: int) -> Reply:
        try:
            return self.reference.send(request)
        except CellError as error:
            raise error.with_prefix(f"step {step}, in the reference") from error
