"""What `bench adopt` needs from a workload: its files, and a model to load the trained weights into."""

from pathlib import Path

import numpy as np
import torch

from ...job import Job
from ...worker import replies
from ...worker.services import StateTransferService
from ..workload.batches import TEST_SOURCE, iterate_batches
from ..workload.loader import import_workload
from ..workload.objective import create_objective
from .epochs import Epochs
from .workload_files import FileTracker


class StateTransfer(StateTransferService):
    def __init__(self, job: Job) -> None:
        self.job = job
        self.file_tracker = FileTracker(job.workspace)
        self.model = create_objective(job).functions.model

    def load_weights(self, weights_file: Path) -> None:
        weights = {name: torch.from_numpy(array) for name, array in np.load(weights_file).items()}
        self.model.load_state_dict(weights)

    def list_workload_files(self) -> replies.WorkloadFiles:
        """Read a batch of each source, so that its files are accessed."""
        spec = self.job.spec
        next(Epochs(self.job, lambda _: False).iterate_epoch(1))
        if callable(test_data := getattr(import_workload(self.job), "test_data", None)):
            next(iterate_batches(test_data(), TEST_SOURCE, spec.batch_size, spec.signature), None)
        return replies.WorkloadFiles(self.file_tracker.list_files())
