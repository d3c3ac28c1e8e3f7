"""Reads workload files as the reference and an adopted directory do, and prints their inputs as JSON.

It runs in the torch environment. One process reads all the files, since importing torch takes seconds.
"""

import json
import sys
from pathlib import Path
from types import SimpleNamespace

from adapters.job import BuildReport
from adapters.job_config import JobConfig
from adapters.torch.reference.held_out import choose_sample
from adapters.torch.standalone.epochs import Epochs
from adapters.torch.workload.batches import TEST_SOURCE, TRAINING_SOURCE, read_batches
from adapters.torch.workload.loader import WORKLOAD_MODULE_NAME, import_workload, seed_generators
from adapters.workspace import Workspace

BATCH_SIZE = 8
EPOCH_COUNT = 3


def list_inputs(input_batches):
    return [example for batch in input_batches for example in batch[0].tolist()]


def read_inputs(path):
    sys.modules.pop(WORKLOAD_MODULE_NAME, None)
    config = JobConfig(device="cpu", precision="fp32", mode="train", threads=1, seed=0)
    workspace = Workspace(path, path.parent, path.parent, path.parent)
    job = SimpleNamespace(config=config, workspace=workspace, report=BuildReport())
    workload = import_workload(job)

    def read_seeded(get_data, source):
        seed_generators(config.seed)
        return read_batches(get_data(), source, BATCH_SIZE, min_count=1, max_count=400)

    training, signature = read_seeded(workload.data, TRAINING_SOURCE)
    seeded_test, _ = read_seeded(workload.test_data, TEST_SOURCE)
    job.spec = SimpleNamespace(batch_size=BATCH_SIZE, signature=signature, logging_variables=[])
    sample = choose_sample(job, [[tensor.numpy() for tensor in batch] for batch in training])

    def read_epochs(numbers):
        epochs = Epochs(job, accepts_short_batch=lambda _: True)
        return [list_inputs(epochs.iterate_epoch(number)) for number in numbers]

    return {
        "training": list_inputs(training),
        "seeded_test": list_inputs(seeded_test),
        "held_out": list_inputs(sample.batches) if sample.is_held_out else None,
        "epochs": read_epochs(range(1, EPOCH_COUNT + 1)),
        "resumed_epoch": read_epochs([EPOCH_COUNT])[0],
    }


if __name__ == "__main__":
    print(json.dumps({path.stem: read_inputs(path) for path in map(Path, sys.argv[1:])}))
