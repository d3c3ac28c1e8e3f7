"""Edited copies of stored runs."""

import pandas as pd


def copy_run(run, destination, **edits):
    """Copy a run's tables. Each of `edits` is named after a table, and maps its DataFrame to a new one."""
    destination.mkdir(parents=True)
    for file in run.glob("*.parquet"):
        table = pd.read_parquet(file)
        if file.stem in edits:
            table = edits[file.stem](table)
        table.to_parquet(destination / file.name)
    return destination
