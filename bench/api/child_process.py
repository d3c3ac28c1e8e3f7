"""Executes `bench run` in a child process.

A run sets environment variables, becomes a subreaper, starts an event loop, initializes the CUDA driver, and
kills every process that was started while it ran. None of that may affect the caller, and the caller's
threads must not hold the GIL between timed blocks.
"""

import contextlib
import ctypes
import os
import pickle
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import typer

from bench.api.arguments import RUN_COMMAND
from bench.errors import UsageError

PACKAGE_DIRECTORY = Path(__file__).parents[1]
# The caller may have imported a checkout. PYTHONPATH would reach the interpreters of `--python` too.
CHILD_SOURCE = f"""
import sys
if (root := {str(PACKAGE_DIRECTORY.parent)!r}) not in sys.path:
    sys.path.insert(0, root)
from {__name__} import serve_parent
serve_parent(int(sys.argv[1]), sys.argv[2:])
"""
# ipykernel sets these. They would animate the progress in a pipe, put escape codes in the workers' logs, and
# select a Matplotlib backend that the workers do not have.
NOTEBOOK_VARIABLES = ("FORCE_COLOR", "CLICOLOR_FORCE", "MPLBACKEND")
PR_SET_PDEATHSIG = 1


def run_in_child_process(arguments: list[str]) -> Path:
    """Return the run's directory, or raise the command's error. Copy its output to `sys.stdout`."""
    with tempfile.TemporaryFile() as reply_file:
        process = subprocess.Popen(
            [sys.executable, "-P", "-u", "-c", CHILD_SOURCE, str(reply_file.fileno()), *arguments],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            pass_fds=[reply_file.fileno()],
            env={name: value for name, value in os.environ.items() if name not in NOTEBOOK_VARIABLES},
            start_new_session=True,  # or Ctrl-C would interrupt it twice: directly, and through `terminate`
        )
        with process:
            try:
                _wait_for_exit(process)
            except BaseException:
                _interrupt_process(process)
                raise
        if process.returncode:
            raise ChildProcessError(f"the process of `bench run` ended with status {process.returncode}.")
        reply_file.seek(0)
        reply: Path | Exception = pickle.load(reply_file)
    if isinstance(reply, Exception):
        raise reply
    return reply


def _wait_for_exit(process: "subprocess.Popen[str]") -> None:
    """The cleanup process shares the pipe, so this also waits until the workers are gone."""
    for line in process.stdout or ():
        print(line, end="", flush=True)
    process.wait()


def _interrupt_process(process: "subprocess.Popen[str]") -> None:
    try:
        process.terminate()
        _wait_for_exit(process)
    finally:  # after a second interrupt, the cleanup process does the rest
        process.kill()
        process.wait()


def serve_parent(reply_descriptor: int, arguments: list[str]) -> None:
    """The child's entry point."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if sys.platform == "linux":  # so that restarting a notebook's kernel ends the run
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGTERM)
    script = Path(sys.executable).with_name("bench")
    sys.argv[0] = str(script if script.exists() else PACKAGE_DIRECTORY / "__main__.py")  # in printed commands
    reply: Path | Exception
    try:
        reply = execute_command(arguments)
    except (UsageError, OSError) as error:
        reply = error
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    with os.fdopen(reply_descriptor, "wb") as reply_file:
        pickle.dump(reply, reply_file)


def execute_command(arguments: list[str]) -> Path:
    """Execute `bench run` in this process, and return the run's directory."""
    try:
        context = RUN_COMMAND.make_context("run", arguments)
    except typer.BadParameter as error:
        raise UsageError(error.format_message()) from error
    with context, contextlib.suppress(typer.Exit):
        RUN_COMMAND.invoke(context)
    return Path(context.obj).absolute()
