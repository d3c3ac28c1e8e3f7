"""The error that ends an adopted `train.py` with exit status 1."""

import traceback

from ..errors import CellError, summarize_error

CUDA_FORK_MESSAGES = ("Cannot re-initialize CUDA in forked subprocess", "CUDA error: initialization error")


class TrainingError(Exception):
    """`details` is a formatted traceback, since an exception's cause cannot be sent between processes."""

    def __init__(self, message: str, details: str = "") -> None:
        super().__init__(message)
        self.details = details


def is_cuda_fork_error(error: Exception) -> bool:
    """Return whether a forked process has used CUDA after its parent had. There is no class for that."""
    text = f"{error}{getattr(error, 'details', '')}"
    return any(message in text for message in CUDA_FORK_MESSAGES)


def convert_error(location: str, error: Exception) -> TrainingError:
    """A `CellError` is a diagnosis, and needs no traceback."""
    if isinstance(error, CellError):
        return TrainingError(f"{location}: {error}")
    return TrainingError(f"{location}: {summarize_error(error)}", "".join(traceback.format_exception(error)))
