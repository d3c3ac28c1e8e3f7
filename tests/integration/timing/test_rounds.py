"""Warm-up, rounds, and what each measurement includes."""

from dataclasses import astuple

import numpy as np
import pandas as pd
import pytest

from bench.runner import worker_groups
from bench.system import hardware
from bench.timing.statistics import estimate_speedup, estimate_step_ms
from support.backends import create_planted_backend


def create_timing_faults(*names):
    return [create_planted_backend("megengine-eager", f"timing_faults:{name}") for name in names]


def test_stored_samples_reproduce_stored_estimates(xor_run):
    samples = dict(list(pd.read_parquet(xor_run.directory / "samples.parquet").groupby("backend")))
    for cell in xor_run.cells.query("status == 'verified'").itertuples():
        assert estimate_step_ms(samples[cell.baseline]) == pytest.approx(cell.step_ms * cell.speedup)
        assert cell.cpu_id == hardware.read_cpu_id()
        speedup = estimate_speedup(samples[cell.backend], samples[cell.baseline])
        assert astuple(speedup) == pytest.approx((cell.speedup, cell.speedup_low, cell.speedup_high))


def test_low_memory_gives_worker_groups_with_baseline(run_benchmark, monkeypatch):
    monkeypatch.setattr(worker_groups, "MEMORY_HEADROOM", 1e9)
    cells = run_benchmark("xor", "megengine-eager", "megengine-trace")
    assert cells.speedup.notna().all()
    samples = pd.read_parquet(run_benchmark.directory / "samples.parquet")
    round_sets = samples.groupby("backend")["round"].agg(set)
    assert not round_sets["megengine-eager"] & round_sets["megengine-trace"]
    assert round_sets["torch-eager"] == round_sets["megengine-eager"] | round_sets["megengine-trace"]


def test_early_return_and_slow_first_steps_do_not_bias_step_time(run_benchmark):
    cells = run_benchmark(
        "xor", backends=create_timing_faults("ReturnsEarly", "SlowAtFirst", "SlowAfterEachLoad")
    )
    assert set(cells.status) == {"verified"}, cells.reason.to_dict()
    assert cells.step_ms["ReturnsEarly"] > 4.5
    assert cells.step_ms[1:].between(10, 100).all()
    assert (cells.compile_s[1:] > 0.9).all()


def test_compile_time_warm_start_and_peak_memory_are_isolated(run_benchmark):
    host_memory = np.ones(2**30, np.uint8)
    backends = ["megengine-eager", *create_timing_faults("Compiles", "CompilesToo")]
    cells = run_benchmark("xor", backends=backends, processes=2, forks=False)
    assert (cells.compile_s[1:] > 3).all()
    assert (cells.warm_start_s[1:] < 3).all()
    assert cells.peak_memory_mb.max() < host_memory.nbytes / 2**20
    assert list(cells.peak_memory_mb[1:] - cells.peak_memory_mb.iloc[0]) == pytest.approx([400, 400], abs=20)


def test_wide_interval_gets_additional_processes_within_budget(run_benchmark):
    cells = run_benchmark(
        "xor", backends=["megengine-eager", *create_timing_faults("VariesByProcess")], processes=2, budget=12
    )
    assert set(cells.status) == {"verified"}
    assert cells.processes["VariesByProcess"] > 2
    assert "1 interval is wider than ±3%" in run_benchmark.output
