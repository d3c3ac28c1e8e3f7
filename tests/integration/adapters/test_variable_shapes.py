"""Backends without dynamic shapes, on batches that differ in shape."""

from support.backends import create_planted_backend
from support.paths import CASES

WORKLOAD = CASES / "data" / "variable_shapes.py"


def test_every_shape_is_compiled_verified_and_timed(run_benchmark):
    planted = create_planted_backend("torch-eager", "shapes.rare_shape:WrongForRareShape")
    cells = run_benchmark(WORKLOAD, planted, "megengine-dump")
    wrong = cells.loc["WrongForRareShape"]
    assert (wrong.status, wrong.graphs) == ("mismatch", 3)
    assert wrong.reason.startswith("step 3: the update of positions is off")

    cell = cells.loc["megengine-dump"]
    assert (cell.status, cell.graphs, cell.recompiles) == ("verified", 3, 0)
    assert "Shapes: 3 in 93 steps, run with a program for each shape" in cell.workarounds
    program_files = list((run_benchmark.directory / cell.folder).glob("step-shape*.mge"))
    assert len(program_files) == 3
    assert cell.program_bytes == sum(file.stat().st_size for file in program_files)
