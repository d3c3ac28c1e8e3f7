"""A worker's output. The worker writes to a temporary file, and its cell's log gets a redacted copy."""

import os
import tempfile
from pathlib import Path

from adapters.worker.redaction import redact_text
from bench.config import LOG_FILE
from bench.workers.context import WorkerContext

MAX_OUTPUT_BYTES = 64 * 2**20
EXCERPT_BYTES = 2**18  # output over the limit is truncated to this much of its start, and of its end


def append_to_log(context: WorkerContext, text: str) -> None:
    """Append `text`, with local paths redacted, to the log in the output directory of `context`."""
    log_file = _get_log_file(context)
    log_file.parent.mkdir(parents=True, exist_ok=True)
    with log_file.open("a", encoding="utf-8") as log:
        log.write(redact_text(text, context.workspace))


def _get_log_file(context: WorkerContext) -> Path:
    return context.workspace.output_directory / LOG_FILE


class WorkerLog:
    """One worker's part of its cell's log."""

    def __init__(self, context: WorkerContext) -> None:
        self._context = context
        self._log_file = _get_log_file(context)
        append_to_log(context, "")  # creates the file
        self._start_offset = self._log_file.stat().st_size
        self._copied_bytes = 0
        descriptor, raw_name = tempfile.mkstemp(
            suffix=".log",
            prefix=f"{context.workspace.output_directory.name}-",
            dir=context.workspace.prepared_directory,
        )
        os.close(descriptor)
        self.raw_file = Path(raw_name)  # the worker's stdout and stderr

    @property
    def is_over_limit(self) -> bool:
        return self.raw_file.stat().st_size > MAX_OUTPUT_BYTES

    def read_tail(self) -> str:
        offset = max(self.raw_file.stat().st_size - EXCERPT_BYTES, 0)
        return self._read_raw_bytes(offset, EXCERPT_BYTES).decode(errors="replace")

    def copy_new_output(self, *, has_exited: bool = False) -> None:
        """Append the worker's new output to the log.

        Until the worker `has_exited`, an incomplete line is deferred, since it may end in part of a path.
        """
        if self.is_over_limit:
            if has_exited:
                self._replace_with_excerpts()
        elif output := self._read_raw_bytes(self._copied_bytes, MAX_OUTPUT_BYTES):
            if not has_exited:
                output = output[: output.rfind(b"\n") + 1]
            self._copied_bytes += len(output)
            append_to_log(self._context, output.decode(errors="replace"))

    def _replace_with_excerpts(self) -> None:
        os.truncate(self._log_file, self._start_offset)
        # Complete lines only: a path may contain spaces, and redaction does not recognize the end of one.
        head = self._read_raw_bytes(0, EXCERPT_BYTES).decode(errors="replace").rpartition("\n")[0]
        tail = self.read_tail().partition("\n")[2]
        append_to_log(self._context, f"{head}\n[cut: too much output]\n{tail}")

    def _read_raw_bytes(self, offset: int, max_bytes: int) -> bytes:
        with self.raw_file.open("rb") as raw:
            raw.seek(offset)
            return raw.read(min(max_bytes, self.raw_file.stat().st_size - offset))
