"""Prepares workloads with a scheduler, and writes their tables and those of a plain loop as JSON.

It runs in the torch environment. One process prepares all the files, since importing torch takes seconds.
"""

import dataclasses
import json
import math
import sys
from pathlib import Path

import numpy as np
import torch

from adapters.errors import BadWorkload
from adapters.job import Job
from adapters.job_config import JobConfig
from adapters.torch.eager import Eager
from adapters.torch.reference.prepare import write_prepared_files
from adapters.torch.update import schedule
from adapters.torch.workload.loader import WORKLOAD_MODULE_NAME, import_workload
from adapters.workspace import Workspace

BATCH_COUNT = 3
DEFAULT_HORIZON = 1200  # unless the file sets HORIZON
COMPARED_STEP_COUNT = 40


def run_plain_schedule(workload, scheduled, step_count):
    """Return the values of `scheduled` in a plain PyTorch loop."""
    parameters = list(workload.model().parameters())
    for parameter in parameters:
        parameter.grad = torch.zeros_like(parameter)
    optimizer = workload.optimizer(parameters)
    scheduler = workload.scheduler(optimizer)
    rows = []
    for _ in range(step_count):
        rows.append([])
        for each in scheduled:
            value = optimizer.param_groups[each.group][each.key]
            rows[-1].append(float(value if each.element is None else value[each.element]))
        optimizer.step()
        scheduler.step()
    return rows


def measure_gradient_norms(job):
    """Return the norm before clipping in each verified step."""
    eager = Eager(job)
    state = job.initial_state
    norms = []
    for index, probe in enumerate(job.spec.probes):
        for max_norm in (math.inf, probe[-1]):
            eager.load(state)
            eager.step(list(map(torch.tensor, job.load_inputs(index % BATCH_COUNT, [*probe[:-1], max_norm]))))
            if max_norm == math.inf:
                gradients = [parameter.grad for parameter in eager.model.parameters()]
                norms.append(torch.nn.utils.get_total_norm(gradients).item())
        state = {name: tensor.detach().numpy().copy() for name, tensor in eager.state().items()}
    return norms


def prepare_workload(path):
    sys.modules.pop(WORKLOAD_MODULE_NAME, None)
    directory = path.with_suffix("")
    directory.mkdir()
    config = JobConfig(device="cpu", precision="fp32", mode="train", threads=1, seed=0)
    job = Job(config, Workspace(path, directory, directory, directory))
    workload = import_workload(job)
    schedule.MAX_STEP_COUNT = getattr(workload, "HORIZON", DEFAULT_HORIZON)
    try:
        write_prepared_files(job, None, BATCH_COUNT, BATCH_COUNT)
    except BadWorkload as error:
        return {"error": str(error)}
    options = job.spec.options
    table = np.load(job.workspace.schedule_file)
    result = {
        "error": None,
        "spec": dataclasses.asdict(job.spec),
        "log": list(getattr(workload, "LOG", [])),
        "row_count": len(table),
        "rows": table[:COMPARED_STEP_COUNT].tolist(),
    }
    if options.scheduled:
        result["expected_rows"] = run_plain_schedule(workload, options.scheduled, len(result["rows"]))
    if options.max_grad_norm:
        result["gradient_norms"] = measure_gradient_norms(job)
    return result


if __name__ == "__main__":
    torch.set_num_threads(1)
    output_file, *paths = map(Path, sys.argv[1:])
    output_file.write_text(json.dumps({path.stem: prepare_workload(path) for path in paths}))
