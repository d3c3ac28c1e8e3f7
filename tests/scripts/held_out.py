"""Evaluates the `STATE` of each workload file twice on its `test_data()`, and prints the results as JSON.

It runs in the torch environment. One process reads all the files, since importing torch takes seconds.
"""

import dataclasses
import json
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from adapters.job import BuildReport
from adapters.job_config import JobConfig
from adapters.spec import ModelProperties
from adapters.step.options import StepOptions
from adapters.torch.reference.held_out import HeldOutEvaluator
from adapters.torch.workload.batches import TRAINING_SOURCE, read_batches
from adapters.torch.workload.loader import WORKLOAD_MODULE_NAME, import_workload, seed_generators
from adapters.workspace import Workspace

BATCH_SIZE = 4


def evaluate_workload(path):
    sys.modules.pop(WORKLOAD_MODULE_NAME, None)
    config = JobConfig(device="cpu", precision="bf16", mode="train", threads=1, seed=0)
    workspace = Workspace(path, path.parent, path.parent, path.parent)
    job = SimpleNamespace(config=config, workspace=workspace, report=BuildReport())
    workload = import_workload(job)
    seed_generators(config.seed)
    batches, signature = read_batches(
        workload.data(), TRAINING_SOURCE, BATCH_SIZE, min_count=1, max_count=400
    )
    job.load_batch = lambda index: [tensor.numpy() for tensor in batches[index]]
    job.initial_state = {name: np.float32(value) for name, value in workload.STATE.items()}
    job.spec = SimpleNamespace(
        batch_size=BATCH_SIZE,
        learning_batch_count=len(batches),
        signature=signature,
        options=StepOptions(),
        properties=ModelProperties(trained_globals=workload.TRAINED_GLOBALS),
        has_python_state=False,
    )
    evaluator = HeldOutEvaluator(job)
    try:
        evaluator.validate_sample()
    except KeyError as error:
        return repr(error)
    return [dataclasses.asdict(evaluator.compute_metrics(job.initial_state)) for _ in range(2)]


if __name__ == "__main__":
    print(json.dumps({path.stem: evaluate_workload(path) for path in map(Path, sys.argv[1:])}))
