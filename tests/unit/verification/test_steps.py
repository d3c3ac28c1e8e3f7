"""Streaming, replays and waivers, with a fake worker and reference."""

from types import SimpleNamespace

import pytest

from adapters.errors import Timeout
from adapters.job_config import JobConfig
from adapters.worker import requests
from adapters.worker.replies import Checksum, Discontinuities, StepDistances, TensorDistance
from adapters.workspace import Workspace
from bench.verification import steps
from bench.verification.trajectory import Trajectory
from support.factories.shapes import create_shape_mix


class FakeWorker:
    """Acts as both the backend and the reference. A state is its step number, and a file holds one.

    `get_error(step, batch, is_replay)` gives the backend's error, and `get_eager_error(step)` eager's.
    """

    def __init__(self, directory, get_error, discontinuity=0.0, shapes=None, get_eager_error=lambda _: 0):
        self.context = SimpleNamespace(
            config=JobConfig("cpu", "fp32", "train", threads=1, seed=0),
            workspace=Workspace(directory / "model.py", directory, directory, directory),
            spec=SimpleNamespace(batch_count=steps.BATCH_COUNT, shapes=shapes),
        )
        self.context.workspace.initial_state_file.write_text("0")
        self.directory = directory
        self.get_error = get_error
        self.get_eager_error = get_eager_error
        self.discontinuity = discontinuity
        self.discontinuity_steps = []
        self.max_file_count = 0
        self.call_count = 0

    def send(self, request):
        self.max_file_count = max(self.max_file_count, len(list(self.directory.rglob("*.state"))))
        match request:
            case requests.LoadState():
                self.state = int(request.state_file.read_text())
            case requests.SaveState():
                request.state_file.write_text(str(self.state))
            case requests.RecordSteps():
                assert request.first_probe == self.state
                self.state += len(request.batch_indices)
                self.call_count += 1
                for file in request.results_files:
                    file.touch()
                return Checksum(sum(request.batch_indices))
            case requests.ComputeStateChecksum():
                return Checksum(self.state)
            case requests.LoadStart():
                self.start = int(request.state_file.read_text())
            case requests.MeasureDiscontinuities():
                assert request.probe_index == self.start
                self.discontinuity_steps.append(self.start + 1)
                return Discontinuities({"w": self.discontinuity})
            case requests.MeasureStep():
                step = int(request.after_file.read_text())
                assert request.probe_index == self.start == step - 1
                error = self.get_error(step, request.batch_index, request.after_key == steps.REPLAY_KEY)
                eager_error = self.get_eager_error(step)
                return StepDistances(
                    [TensorDistance("w", "parameter", 100, True, 1, 0, error, eager_error, 0, 0)]
                )
        return None


@pytest.mark.parametrize(("steps_per_call", "file_count"), [(1, 2), (10, 4)])
def test_states_are_streamed(tmp_path, steps_per_call, file_count):
    worker = FakeWorker(tmp_path, lambda *_: 0.0)
    assert steps.verify_steps(worker, worker, steps_per_call).mismatch_reason is None
    assert worker.max_file_count == file_count


@pytest.mark.parametrize(("steps_per_call", "expected"), [(1, (*range(10), 10)), (10, (45, 49, 20))])
def test_later_process_computes_checksums_of_verified_calls(tmp_path, steps_per_call, expected):
    worker = FakeWorker(tmp_path, lambda step, *_: 0.03 if step == 4 else 0.0)
    assert steps.verify_steps(worker, worker, steps_per_call).checksums == expected
    assert Trajectory(worker, steps_per_call).compute_checksums() == expected


@pytest.mark.parametrize(("discontinuity", "is_verified"), [(0.003, True), (0.0, False)])
def test_early_spike_of_eager_error_is_judged_by_final_median(tmp_path, discontinuity, is_verified):
    def get_error(step, *_):
        return 0.005 if step <= 3 else 0.0

    worker = FakeWorker(tmp_path, get_error, discontinuity, get_eager_error=get_error)
    assert (steps.verify_steps(worker, worker, steps_per_call=1).mismatch_reason is None) == is_verified
    assert worker.discontinuity_steps == [1, 2, 3]


@pytest.mark.parametrize(
    ("steps_per_call", "is_wrong", "is_waived"),
    [
        (1, lambda step, batch, is_replay: batch == 3, True),
        (1, lambda step, batch, is_replay: step == 4, False),
        (10, lambda step, batch, is_replay: step == 4 and not is_replay, False),
    ],
    ids=["one-batch", "one-state", "full-length-loop"],
)
def test_only_batch_specific_error_is_waived(tmp_path, steps_per_call, is_wrong, is_waived):
    worker = FakeWorker(tmp_path, lambda *arguments: 0.03 if is_wrong(*arguments) else 0.0)
    result = steps.verify_steps(worker, worker, steps_per_call)
    failures = result.checks[~result.checks.passed]
    assert (list(failures.step), list(failures.waived)) == ([4], [is_waived])
    assert (result.mismatch_reason is None) == is_waived
    assert len(result.checks) == (10 if steps_per_call == 1 else 20)


def test_discontinuity_is_measured_for_failed_steps_only(tmp_path):
    worker = FakeWorker(tmp_path, lambda step, *_: 0.03 if step == 4 else 0.0, discontinuity=0.02)
    checks = steps.verify_steps(worker, worker, steps_per_call=1).checks
    assert checks.passed.all()
    assert list(checks.step[checks.discontinuity > 0]) == worker.discontinuity_steps == [4]
    assert worker.call_count == 10  # no state was recreated


def test_reference_error_names_step_and_keeps_status(tmp_path):
    def raise_timeout(*_):
        raise Timeout("no reply")

    worker = FakeWorker(tmp_path, raise_timeout)
    with pytest.raises(Timeout, match="step 1, in the reference: no reply"):
        steps.verify_steps(worker, worker, steps_per_call=1)


def test_every_shape_is_verified_twice(tmp_path):
    lengths = [1] * 100 + list(range(2, 17))
    worker = FakeWorker(tmp_path, lambda *_: 0.0, shapes=create_shape_mix(lengths))
    checks = steps.verify_steps(worker, worker, steps_per_call=1).checks
    assert sorted(lengths[batch] for batch in checks.batch) == sorted([*range(1, 17)] * 2)


@pytest.mark.parametrize(
    ("rare_count", "wrong_batches", "is_waived"),
    [(4, {20}, True), (4, {20, 21, 22, 23}, False), (1, {20}, False)],
    ids=["one-batch", "whole-shape", "no-batch-to-replay"],
)
def test_waiver_replays_same_shape(tmp_path, rare_count, wrong_batches, is_waived):
    shapes = create_shape_mix([1, 2, 3, 4] * 5 + [5] * rare_count + [1] * 4)

    def get_error(step, batch, is_replay):
        return 0.03 if step == 5 and batch in wrong_batches else 0.0

    worker = FakeWorker(tmp_path, get_error, shapes=shapes)
    assert (steps.verify_steps(worker, worker, steps_per_call=1).mismatch_reason is None) == is_waived
