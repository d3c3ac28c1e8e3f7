"""`bench compare`, on the reference run and on edited copies of it."""

import json

from bench.analysis.results import load_run
from support.commands import run_bench
from support.factories.stored_runs import copy_run
from support.paths import REFERENCE_RUN

CELL_QUERY = "workload == 'vit' and backend == 'iree-torch'"  # its processes agree closely


def double_step_time(table):
    return table.assign(step_ms=table.step_ms.mask(table.eval(CELL_QUERY), table.step_ms * 2))


def test_slowdown_fails_and_names_changed_versions(tmp_path):
    versions = load_run(REFERENCE_RUN)[0].cells_by_backend["iree-torch"].versions
    new_versions = json.dumps(versions | {"iree-base-runtime": "9.0"})

    def edit_cells(cells):
        return double_step_time(cells).assign(
            versions=cells.versions.mask(cells.eval(CELL_QUERY), new_versions)
        )

    new_run = copy_run(REFERENCE_RUN, tmp_path / "new", samples=double_step_time, cells=edit_cells)
    slower = run_bench("compare", REFERENCE_RUN, new_run)
    assert slower.returncode == 1
    assert all(text in slower.stdout for text in ("slower", "iree-torch", "(+100%)", "Regression."))
    assert f"for iree: iree-base-runtime {versions['iree-base-runtime']} → 9.0." in slower.stdout

    faster = run_bench("compare", new_run, REFERENCE_RUN)
    assert faster.returncode == 0
    assert "faster" in faster.stdout

    same = run_bench("compare", new_run, copy_run(new_run, tmp_path / "copy"))
    assert same.returncode == 0
    assert "No version changed.\nNo regression found." in same.stdout


def test_runs_without_common_cells_are_usage_error(tmp_path):
    other_run = copy_run(REFERENCE_RUN, tmp_path / "other", cells=lambda cells: cells.assign(mode="infer"))
    result = run_bench("compare", REFERENCE_RUN, other_run)
    assert result.returncode == 2
    assert "not comparable" in result.stderr
