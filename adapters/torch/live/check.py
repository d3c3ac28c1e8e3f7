"""Verifies a program that `compile_step` built against float64 and eager, on the user's state and batch."""

import numpy as np

from ...arrays import Array, State
from ...backend import Backend
from ...errors import Mismatch
from ...job import Job
from ...verification import verdict
from ...verification.replays import Start, find_mismatch
from ...verification.table import Table, tabulate_distances
from ...worker.trainer import Step, Trainer
from ..reference.eager_variants import replay_step
from ..reference.service import Reference

MIN_STEP_COUNT = 2  # so that the state passes from one call to the next
# Each trained weight is multiplied by a random factor up to 1. The first minimum with a valid state is used.
MIN_FACTORS = {Start.INITIAL: [], Start.NEAR: [0.99], Start.DISTANT: [0.0, 0.99]}


def check_backend(backend: Backend, reference_job: Job) -> None:
    """Raise `Mismatch` unless the steps of `backend` on batch 0 match the reference. Overwrites its state."""
    verifier = _StepVerifier(backend, reference_job)
    try:
        reason = find_mismatch(verifier.run_checks, verifier.tolerances)
    finally:
        backend.restore_python_state(None)
    if reason:
        raise Mismatch(f"the compiled step differs from eager PyTorch in verification {reason}")


class _StepVerifier:
    """Steps are numbered from 1. Step N leads from state N - 1 to state N, whose key is `str(N)`."""

    def __init__(self, backend: Backend, reference_job: Job) -> None:
        self.backend = backend
        self.job = job = backend.job
        self.trainer = Trainer(backend)
        self.reference = Reference(reference_job)
        self.tolerances = verdict.TOLERANCES[job.config.precision]
        self.generator = np.random.default_rng(job.config.seed)
        step_count = max(len(job.spec.probes), MIN_STEP_COUNT)
        self.steps = [Step(0, job.get_probe(index)) for index in range(step_count)]

    def run_checks(self, start: Start) -> Table:
        states = [self._create_state(start)]
        self.backend.replace_state(states[0])
        distances_by_step = {}
        for number, step in enumerate(self.steps, 1):
            results, end = self._run_step(number)
            distances_by_step[number] = self.reference.compute_distances(
                states[-1], step, results, end, str(number - 1), str(number)
            )
            states.append(end)

        def measure_discontinuities(number: int) -> dict[str, float]:
            index = number - 1
            return self.reference.compute_discontinuities(states[index], self.steps[index], str(index))

        distances = tabulate_distances(distances_by_step)
        checks = verdict.evaluate_with_discontinuities(
            distances,
            verdict.compute_median_eager_errors(distances),
            self.tolerances,
            measure_discontinuities,
        )
        checks["waived"] = np.zeros_like(checks["passed"])
        return verdict.reject_biased_tensors(checks, self.tolerances)

    def _create_state(self, start: Start) -> State:
        for min_factor in MIN_FACTORS[start]:
            state = dict(self.job.initial_state)
            for name in self.job.spec.trained:
                factors = self.generator.uniform(min_factor, 1, state[name].shape)
                state[name] = np.asarray(state[name] * factors, state[name].dtype)
            if self._is_valid_state(state):
                return state
        return self.job.initial_state

    def _is_valid_state(self, state: State) -> bool:
        """A perturbation can leave the domain of the loss, as for a matrix that must be positive definite."""
        try:
            (loss,) = replay_step(self.reference.eager, state, self.steps[0]).results
        except (RuntimeError, ValueError, AssertionError):
            return False
        return bool(np.isfinite(loss))

    def _run_step(self, number: int) -> tuple[list[Array], State]:
        """A loop takes one step in a call, as it does for `compile_step`."""
        if number > 1:  # the reference has changed the globals that it shares with the backend
            self.backend.restore_python_state(str(number - 1))
        (results,) = self.trainer.run_steps([self.steps[number - 1]])
        self.backend.save_python_state(str(number))
        # `fetch` may return read-only memory, or memory that the next step overwrites.
        is_last = number == len(self.steps)
        state = {
            name: np.require(array, requirements="W") if is_last else np.array(array)
            for name, array in self.trainer.iterate_state()
        }
        return [np.array(result) for result in results], state
