"""`CompiledStep` notices changes of the Python values that a step reads, and builds without side effects."""

import pytest

from support.adoption.live import LIVE_SCRIPTS, run_script, write_package

# By change in python_changes.py: how the guard's description starts, or None if the program stays valid.
EXPECTED_DESCRIPTIONS = {
    "global": "`python_changes.kl_weight`",
    "closure": "`weight`",
    "argument": "`args.smoothing`",
    "computed_attribute": "`args.weight_1`",
    "record": "`args.second`",
    "slot": "`args.beta`",
    "nested_item": "`config['loss']['weights'][0]`",
    "iterated_item": "`weights['second']`",
    "added_item": "`config['factor']`",
    "partial": "`compute_loss['gain']`",
    "bound_method": "`compute_loss.beta`",
    "layer_attribute": "`model.1.negative_slope`",
    "mode": "`model.1.training`",
    "class_attribute": "`Scale.factor`",
    "added_attribute": "`model.1.extra_factor`",
    "forward": "`model.1.forward`",
    "layer": "`model.1`",
    "appended_layer": "`model.3`",
    "parameter": "`model.0.bias`",
    "assigned_state": "`model.0.weight`",
    "module_hook": "`model.0._forward_hooks`",
    "global_hook": "`_global_forward_hooks[",
    "optimizer_hook": "`optimizer._optimizer_step_post_hooks[",
    "optimizer_step": "`optimizer.step`",
    "tensor_data": "`weights`",
    "rebound_tensor": "`model.1.factor`",
    "large_tensor": "`weights`",
    "array": "`weights`",
    "loss_module": "`criterion.weight`",
    "teacher": "`teacher.0.weight`",
    "value_in_backward": "`ReverseGradient.factor`",
    "prior": "`prior.scale`",
    "rate_in_loss": "`optimizer.param_groups[0]['lr']`",
    "unread_values": None,
    "nothing_by_evaluation": None,
    "stored_activation": None,
    "weight_norm_cache": None,
    "recurrent_cache": None,
}
# By loop: how many of its steps are compiled, and how many programs are built.
EXPECTED_COUNTS = {
    "rebuild": (4, 2),
    "gradient_hook_and_replaced_buffer": (2, 1),
    "references_to_model": (3, 1),
    "lazy_layer": (2, 1),
}
EXPECTED_ERRORS = {
    "global_counter": "`step_count` (python_script.py, line ",
    "notebook_counter": "`step_count` (<ipython-input-7>, line 3), which changes between steps",
    "failed_build": "`model.call_count` (python_loops.py, line ",
    "replaced_optimizer_step": "the function that replaces `optimizer.step`",
    "cached_view": "through a stored reference, such as `cached_weight`",
    "untrained_gradient": "the gradient of `centers`",
    "outside_batch_norm": "the update of `head.running_mean`, whose layer is not a submodule of the model",
    "counter_in_loss_module": "`compute_loss.call_count` (python_loops.py, line ",
    "float64_model": "0.weight is torch.float64, and the model must be float32",
}

pytestmark = pytest.mark.xdist_group("python_values")


@pytest.fixture(scope="module")
def results(environments_built, tmp_path_factory):
    directory = write_package(tmp_path_factory.mktemp("adopted"), "torch-export")
    loop_names = [*EXPECTED_COUNTS, *EXPECTED_ERRORS, "logging"]
    return run_script("torch-export", LIVE_SCRIPTS / "python_script.py", directory, *loop_names)[0]


@pytest.mark.parametrize(("name", "expected"), EXPECTED_DESCRIPTIONS.items())
def test_guard_names_only_changes_that_step_reads(results, name, expected):
    description = results["changes"][name]
    assert description is None if expected is None else description.startswith(expected)


@pytest.mark.parametrize(("name", "counts"), EXPECTED_COUNTS.items())
def test_loop_matches_plain_step(results, name, counts):
    expected = {"error": None, "warnings": [], "compiled_steps": counts[0], "builds": counts[1]}
    assert results["loops"][name] == expected


@pytest.mark.parametrize(("name", "expected"), EXPECTED_ERRORS.items())
def test_refusal_names_cause(results, name, expected):
    assert expected in results["loops"][name]["error"]


def test_dropped_logging_warns_and_build_leaves_no_entries(results):
    outcome = results["loops"]["logging"]
    assert outcome["error"] is None
    assert outcome["warnings"] == ["a compiled step does not update `losses`, `total_loss`"]
    assert results["logged_count"] == 0
