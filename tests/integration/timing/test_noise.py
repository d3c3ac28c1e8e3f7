"""Benchmarks with other load on the machine."""

import pandas as pd

from bench.storage.parquet import read_cells
from bench.timing import noise, rounds
from support.commands import run_busy_loop


def test_busy_core_gives_no_winner(run_benchmark):
    with run_busy_loop():
        cells = run_benchmark(
            "xor", backends=["megengine-eager", "megengine-dump"], processes=2, detects_noise=True
        )
    assert list(cells.status) == ["verified", "verified"]
    assert cells.noisy.all()
    assert cells.speedup_low["megengine-dump"] <= 1 <= cells.speedup_high["megengine-dump"]
    assert "No winner" in run_benchmark.output
    assert "Fastest" not in run_benchmark.output
    assert "Stop other programs, and repeat the command with --resume" in run_benchmark.output


def test_disturbed_rounds_are_repeated_and_discarded(run_benchmark, monkeypatch):
    load_flags = iter([True, True])
    monkeypatch.setattr(noise.LoadMonitor, "has_foreign_load", lambda monitor: next(load_flags, False))
    monkeypatch.setattr(rounds, "TARGET_ROUNDS", 5)
    run_benchmark("xor", backends=["megengine-eager"], budget=600)
    (cell,) = read_cells(run_benchmark.directory)
    samples = pd.read_parquet(run_benchmark.directory / "samples.parquet")
    assert samples.disturbed.sum() >= 2
    assert (~samples.disturbed).sum() >= rounds.TARGET_ROUNDS
    assert cell.step_ms == samples.step_ms[~samples.disturbed].median()
    assert not cell.noisy
