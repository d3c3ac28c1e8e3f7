"""Runs `check_backend` on the trials in stdin, and prints the outcomes as JSON. See support/live_check.py."""

import json
import pkgutil
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

from stepbench_adapters.arrays import save_state
from stepbench_adapters.errors import CellError
from stepbench_adapters.job import Job
from stepbench_adapters.job_config import JobConfig
from stepbench_adapters.torch.live.check import check_backend
from stepbench_adapters.torch.reference.eager_variants import Float64Eager
from stepbench_adapters.torch.reference.prepare import write_prepared_files
from stepbench_adapters.torch.reference.service import Reference
from stepbench_adapters.torch.workload.loader import WORKLOAD_MODULE_NAME
from stepbench_adapters.worker.trainer import Trainer
from stepbench_adapters.workspace import Workspace

PROBE_COUNT = 3


def prepare_job(job, training_step_count):
    """Write one batch, and the state after `training_step_count` steps on it."""
    write_prepared_files(job, None, 1, 1)
    spec = job.workspace.read_spec()
    replace(spec, probes=spec.probes[:PROBE_COUNT]).write(job.workspace.spec_file)
    if training_step_count:
        trainer = Trainer(Reference(job.replace_config(precision="fp32")).eager)
        trainer.reset_state()
        trainer.train_steps([0] * training_step_count)
        save_state(job.workspace.initial_state_file, trainer.iterate_state())


def build_backend(job, entries):
    job.cache_directory.mkdir(parents=True, exist_ok=True)
    return [pkgutil.resolve_name(entry)(job) for entry in entries][-1]


def run_trial(trial, directory, toolchain_directory):
    """A backend is built once, and takes the state and the batch of each seed."""
    workspace = Workspace(Path(trial["workload"]), directory, directory, toolchain_directory)
    overrides = {name: repr(value) for name, value in trial["constants"].items()}
    sys.modules.pop(WORKLOAD_MODULE_NAME, None)  # it has the previous trial's constants
    backends = {}
    outcomes = {name: [] for name in trial["backends"]}
    for seed in trial["seeds"]:
        config = JobConfig("cpu", trial["precision"], "train", 1, seed, True, overrides=overrides)
        job = Job(config, workspace)
        prepare_job(job, trial["training_step_count"])
        for name, entries in trial["backends"].items():
            if name not in backends:
                backends[name] = build_backend(job.replace_config(), entries)
            vars(backends[name].job).update(initial_state=job.initial_state, spec=job.spec)
            with patch.object(Float64Eager, "step", autospec=True, side_effect=Float64Eager.step) as step:
                try:
                    reason = check_backend(backends[name], job)
                except CellError as error:
                    reason = str(error)
            outcomes[name].append({"reason": reason, "float64_step_count": step.call_count})
    return outcomes


if __name__ == "__main__":
    results = []
    # Inductor keeps the path of its precompiled header for the whole process.
    with tempfile.TemporaryDirectory() as toolchain_directory:
        for trial in json.load(sys.stdin):
            with tempfile.TemporaryDirectory() as directory:
                results.append(run_trial(trial, Path(directory), Path(toolchain_directory)))
    print(json.dumps(results))
