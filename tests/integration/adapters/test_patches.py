"""Every patch finds its upstream target, replaces it, and restores it."""

import json
import os
import subprocess

import pytest

from adapters.torch.passes.registry import PASSES
from bench.registry import FRAMEWORKS
from support.backends import get_environment_pythons
from support.paths import REPOSITORY, SCRIPTS

XLA_PASSES = [name for name in PASSES if name.startswith("xla_")]
SHARED_PATCHES = ["composed_batch_norm", "float32_bias", "unfused_attention", "generated_code", "tracing"]
GRAPH_EDITS = ["in_place_update", "fused_cross_entropy"]  # they patch nothing
# IREE's passes use only torch, so they are probed in its environment.
TORCH_PASSES = [name for name in PASSES if name not in [*XLA_PASSES, "reference_clamp", *GRAPH_EDITS]]
PATCHES = {
    "torch": [*TORCH_PASSES, "inductor", "generated_code", "overridable_samplers", "tracing"],
    "xla": [*XLA_PASSES, *SHARED_PATCHES],
    "torchscript": ["reference_clamp", "tracing"],
}


@pytest.mark.parametrize("framework", PATCHES)
def test_patches_replace_and_restore_targets(environments_built, tmp_path, framework):
    templates = FRAMEWORKS[framework].get_environment_variables("cpu", "fp32")
    variables = {name: value.format(threads=1, cache=tmp_path) for name, value in templates.items()}
    result = subprocess.run(
        [get_environment_pythons()[framework], SCRIPTS / "patch_probe.py", *PATCHES[framework]],
        env=os.environ | variables | {"PYTHONPATH": str(REPOSITORY)},
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    observations = json.loads(result.stdout)
    assert set(observations) == set(PATCHES[framework])
    for name, targets in observations.items():
        for target, (is_replaced, is_restored) in targets.items():
            assert is_replaced, f"{name} did not replace {target}"
            assert is_restored, f"{name} did not restore {target}"
