"""The axis orders in which TensorFlow's tensors are stored, compared with NumPy's strided views."""

import math

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from adapters.tensorflow import layouts


@st.composite
def draw_shape(draw, factors):
    """Group consecutive `factors` into at most four axes."""
    cuts = sorted(draw(st.lists(st.integers(0, len(factors)), max_size=3)))
    return tuple(math.prod(factors[start:end]) for start, end in zip([0, *cuts], [*cuts, None], strict=True))


@given(st.data(), st.lists(st.sampled_from([2, 3]), max_size=5))
def test_view_order_gives_the_elements_of_a_reshape(data, factors):
    shape = data.draw(draw_shape(factors))
    new_shape = data.draw(draw_shape(data.draw(st.sampled_from([factors, factors[::-1]]))))
    order = tuple(data.draw(st.permutations(range(len(shape)))))
    array = np.arange(math.prod(shape)).reshape(shape)
    stored = array.transpose(order)
    assert layouts.restore_shape(stored.shape, order) == shape

    new_order = layouts.find_view_order(shape, order, new_shape)
    if new_order is None:
        assert not np.array_equal(stored.ravel(), array.ravel())
    else:
        np.testing.assert_equal(array.reshape(new_shape).transpose(new_order).ravel(), stored.ravel())


def test_flattened_image_stays_channels_last():
    assert layouts.find_view_order((8, 3, 4, 5), (0, 2, 3, 1), (8, 3, 20)) == (0, 2, 1)
    assert layouts.find_view_order((8, 3, 4, 5), (0, 2, 3, 1), (8, 60)) is None
