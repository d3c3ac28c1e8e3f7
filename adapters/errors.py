"""The errors that end a cell with a status, and their one-line summaries."""

import re
from enum import Enum

MAX_SUMMARY_CHARACTERS = 300


class FaultSource(Enum):
    """What failed or timed out. The values are stored."""

    BACKEND = "backend"
    REFERENCE = "reference"
    STEPBENCH = "stepbench"
    JOB = "job"  # on a cluster


class CellError(Exception):
    """Ends a cell with `status`. The message becomes the cell's reason."""

    status = "failed"

    def __init__(self, reason: str = "", source: FaultSource = FaultSource.BACKEND) -> None:
        super().__init__(reason)
        self.source = source

    def with_prefix(self, prefix: str) -> "CellError":
        return type(self)(f"{prefix}: {self}", self.source)


class Unsupported(CellError):
    """The backend cannot express this workload."""

    status = "unsupported"


class Unavailable(CellError):
    """The backend cannot run on this machine."""

    status = "unavailable"


class Mismatch(CellError):
    """The backend's results differ from the reference's."""

    status = "mismatch"


class Timeout(CellError):
    """The worker did not reply within the timeout."""

    status = "timeout"


class BadWorkload(CellError):
    """The workload file is invalid for every backend."""

    status = "bad workload"


_ERROR_TYPES: list[type[CellError]] = [CellError, *CellError.__subclasses__()]
ERRORS_BY_STATUS = {error.status: error for error in _ERROR_TYPES}


def summarize_error(error: BaseException) -> str:
    """Return the type of `error` and the first line of its message. The log has the traceback."""
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {truncate_text(first_line, MAX_SUMMARY_CHARACTERS)}"


def truncate_text(text: str, max_length: int) -> str:
    """Also drop a path that `max_length` splits, since redaction could take its last directory for a file."""
    return text if len(text) <= max_length else re.sub(r"/\S{0,4096}\Z", "", text[:max_length])
