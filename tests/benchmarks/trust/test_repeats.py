"""`bench run --all`, twice: does the second run agree with the first?

`FIRST_RUN=DIRECTORY` takes an earlier run of this machine as the first. `WORKLOADS="xor vit"` shortens a run.
"""

import os
import subprocess
import time
from pathlib import Path

import pandas as pd

from bench.config import SPEEDUP_MARGIN
from bench.storage.parquet import read_cell_frame
from bench.storage.runs import list_runs
from support.paths import BENCH


def test_repeated_run_agrees_within_the_intervals(environments_built, tmp_path):
    earlier_runs = [Path(directory)] if (directory := os.environ.get("FIRST_RUN")) else []
    workloads = os.environ.get("WORKLOADS", "--all").split()
    for _ in range(2 - len(earlier_runs)):
        start_time = time.monotonic()
        subprocess.run([BENCH, "run", *workloads, "--device", "cpu", "--results", tmp_path], check=True)
        print(f"It took {(time.monotonic() - start_time) / 60:.1f} min.")
    new, old = (
        read_cell_frame(run)
        .query("status == 'verified' and backend != baseline")
        .set_index(["workload", "backend"])
        for run in [*list_runs(tmp_path), *earlier_runs]
    )
    old = old.loc[new.index]
    agrees = (new.speedup_low <= old.speedup_high) & (old.speedup_low <= new.speedup_high)
    both = pd.concat([new, old])
    margins = (both.speedup_high / both.speedup_low) ** 0.5 - 1
    print(
        f"{agrees.sum()} of {len(agrees)} agree, and not {list(agrees.index[~agrees])}.",
        f"Speedups moved by a median {(new.speedup / old.speedup - 1).abs().median():.1%}.",
        f"Intervals: median ±{margins.median():.1%},",
        f"{(margins <= SPEEDUP_MARGIN).mean():.0%} within the target.",
    )
    for name in ("compile_s", "compile_s + toolchain_s", "warm_start_s"):
        ratios = (new.eval(name) / old.eval(name))[old.eval(name) > 1]
        print(f"{name}, second over first:", ratios.describe([0.025, 0.5, 0.975]).round(2).to_dict())
    warm_ratios = (new.warm_start_s / new.compile_s)[new.compile_s > 1]
    print(f"warm_start_s over compile_s: a median {warm_ratios.median():.2f}")
    assert agrees.mean() >= 0.9
