from bench.analysis import chart_data
from bench.storage.records import CheckRecord
from support.factories.records import BASELINE, make_cell, make_result, make_samples


def test_distributions_cover_verified_cells():
    samples = make_samples(BASELINE, [9, 10, 11]) + make_samples("wrong", 1)
    result = make_result(make_cell(), make_cell("wrong", status="mismatch"), samples=samples)
    (row,) = chart_data.compute_distributions(result).itertuples()
    assert (row.backend, row.blocks, row.p5, row.p95) == (BASELINE, 15, 9, 11)


def test_failure_is_worse_than_larger_waived_error():
    cell = make_cell()
    shared = {"process": 0, "tensor": "loss", "kind": "loss", "tolerance": 0.5}
    checks = [
        CheckRecord(cell.key, step=1, relative_error=0, passed=True, waived=False, **shared),
        CheckRecord(cell.key, step=2, relative_error=9, passed=False, waived=True, **shared),
        CheckRecord(cell.key, step=3, relative_error=1, passed=False, waived=False, **shared),
    ]
    errors = chart_data.compute_check_errors(make_result(cell, checks=checks))
    assert list(errors.share) == [0, 18, 2]
    assert list(chart_data.select_worst_errors(errors, ["step"]).step) == [3, 2, 1]
