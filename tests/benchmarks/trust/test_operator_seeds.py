"""The operator table with other seeds than CI's. test_matrix.py has each model on each backend."""

import pytest

from support.paths import find_workload


@pytest.mark.parametrize("seed", range(1, 5))
def test_operator_table_is_verified_with_other_seeds(run_benchmark, seed):
    cells = run_benchmark(find_workload("every_operator"), "jax-jit", "megengine-eager", seed=seed)
    assert set(cells.status) == {"verified"}, cells.reason.to_dict()
