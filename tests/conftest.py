"""Settings and fixtures for all tests. support/fixtures.py has those that need a framework."""

import os
import shutil
import tempfile

import pandas as pd
import pytest
from hypothesis import settings

from support.paths import STORED

pytest.register_assert_rewrite("support.backends")
pytest_plugins = ["support.fixtures"]

settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def isolated_session(tmp_path_factory):
    """No test is timed, so parallel ones neither wait for the machine's lock nor spin for a core."""
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state"))
    os.environ["STEPBENCH_KERNEL_CACHE"] = str(tmp_path_factory.mktemp("kernels"))
    if "PYTEST_XDIST_WORKER" in os.environ:
        directory = str(tmp_path_factory.mktemp("tmp"))
        tempfile.tempdir = os.environ["TMPDIR"] = os.environ["STEPBENCH_LOCK"] = directory
        os.environ["OMP_WAIT_POLICY"] = "PASSIVE"


@pytest.fixture
def damaged_runs(tmp_path):
    """A results directory in which only the oldest run can be read."""
    intact_run = shutil.copytree(STORED / "format-1", tmp_path / "whole")
    cells = pd.read_parquet(intact_run / "cells.parquet")
    damaged_tables = {
        "blank": cells.assign(workarounds=None),
        "cut": cells,
        "foreign": cells[["workload"]],
        "mistyped": cells.assign(step_ms="quick"),
        "newer": cells.assign(schema_version=2),
        "rowless": cells[:0],
    }
    for name, table in damaged_tables.items():
        (tmp_path / f"x-{name}").mkdir()
        table.to_parquet(tmp_path / f"x-{name}" / "cells.parquet")
    os.truncate(tmp_path / "x-cut" / "cells.parquet", 100)
    return tmp_path
