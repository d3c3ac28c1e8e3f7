"""The lines of the user's workload file that a cell's reason names."""

import importlib.util
import re

from bench.analysis.results import BenchmarkResult
from bench.environments.workload_file import read_workload
from bench.errors import UsageError
from bench.storage.records import CellRecord
from bench.storage.run_paths import load_paths


def read_user_lines(result: BenchmarkResult, cell: CellRecord) -> dict[int, str]:
    """Return them by number, if the file is unchanged. A run from someone else cannot name it."""
    local_file = load_paths(result.run_directory.resolve().name).workloads.get(result.key.workload)
    if local_file is None:
        return {}
    try:
        workload = read_workload(local_file)
    except UsageError:
        return {}
    if not cell.workload_key.has_file(result.key.workload, workload.hash):
        return {}
    numbers = re.findall(rf"(?<![\w.-]){re.escape(workload.file.name)}, line (\d+)", cell.reason)
    lines = importlib.util.decode_source(workload.file.read_bytes()).split("\n")
    return {number: line for number, line in enumerate(lines, start=1) if str(number) in numbers}
