"""The random layers of each shape's program are verified."""

from support.backends import create_planted_backend
from support.paths import CASES


def test_frozen_mask_for_rare_shape_is_mismatch(run_benchmark, tmp_path):
    source = (CASES / "data" / "variable_shapes.py").read_text()
    workload = tmp_path / "dropout.py"
    workload.write_text(source.replace("nn.BatchNorm1d(8)", "nn.Dropout(0.3)"))
    planted = create_planted_backend("torch-eager", "shapes.rare_shape:FrozenMaskForRareShape")
    cells = run_benchmark(workload, planted, "megengine-dump")
    assert cells.status["megengine-dump"] == "verified"
    assert cells.status[planted.name] == "mismatch"
    assert "mask is frozen or missing, for the shapes [(32, 9)" in cells.reason[planted.name]
