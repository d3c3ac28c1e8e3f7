"""The console that commands print to, and the executable name that they print."""

import shlex
import shutil
import sys

from rich.console import Console
from rich.text import Text

from bench.reporting.formatting import strip_control_characters

UNWRAPPED_WIDTH = 2000  # keeps each fact on one line where the output is not a terminal


def create_console(stderr: bool = False) -> Console:
    width = None if sys.stdout.isatty() else UNWRAPPED_WIDTH
    return Console(markup=False, highlight=False, emoji=False, width=width, stderr=stderr)


def render_text(text: str, style: str = "") -> Text:
    """Interpret neither markup nor escape codes: names and errors come from the user."""
    return Text(strip_control_characters(text), style)


def is_run_as_module() -> bool:
    """Return whether this process was started as `python -m bench`."""
    return sys.argv[0].endswith("__main__.py")


def format_executable() -> str:
    """Return the command that starts stepbench. It is not `bench` if the environment is not on the PATH."""
    if is_run_as_module():
        return f"{shlex.quote(sys.executable)} -m bench"
    return "bench" if shutil.which("bench") == sys.argv[0] else shlex.quote(sys.argv[0])
