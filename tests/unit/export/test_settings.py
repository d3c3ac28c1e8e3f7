"""`bench adopt` takes its settings from the newest matching measurement."""

import dataclasses

import pandas as pd
import pytest

from bench.environments.spec import PINNED_WHEELS
from bench.environments.workload_file import read_workload
from bench.errors import UsageError
from bench.export.settings import AdoptOptions, resolve_settings
from bench.registry import BACKENDS
from bench.system import hardware
from support.commands import create_silent_progress
from support.paths import REFERENCE_RUN


@pytest.fixture
def write_run(tmp_path):
    """Write the reference run's xor cells, as if this machine had measured them at each batch size."""
    cells = pd.read_parquet(REFERENCE_RUN / "cells.parquet").query("workload == 'xor'")
    cells = cells.assign(**dataclasses.asdict(hardware.describe_hardware("cpu")))
    cells = cells.assign(workload_hash=read_workload("xor").hash, threads=1, seed=7)

    def write_run(run_id, *batch_sizes, **columns):
        (tmp_path / run_id).mkdir()
        table = pd.concat(cells.assign(batch_size=size, **columns) for size in batch_sizes)
        table.to_parquet(tmp_path / run_id / "cells.parquet")

    return write_run


def resolve_xor_settings(results_directory, mode="train", weights_file=None, **options):
    return resolve_settings(
        "xor",
        "jax-jit",
        AdoptOptions(**options),
        mode=mode,
        weights_file=weights_file,
        timeout=600,
        pythons=(),
        wheels=PINNED_WHEELS,
        results_directory=results_directory,
        progress=create_silent_progress(),
    )


def test_settings_follow_newest_measurement_of_same_file_and_hardware(write_run, tmp_path):
    def resolve_values(**options):
        plan = resolve_xor_settings(tmp_path, **options).plan
        return plan.benchmarks[0].batch_size, plan.threads, plan.seed

    write_run("1", 128)
    write_run("2", 256, workload_hash="edited since")
    write_run("3", 512, device_name="Another")
    assert resolve_values() == (128, 1, 7)
    write_run("4", 8, 16)
    with pytest.raises(UsageError, match=r"Choose one with --batch-size\."):
        resolve_values()
    assert resolve_values(batch_size=16) == (16, 1, 7)


@pytest.mark.parametrize("variant", [None, "composed max-pool", "decomposed_max_pool"])
def test_old_variant_name_selects_its_measurement(write_run, tmp_path, variant):
    write_run("1", 128, tuned="composed max-pool", step_ms=2.0, noisy=False)
    settings = resolve_xor_settings(tmp_path, variant=variant)
    assert (settings.variant, settings.step_ms) == ("decomposed_max_pool", 2.0)


def test_noisy_measurement_gives_no_step_time(write_run, tmp_path):
    write_run("1", 128, tuned=None, noisy=True)
    settings = resolve_xor_settings(tmp_path, variant="default")
    assert (settings.plan.seed, settings.variant, settings.step_ms) == (7, "", None)


def test_unknown_variant_is_refused(tmp_path):
    with pytest.raises(UsageError, match="unknown variant 'absent'"):
        resolve_xor_settings(tmp_path, device="cpu", variant="absent")


def test_inference_follows_inference_measurement_and_takes_weights(write_run, tmp_path):
    write_run("1", 64, mode="infer")
    write_run("2", 128)
    weights_file = tmp_path / "1" / "cells.parquet"
    (benchmark,) = resolve_xor_settings(tmp_path, "infer", weights_file).plan.benchmarks
    assert (benchmark.mode, benchmark.batch_size, benchmark.weights_file) == ("infer", 64, weights_file)


@pytest.mark.parametrize(
    ("mode", "cause"), [("train", "goes with --mode infer"), ("infer", "absent.pt is not a file")]
)
def test_invalid_weights_option_is_refused(tmp_path, mode, cause):
    with pytest.raises(UsageError, match=cause):
        resolve_xor_settings(tmp_path, mode, tmp_path / "absent.pt")


def test_inference_backend_is_adopted_only_with_its_mode(tmp_path, monkeypatch):
    monkeypatch.setitem(BACKENDS, "jax-jit", dataclasses.replace(BACKENDS["jax-jit"], modes=["infer"]))
    with pytest.raises(UsageError, match="Add --mode infer"):
        resolve_xor_settings(tmp_path)
    assert resolve_xor_settings(tmp_path, mode="infer").plan.benchmarks[0].mode == "infer"
