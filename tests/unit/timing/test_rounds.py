"""Block sizes and rounds, with fake workers and simulated time."""

import random
from dataclasses import replace
from types import SimpleNamespace

import pytest

from adapters.worker.replies import BlockResult
from adapters.worker.requests import TimeBlock
from adapters.worker.trainer import is_steady
from bench.timing import noise, rounds
from bench.timing.blocks import Calibration, plan_block
from bench.timing.rounds import TARGET_ROUNDS, Participant, Sample

CALIBRATION = Calibration(steps_per_call=1, call_s=0.001, overlap_s=0, settling_calls=0, graph_count=1)


class FakeWorker:
    pid = 0
    context = SimpleNamespace(config=SimpleNamespace(threads=1))

    def __init__(self, call_s=0.001, graph_count=1, divergent_block=None):
        self.call_s = call_s
        self.graph_count = graph_count
        self.divergent_block = divergent_block
        self.block_count = 0
        self.is_alive = True

    def send(self, request):
        self.block_count += 1
        divergence = "the loss became nan" if self.block_count == self.divergent_block else None
        return BlockResult(self.call_s * request.call_count, divergence, self.graph_count)

    def close(self):
        self.is_alive = False


@pytest.fixture
def run_rounds(monkeypatch):
    """Run with one round in each window. The first `loaded_window_count` windows have foreign load."""

    def run(*participants, window_s=0.25, loaded_window_count=0, previous_samples=(), retry_budget_s=10):
        load_flags = iter([True] * loaded_window_count)

        class FakeMonitor:
            def __init__(self, *_):
                self.readings = iter([0])

            @property
            def elapsed_s(self):
                return next(self.readings, window_s)

            def has_foreign_load(self):
                return next(load_flags, False)

        monkeypatch.setattr(noise, "LoadMonitor", FakeMonitor)
        return rounds.run_rounds(
            participants,
            process_index=1,
            previous_samples=previous_samples,
            order_rng=random.Random(0),
            retry_budget_s=retry_budget_s,
        )

    return run


def create_participant(is_mismatch=False, is_optional=False, **worker_options):
    return Participant(FakeWorker(**worker_options), CALIBRATION, is_mismatch, is_optional)


@pytest.mark.parametrize(
    ("durations_ms", "expected"),
    [
        ([9, 9, 9, 1, 1, 1, 1, 1], False),
        ([1, 1, 1, 1, 1, 1, 30, 1], False),
        ([1.9, 1.8, 1.6, 1.5, 1.3, 1.2, 1.1, 1], False),
        ([9, 9, 9, *[1] * 8], True),
        ([1] * 4, False),
        ([300, 300, 300, 10], False),
        ([9000, 200, 200, 200], False),
        ([300, 300, 200, 200], False),
        ([9000, *[200] * 4], True),
    ],
)
def test_warm_up_outlasts_slow_first_steps_and_late_recompile(durations_ms, expected):
    assert is_steady([duration_ms / 1000 for duration_ms in durations_ms]) == expected


@pytest.mark.parametrize(
    ("changes", "warm_up_call_count", "call_count"),
    [
        ({}, 8, 20),
        ({"call_s": 1.0}, 1, 1),
        ({"call_s": 1.0, "settling_calls": 3}, 3, 1),
        ({"call_s": 0.01, "overlap_s": 0.01}, 1, 25),
        ({"call_s": 1e-5, "steps_per_call": 10}, 40, 40),
        ({"cycle_calls": 12}, 8, 24),
        ({"call_s": 1.0, "cycle_calls": 5}, 1, 5),
        ({"call_s": 1e-5, "cycle_calls": 12}, 396, 396),
    ],
    ids=["default", "slow", "settling", "asynchronous", "step-limit", "cycle", "slow-cycle", "cycle-limit"],
)
def test_block_size_follows_calibration(changes, warm_up_call_count, call_count):
    assert plan_block(replace(CALIBRATION, **changes)) == TimeBlock(warm_up_call_count, call_count)


@pytest.mark.parametrize(
    ("changes", "expected_blocks"),
    [
        ({}, [(8, 20, 0), (8, 20, 0)]),
        ({"call_s": 0.1}, [(1, 1, 0), (1, 1, 2), (1, 1, 4), (1, 1, 6), (1, 1, 8), (1, 1, 0)]),
        ({"call_s": 1.0, "settling_calls": 7}, [(7, 1, 0), (1, 1, 8), (7, 1, 0)]),
        ({"call_s": 1.0, "steps_per_call": 10}, [(1, 1, 0), (1, 1, 0)]),
    ],
    ids=["fast", "slow", "long", "loop"],
)
def test_slow_blocks_share_load_for_ten_steps(changes, expected_blocks):
    block = None
    for expected in expected_blocks:
        block = plan_block(replace(CALIBRATION, **changes), block)
        assert block == TimeBlock(*expected)


def test_only_optional_slow_participant_leaves_rounds(run_rounds):
    result = run_rounds(
        create_participant(is_optional=True, call_s=0.004),
        create_participant(is_optional=True, call_s=0.0001, is_mismatch=True),
        create_participant(is_optional=True),
        create_participant(is_optional=True, call_s=0.0012),
        create_participant(is_optional=True, call_s=0.002),
        create_participant(call_s=0.002),
        loaded_window_count=3,
    )
    assert [len(participant.samples) for participant in result.participants] == [28, 28, 28, 28, 8, 28]


def test_participant_returns_when_its_rounds_turn_out_disturbed(run_rounds):
    baseline = create_participant()
    send = baseline.worker.send

    def send_after_slow_start(request):
        baseline.worker.call_s = 0.002 if baseline.worker.block_count < 6 else 0.001
        return send(request)

    baseline.worker.send = send_after_slow_start
    _, slow = run_rounds(baseline, create_participant(is_optional=True, call_s=0.01)).participants
    assert [sample.disturbed for sample in slow.samples] == [True] * 5 + [False] * 5


def test_results_have_samples_and_recompiles_of_each_participant(run_rounds):
    result = run_rounds(create_participant(), create_participant(call_s=0.002, graph_count=3))
    for participant, step_ms in zip(result.participants, [1, 2], strict=True):
        expected = [Sample(1, index, 20, pytest.approx(step_ms), False) for index in range(TARGET_ROUNDS)]
        assert participant.samples == expected
    assert [participant.recompile_count for participant in result.participants] == [0, 2]
    assert result.retry_s == 0


def test_slow_steps_get_minimum_round_count(run_rounds):
    (result,) = run_rounds(create_participant(), window_s=20).participants
    assert len(result.samples) == 5


def test_error_excludes_only_its_participant(run_rounds):
    divergent = create_participant(divergent_block=3)
    mismatched = create_participant(divergent_block=3, is_mismatch=True)
    failed, timed = run_rounds(divergent, mismatched).participants
    assert str(failed.error).startswith("the loss became nan while it was timed")
    assert (failed.samples, divergent.worker.is_alive, divergent.worker.block_count) == ([], False, 3)
    assert (timed.error, len(timed.samples)) == (None, TARGET_ROUNDS)


@pytest.mark.parametrize(("retry_budget_s", "repeated_count", "retry_s"), [(10, 4, 1), (0.5, 0, 0.5)])
def test_disturbed_rounds_are_repeated_within_budget(run_rounds, retry_budget_s, repeated_count, retry_s):
    result = run_rounds(create_participant(), loaded_window_count=4, retry_budget_s=retry_budget_s)
    samples = result.participants[0].samples
    assert [sample.round for sample in samples if sample.disturbed] == [0, 1, 2, 3]
    assert (len(samples), result.retry_s) == (TARGET_ROUNDS + repeated_count, retry_s)


def test_previous_samples_set_first_round_and_drift_limit(run_rounds):
    previous_samples = [Sample(process, index, 20, 0.5, False) for process in (0, 1) for index in range(25)]
    result = run_rounds(create_participant(), previous_samples=previous_samples, retry_budget_s=0)
    assert result.participants[0].samples[0].round == 25
    assert all(sample.disturbed for sample in result.participants[0].samples)


def test_disturbed_warm_up_is_corrected(run_rounds):
    (result,) = run_rounds(create_participant(call_s=0.00025)).participants
    assert [sample.steps for sample in result.samples[:2]] == [20, 80]
    assert result.calibration.call_s == pytest.approx(0.00025)
