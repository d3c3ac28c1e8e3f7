"""Collects what PyTorch's compilers would print under TORCH_LOGS."""

import contextlib
import functools
import logging
import re
from collections.abc import Callable, Iterator

# Imported later, these would reset their loggers.
import torch._functorch._aot_autograd.graph_compile
import torch._inductor.codecache  # noqa: F401

from ..job import BuildReport
from .passes.patching import patch_attribute

# By logger: the prefix of the messages to record, and their file name.
CODE_LOGGERS = {
    "torch._functorch._aot_autograd.graph_compile.__aot_graphs": ("TRACED GRAPH", "aot_autograd.py"),
    "torch._functorch._aot_autograd.graph_capture.__aot_graphs": ("TRACED GRAPH", "aot_autograd.py"),
    "torch._inductor.codecache.__output_code": ("Output code:", "inductor.txt"),
}
ANSI_COLOR = re.compile(r"\x1b\[[\d;]*m")  # graphs are logged in colour


class _CallbackHandler(logging.Handler):
    def __init__(self, level: int, on_message: Callable[[str], None]) -> None:
        super().__init__(level)
        self.on_message = on_message

    def emit(self, record: logging.LogRecord) -> None:
        self.on_message(ANSI_COLOR.sub("", record.getMessage()))


@contextlib.contextmanager
def _add_handler(logger: logging.Logger, level: int, on_message: Callable[[str], None]) -> Iterator[None]:
    handler = _CallbackHandler(level, on_message)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)


@contextlib.contextmanager
def collect_warnings(logger_name: str) -> Iterator[list[str]]:
    """Yield a list to which the logger's warnings are appended."""
    messages: list[str] = []
    with _add_handler(logging.getLogger(logger_name), logging.WARNING, messages.append):
        yield messages


@contextlib.contextmanager
def record_generated_code(report: BuildReport) -> Iterator[None]:
    """Add AOTAutograd's graphs and Inductor's code to `report.graphs`."""
    messages_by_file: dict[str, list[str]] = {}

    def record_message(prefix: str, file_name: str, message: str) -> None:
        if message.startswith(prefix):
            messages_by_file.setdefault(file_name, []).append(message)
            report.graphs[file_name] = lambda: "\n\n".join(messages_by_file[file_name])

    with contextlib.ExitStack() as stack:
        for logger_name, (prefix, file_name) in CODE_LOGGERS.items():
            logger = logging.getLogger(logger_name)
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.DEBUG)
            stack.enter_context(patch_attribute(logger, "propagate", False))
            on_message = functools.partial(record_message, prefix, file_name)
            stack.enter_context(_add_handler(logger, logging.DEBUG, on_message))
        yield
