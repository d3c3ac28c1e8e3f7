"""Gives the user's process the settings under which the adopted backend was verified."""

import atexit
import os
import shutil
import sys
import tempfile
import zlib
from pathlib import Path

from ..instruction_sets import read_instruction_sets
from .settings import Settings

CACHE_DIRECTORY = ".cache"


def configure_process(directory: Path, settings: Settings) -> Path:
    """Return the directory for compiled code. An environment variable that the user has set is kept."""
    # Code that was compiled on another kind of processor may not run on this one.
    processor = zlib.crc32(" ".join(read_instruction_sets()).encode())
    cache_directory = directory.absolute() / CACHE_DIRECTORY / f"{processor:08x}"
    if not os.access(directory, os.W_OK):
        cache_directory = Path(tempfile.mkdtemp(prefix="compile_step-"))
        atexit.register(shutil.rmtree, cache_directory, ignore_errors=True)
    cache_directory.mkdir(parents=True, exist_ok=True)
    threads = settings.config.threads
    if "OMP_NUM_THREADS" not in os.environ and "torch" in sys.modules:  # it has read the variable already
        sys.modules["torch"].set_num_threads(threads)
    for name, template in settings.environ.items():
        os.environ.setdefault(name, template.format(threads=threads, cache=cache_directory))
    return cache_directory
