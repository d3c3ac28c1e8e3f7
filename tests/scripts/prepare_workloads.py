"""Prepares workload files, and prints as JSON what was read from each, or the error.

It runs in the torch environment. Each file gets a forked process, since importing torch takes seconds.
"""

import dataclasses
import json
import multiprocessing
import sys
from pathlib import Path

import torch

from adapters.errors import BadWorkload
from adapters.job import Job
from adapters.job_config import JobConfig
from adapters.torch.reference.prepare import write_prepared_files
from adapters.workspace import Workspace

STEP_COUNT = 3


def prepare_workload(file, mode, batch_size):
    directory = file.parent
    config = JobConfig(device="cpu", precision="fp32", mode=mode, threads=1, seed=0)
    job = Job(config, Workspace(file, directory, directory, directory))
    try:
        write_prepared_files(job, batch_size, STEP_COUNT, STEP_COUNT)
    except BadWorkload as error:
        return {"error": str(error)}
    batches = [
        job.load_batch(index) for index in range(STEP_COUNT) if job.workspace.get_batch_file(index).exists()
    ]
    return {
        "error": None,
        "batch_size": job.spec.batch_size,
        "shapes": [list(batch[0].shape) for batch in batches],
        "columns": [job.spec.signature.get_column_name(column) for column in range(len(batches[0]))],
        "trained": list(job.spec.trained),
        **dataclasses.asdict(job.spec.options),
    }


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.optim.SGD([torch.zeros(1)]).step()  # imports Dynamo once
    cases = [(Path(file), mode, batch_size) for file, mode, batch_size in json.load(sys.stdin)]
    with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
        print(json.dumps(pool.starmap(prepare_workload, cases, chunksize=1)))
