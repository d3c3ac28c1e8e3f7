"""State files."""

import numpy as np
import pytest

from adapters.arrays import map_state, release_pages, save_state

MATRIX = np.arange(6, dtype=np.float32).reshape(2, 3)
STATE = {
    "matrix": MATRIX,
    "transposed": MATRIX.T,
    "strided": MATRIX[:, ::2],
    "broadcast": np.broadcast_to(np.float32(1), (2, 2)),
    "gewicht:schritt ü": np.array(7),
    "scalar": np.float32(3),
    "mask": np.array([True, False]),
    "empty": np.zeros((0, 3), np.float32),
}


@pytest.mark.parametrize("state", [STATE, {}], ids=["arrays", "none"])
def test_state_keeps_names_values_and_types(tmp_path, state):
    save_state(tmp_path / "state", state.items())
    mapped = map_state(tmp_path / "state")
    assert list(mapped) == list(state)
    for name, array in state.items():
        np.testing.assert_array_equal(mapped[name], array, strict=True)


def test_mapping_is_independent_of_other_writes(tmp_path):
    file = tmp_path / "state"
    save_state(file, [("matrix", MATRIX)])
    first, second = map_state(file), map_state(file)
    first["matrix"] += 1
    save_state(file, [("matrix", -MATRIX)])
    release_pages(second)
    np.testing.assert_array_equal(second["matrix"], MATRIX)
    np.testing.assert_array_equal(map_state(file)["matrix"], -MATRIX)
