"""The steps that represent a workload's shapes, and the limit on their number."""

import random
from statistics import fmean

import pytest

from adapters.errors import Unsupported
from adapters.shapes.mix import MAX_CYCLE_STEPS, MAX_SHAPE_COUNT
from support.factories.shapes import create_shape_mix


def list_timed_lengths(lengths):
    return [lengths[step] for step in create_shape_mix(lengths).timed_steps]


def test_one_shape_has_no_mix():
    assert create_shape_mix([8] * 12) is None


def test_step_shape_is_that_of_all_its_micro_batches():
    mix = create_shape_mix([4, 4, 4, 6, 6, 4, 4, 6], accumulation_steps=2)
    assert (mix.first_steps, mix.first_batches) == ([0, 1, 2], [0, 3])
    assert mix.list_equal_steps(3) == [3, 1]


@pytest.mark.parametrize(
    ("lengths", "expected"),
    [
        ([4, 8] * 200, [4, 8]),
        ([4, 5, 6, 7, 8] * 25, [4, 5, 6, 7, 8]),
        ([16] * 300 + [32] * 100, [16, 16, 16, 32]),
        ([16] * 399 + [17], [16]),
        ([4] * 100 + [6] * 100 + [8] * 100, [4, 6, 8]),  # one step of length 6 would have the mean size too
        ([4, 8], [4, 8]),
    ],
)
def test_cycle_is_shortest_with_frequencies_of_data(lengths, expected):
    assert sorted(list_timed_lengths(lengths)) == expected


@pytest.mark.parametrize("seed", range(5))
def test_cycle_has_mean_length_of_skewed_data_in_any_order(seed):
    rng = random.Random(seed)
    lengths = [round(rng.lognormvariate(4, 0.6)) for _ in range(400)]
    timed_lengths = list_timed_lengths(lengths)
    assert len(timed_lengths) <= MAX_CYCLE_STEPS
    assert fmean(timed_lengths) == pytest.approx(fmean(lengths), rel=0.02)
    assert list_timed_lengths(sorted(lengths)) == sorted(timed_lengths)


def test_every_shape_is_sampled_up_to_limit():
    mix = create_shape_mix([1] * 100 + list(range(1, MAX_SHAPE_COUNT + 1)))
    assert len({mix.step_shapes[step] for step in mix.sampled_steps}) == MAX_SHAPE_COUNT
    mix.enforce_limit()


def test_extremes_and_spread_are_sampled_beyond_limit():
    lengths = random.Random(0).sample(range(1, 102), 101)
    sampled_lengths = [lengths[step] for step in create_shape_mix(lengths).sampled_steps]
    assert sorted(sampled_lengths) == [1, 26, 51, 76, 101]


def test_limit_error_has_count_and_remedy():
    with pytest.raises(Unsupported, match=r"34 steps have 17 shapes.* limit is 16.*pad_to_multiple_of"):
        create_shape_mix(list(range(1, 18)) * 2).enforce_limit()
