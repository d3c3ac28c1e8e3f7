"""Searches a run for anything that identifies this machine."""

import gzip
import socket
import tempfile
import zipfile
from pathlib import Path

import pandas as pd

from bench.environments import installation
from support.paths import REPOSITORY


def read_content(file):
    if file.suffix == ".parquet":
        return pd.read_parquet(file).to_csv().encode()
    if file.suffix in (".pt", ".pt2"):
        with zipfile.ZipFile(file) as archive:
            return b"".join(map(archive.read, archive.namelist()))
    return gzip.decompress(file.read_bytes()) if file.suffix == ".gz" else file.read_bytes()


def find_local_names(run_directory):
    """Return `(file, name)` for each local directory or host name in a file of the run."""
    directories = [
        Path.home(),
        REPOSITORY,
        run_directory.parent,
        tempfile.gettempdir(),
        installation.get_cache_directory(),
    ]
    names = [*(f"{directory}/" for directory in directories), f'"{socket.gethostname()}"']
    matches = []
    for file in filter(Path.is_file, run_directory.rglob("*")):
        content = read_content(file)
        matches += [
            (str(file.relative_to(run_directory)), name) for name in names if name.encode() in content
        ]
    return matches
