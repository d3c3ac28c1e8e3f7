"""Decides whether the short last batch of an epoch is trained."""

from ...errors import summarize_error
from ...job import Job
from ...shapes.mix import Shape, get_shape
from ...standalone.console import print_line
from ...standalone.errors import is_cuda_fork_error
from ...step.batch_signature import BatchSignature
from ..python_state.snapshot import Snapshot
from ..workload.batches import Batch, SignedBatch, count_rows, validate_batch
from ..workload.loader import preserve_generators
from ..workload.objective import Objective


class ShortBatchFilter:
    """Only full batches were verified, and a model may have the batch size built in."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.decisions: dict[Shape, bool] = {}

    def accepts_batch(self, signed_batch: SignedBatch) -> bool:
        batch, signature = signed_batch
        if count_rows(batch) == 1:  # BatchNorm has no variance for it, and `squeeze()` removes its dimension
            return False
        shapes = get_shape(batch)
        if shapes not in self.decisions:
            error = self._find_error(batch, signature)
            if error:
                print_line(f"The short last batch of an epoch is dropped, since it raises {error}")
            self.decisions[shapes] = not error
        return self.decisions[shapes]

    def _find_error(self, batch: Batch, signature: BatchSignature) -> str | None:
        """Compute the loss with a new model."""
        spec = self.job.spec
        snapshot = Snapshot(self.job.workspace, {}, copies_tensors=False)
        try:
            with preserve_generators():
                validate_batch(spec.signature, signature)
                objective = Objective(self.job, spec.signature, spec.properties, batch)
                device = next(objective.parameters()).device  # `model()` may have moved it
                objective.move_to(device)(*(tensor.to(device, copy=True) for tensor in batch))
        except Exception as error:
            if is_cuda_fork_error(error):  # the batch is not its cause
                raise
            return summarize_error(error)
        finally:
            snapshot.restore()
        return None
