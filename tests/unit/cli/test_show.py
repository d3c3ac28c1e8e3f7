"""`bench show` in each format, on the reference run."""

import io
import json

import pandas as pd
import pytest
from typer.testing import CliRunner

from bench.cli.app import app
from support.paths import REFERENCE_RUN


def show_reference_run(output_format):
    arguments = ["show", str(REFERENCE_RUN), "--steps=5000", f"--format={output_format}"]
    return CliRunner().invoke(app, arguments, catch_exceptions=False).stdout


def test_formats_have_same_recommendation():
    benchmarks = json.loads(show_reference_run("json"))["races"]
    csv_rows = pd.read_csv(io.StringIO(show_reference_run("csv")))
    table = show_reference_run("table")
    markdown = show_reference_run("markdown")
    stored_count = len(pd.read_parquet(REFERENCE_RUN / "cells.parquet"))
    assert len(csv_rows) == sum(len(benchmark["cells"]) for benchmark in benchmarks) == stored_count
    for benchmark in benchmarks:
        recommendation = benchmark["advice"]["cold"]
        assert recommendation["sentence"].startswith("For 5,000 steps from a cold start")
        assert recommendation["sentence"] in table
        assert recommendation["sentence"] in markdown
        rows = csv_rows[csv_rows.workload == benchmark["workload"]].set_index("backend")
        assert rows.cold_total_s.idxmin() == recommendation["quickest"]
        eager = rows.loc["torch-eager"]
        assert eager.cold_total_s == pytest.approx(eager.compile_s + eager.toolchain_s + 5 * eager.step_ms)
