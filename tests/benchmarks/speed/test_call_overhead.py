"""A call of `compile_step` costs at most 5% or 10 µs more than the step of `bench run`."""

import os

import numpy as np
import pytest

from bench.registry import WORKLOADS
from support.adoption.live import LIVE_SCRIPTS, run_script, write_package
from support.backends import ONE_PER_FRAMEWORK
from support.paths import EXAMPLES


@pytest.mark.parametrize("workload_file", [WORKLOADS["xor"], EXAMPLES / "gpt.py"], ids=lambda file: file.stem)
@pytest.mark.parametrize("backend", ["torch-wholestep", "torch-aoti", "xla-loop", *ONE_PER_FRAMEWORK])
def test_call_costs_what_bench_run_reports(environments_built, tmp_path, backend, workload_file):
    write_package(tmp_path, backend, threads=os.process_cpu_count())
    result, _ = run_script(backend, LIVE_SCRIPTS / "time_calls.py", tmp_path, workload_file)
    reported_us, call_us = np.array(result["rounds"]).T * 1e6
    step_us = np.median(reported_us)
    low_us, extra_us, high_us = np.percentile(call_us - reported_us, [25, 50, 75])
    print(
        f"\n{workload_file.stem} on {backend}: {step_us:.0f} µs, {extra_us:+.1f} µs, "
        f"quartiles {low_us:+.1f} and {high_us:+.1f}, first call {result['first_call_seconds']:.0f} s"
    )
    assert extra_us <= max(0.05 * step_us, 10)
