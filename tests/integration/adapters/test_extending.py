"""The example of docs/extending.md, as it is printed."""

import re
import shlex
import shutil
import subprocess
import sys

import pandas as pd

from support.paths import REPOSITORY


def test_documented_backend_is_verified(environments_built, tmp_path):
    for package in ("adapters", "bench"):
        shutil.copytree(REPOSITORY / package, tmp_path / package)
    page = (REPOSITORY / "docs" / "extending.md").read_text()
    section = page.split("\n## ")[1]
    for path, content in re.findall(r"```(?:python|toml)\n# (\S+)\n(.*?)```", section, re.DOTALL):
        with (tmp_path / path).open("a") as file:
            file.write(f"\n{content}")
    (command,) = re.findall(r"`(bench run .+?)`", section)

    arguments = [sys.executable, "-m", *shlex.split(command), "--device=cpu", "--budget=0"]
    result = subprocess.run(arguments, cwd=tmp_path, capture_output=True, text=True)

    assert result.returncode == 0, result.stdout + result.stderr
    (cells_file,) = tmp_path.glob("results/*/cells.parquet")
    cell = pd.read_parquet(cells_file).set_index("backend").loc["torch-interpreted"]
    assert cell.status == "verified"
    assert cell.step_ms > 0
