"""Factories of synthetic records, results and stored runs, for tests that run no framework."""

from pathlib import Path

from bench.analysis.results import BenchmarkResult
from bench.storage import parquet, schema
from bench.storage.keys import BenchmarkKey, CellKey
from bench.storage.records import BenchmarkRecords, CellRecord, PairRecord, SampleRecord

BENCHMARK = BenchmarkKey("xor", "cpu", 4, "fp32", "train")
BASELINE = "torch-eager"
BASELINE_MS = 10.0
ROUND_COUNT = 5
RUN_ID = "20270101-000000-0000"


def make_untimed_cell(backend, status="failed", *, benchmark=BENCHMARK, **fields):
    defaults = {
        "baseline": BASELINE,
        "framework": backend.partition("-")[0],
        "device_name": "Test CPU",
        "cpu": "Test CPU",
        "cpu_id": "AuthenticAMD family 25 model 1; avx avx2",
        "os": "Linux",
        "memory_gb": 16.0,
        "threads": 2,
        "seed": 0,
        "flags": {"timeout": 600, "processes": 3, "budget": 60, "tune": False, "python": []},
        "workload_hash": "0123456789ab",
        "directory": f"cells/{benchmark.workload}-{benchmark.device}/{backend}",
        "run_id": RUN_ID,
        "schema_version": schema.VERSION,
        "fallbacks": (),
        "note": (),
    }
    return CellRecord(CellKey(benchmark, backend), status=status, **(defaults | fields))


def make_cell(backend=BASELINE, *, benchmark=BENCHMARK, speedup=1.0, **fields):
    """Return a verified cell. `speedup` also sets `step_ms`, and an interval of 1% on each side."""
    defaults = {
        "status": "verified",
        "processes": 3,
        "noisy": False,
        "tied_with": (),
        "compile_s": 1.0,
        "toolchain_s": 1.0,
        "warm_start_s": 0.5,
        "peak_memory_mb": 300.0,
        "update_error": 1e-7,
        "versions": {"python": "3.15.0", "torch": "2.0"},
        "steps_per_call": 1,
    }
    if speedup is not None:
        defaults |= {
            "speedup": speedup,
            "speedup_low": speedup * 0.99,
            "speedup_high": speedup * 1.01,
            "step_ms": BASELINE_MS / speedup,
        }
    return make_untimed_cell(backend, benchmark=benchmark, **(defaults | fields))


def make_samples(backend, step_ms, *, benchmark=BENCHMARK, disturbed=False):
    """`step_ms` has a time per process. A single number means three processes within 0.1% of it."""
    if isinstance(step_ms, int | float):
        step_ms = [step_ms * 0.999, step_ms, step_ms * 1.001]
    key = CellKey(benchmark, backend)
    return [
        SampleRecord(key, process=process, round=index, steps=10, step_ms=process_ms, disturbed=disturbed)
        for process, process_ms in enumerate(step_ms)
        for index in range(ROUND_COUNT)
    ]


def make_pair(backend, other, speedup, low, high, *, benchmark=BENCHMARK):
    key = CellKey(benchmark, backend)
    return PairRecord(key, other=other, speedup=speedup, speedup_low=low, speedup_high=high)


def make_result(*cells, run_directory=Path("results", RUN_ID), shows_local_paths=False, **tables):
    """Return a result that reads no file. `tables` are `samples`, `checks`, `curves` and `pairs`."""
    encoded = parquet.encode_tables(BenchmarkRecords(cells=list(cells), **tables))
    return BenchmarkResult(run_directory, encoded["cells"].to_pandas(), encoded, shows_local_paths)


def write_run(run_directory, *cells, **tables):
    """Store the records, which may be of several benchmarks, and return `run_directory`."""
    run_directory.mkdir(parents=True, exist_ok=True)
    for key in dict.fromkeys(cell.benchmark for cell in cells):
        records = {
            name: [record for record in table if record.benchmark == key]
            for name, table in {"cells": cells, **tables}.items()
        }
        parquet.write_benchmark(run_directory, key, BenchmarkRecords(**records))
    return run_directory
