"""Prints for an adopted `train.py`, whose terminal may hang up."""

import os
import shutil
import sys
from typing import TextIO

ERASE_LINE = "\r\x1b[K"


def is_terminal(stream: TextIO) -> bool:
    return stream.isatty() and os.environ.get("TERM") != "dumb"


def print_line(text: str, stream: TextIO | None = None) -> None:
    stream = stream or sys.stdout
    _write_text(f"{ERASE_LINE if is_terminal(stream) else ''}{text}\n", stream)


def print_status(text: str) -> None:
    """Print a line on the terminal that the next one replaces."""
    _write_text(ERASE_LINE + text[: shutil.get_terminal_size().columns - 1], sys.stdout)


def _write_text(text: str, stream: TextIO) -> None:
    """Neither a terminal that hung up nor a closed pipe may abort the training."""
    try:
        print(text, end="", file=stream, flush=True)
    except OSError:
        # The text stays in the stream's buffer, and flushing it at exit would fail too.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
