"""Edge cases, on one backend of each framework."""

import pytest

from support.backends import ONE_PER_FRAMEWORK
from support.paths import find_workload

# Appended to tied_weights.py. AdamW must neither move nor decay the frozen layer and the unused one.
FROZEN_AND_UNUSED = """
def model():
    network = TiedLM()
    network.mix.requires_grad_(False)
    network.unused = nn.Linear(32, 7)
    return network
def optimizer(parameters): return torch.optim.AdamW(parameters, lr=1e-2, weight_decay=0.1)
"""


def test_tied_frozen_and_unused_weights_are_verified_on_each_framework(run_benchmark, tmp_path):
    file = tmp_path / "weights.py"
    file.write_text(find_workload("tied_weights").read_text() + FROZEN_AND_UNUSED)
    cells = run_benchmark(file, *ONE_PER_FRAMEWORK)
    assert set(cells.status) == {"verified"}, cells.reason.to_dict()


def test_operator_options_are_translated(run_benchmark):
    cells = run_benchmark(find_workload("operator_options"), "megengine-dump")
    assert set(cells.status) == {"verified"}, cells.reason.to_dict()


def test_iree_takes_large_gradient_norm_by_rows(run_benchmark):
    cell = run_benchmark(find_workload("clipped_large_matrix"), "iree-stablehlo").loc["iree-stablehlo"]
    assert cell.status == "verified", cell.reason
    assert "taken by rows" in cell.workarounds


@pytest.mark.parametrize("name", ["sgd_options", "dict_regression", "loader_soft_targets"])
def test_captured_step_is_verified(run_benchmark, name):
    cells = run_benchmark(find_workload(name), "torch-script")
    assert set(cells.status) == {"verified"}, cells.reason.to_dict()


def test_xla_compile_verifies_model_that_changes_its_input(run_benchmark):
    cell = run_benchmark(find_workload("sgd_options"), "xla-compile").loc["xla-compile"]
    assert cell.status == "verified", cell.reason
    assert "it changes copies" in cell.workarounds


def test_transformer_with_implicit_devices_is_verified(run_benchmark):
    cells = run_benchmark(find_workload("transformer_encoder"), "torch-aot", "xla-lazy")
    assert set(cells.status) == {"verified"}, cells.reason.to_dict()
    assert cells.workarounds["xla-lazy"].count("Devices:") == 2


def test_data_dependent_branch_is_graph_break_or_unsupported(run_benchmark):
    with_graph_breaks = ["xla-lazy", "xla-compile"]
    file = find_workload("data_dependent_branch")
    cells = run_benchmark(file, "torch-aot", "xla-compile", "xla-loop", *ONE_PER_FRAMEWORK)
    assert set(cells.status[["torch-eager", *with_graph_breaks]]) == {"verified"}
    assert list(cells.graph_breaks[with_graph_breaks]) == [1, 1]
    breaks_file = run_benchmark.directory / cells.folder["xla-compile"] / "graphs" / "graph_breaks.txt"
    assert "data_dependent_branch.py, line 13" in breaks_file.read_text()
    for cell in cells.drop(["torch-eager", *with_graph_breaks]).itertuples():
        assert cell.status == "unsupported"
        assert "data_dependent_branch.py, line 13" in cell.reason


def test_megengine_trace_orders_padding_gradient_after_earlier_kernels(run_benchmark):
    """With MegEngine's compute thread, nearly every traced step of this model is wrong."""
    cell = run_benchmark(find_workload("depthwise_convolutions"), "megengine-trace").loc["megengine-trace"]
    assert cell.status == "verified", cell.reason
