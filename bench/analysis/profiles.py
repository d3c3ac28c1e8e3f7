"""Each operator's share of a profiled step."""

from pathlib import Path

import pandas as pd

from adapters.profiles import TABLE_FILE
from bench.errors import UsageError

TABLE_PREFIX = f"profile/{Path(TABLE_FILE).stem}"  # a workload with several shapes has a table for each


def read_operator_shares(cell_files: dict[str, Path]) -> pd.DataFrame | None:
    """Return `operator`, `seconds` and `share`, largest first. Return None if the cell has no table."""
    files = [
        file for name, file in cell_files.items() if name.startswith(TABLE_PREFIX) and file.suffix == ".csv"
    ]
    if not files:
        return None
    try:
        rows = pd.concat(pd.read_csv(file, dtype={"operator": str, "seconds": float}) for file in files)
        seconds = rows.groupby("operator").seconds.sum().sort_values(ascending=False)
    except (ValueError, KeyError, AttributeError) as error:
        raise UsageError(f"a profile is damaged: {TABLE_FILE}: {error}") from error
    return seconds.reset_index().assign(share=seconds.to_numpy() / seconds.sum())
