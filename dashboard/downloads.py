"""The CSV files of tables and charts. Each names its run and its benchmark, in its rows and in its name."""

import dataclasses
import re
from dataclasses import dataclass
from typing import Any

import pandas as pd

from bench.analysis.results import BenchmarkResult
from bench.reporting.formats import encode_csv


@dataclass(frozen=True)
class Download:
    name: str
    data: pd.DataFrame
    result: BenchmarkResult
    is_of_run: bool = False  # `data` covers more benchmarks than `result`, and names them itself

    @property
    def file_name(self) -> str:
        benchmark = "" if self.is_of_run else self.result.key.title
        words = re.findall(r"\w+", f"{self.name} {self.result.run_directory.name} {benchmark}", re.ASCII)
        return f"{'-'.join(words)}.csv"

    def encode(self) -> bytes:
        columns: dict[str, Any] = {"run": self.result.run_directory.name}
        if not self.is_of_run:
            columns |= dataclasses.asdict(self.result.key)
        data = self.data.assign(**{name: value for name, value in columns.items() if name not in self.data})
        return encode_csv(data).encode("utf-8-sig")  # without a BOM, Excel uses the local code page
