import os
import shutil

import pytest

from bench.analysis import history
from bench.analysis.archive import Archive
from bench.analysis.comparison import compare_runs
from bench.analysis.history import HistoryChange
from bench.analysis.results import load_run
from bench.analysis.versions import VersionChange
from bench.storage.runs import read_signatures
from support.factories.records import BASELINE, make_cell, make_samples, make_untimed_cell, write_run
from support.paths import STORED

ZEN_2 = "AuthenticAMD family 23 model 49; avx avx2"
ZEN_3 = "AuthenticAMD family 25 model 1; avx avx2"


def write_daily_runs(results_directory, *cells, **tables):
    return [
        write_run(results_directory / f"202701{day:02}-000000-0000", cell, **tables)
        for day, cell in enumerate(cells, start=1)
    ]


def read_history(results_directory):
    return history.add_time_and_machine(
        Archive(results_directory).read_cells(read_signatures(results_directory)).to_pandas()
    )


@pytest.mark.parametrize(
    ("old_cpu_id", "new_cpu_id", "is_same_machine"),
    [
        (ZEN_2, ZEN_2, True),
        (ZEN_2, ZEN_3, False),
        (ZEN_3, f"{ZEN_3} avx512f", False),
        (None, ZEN_2, False),
        (None, None, False),
    ],
)
def test_only_equal_cpu_ids_are_compared_and_pooled(tmp_path, old_cpu_id, new_cpu_id, is_same_machine):
    cells = (make_cell(cpu_id=old_cpu_id), make_cell(cpu_id=new_cpu_id))
    old, new = map(load_run, write_daily_runs(tmp_path, *cells, samples=make_samples(BASELINE, 10)))
    assert compare_runs(old, new, 5).is_inconclusive != is_same_machine
    machines = read_history(tmp_path).machine
    assert machines.nunique() == (1 if is_same_machine else 2)
    assert list(machines) == [old[0].machine, new[0].machine]


def test_latest_has_newest_unidentified_run_and_each_identified_machine(tmp_path):
    write_daily_runs(tmp_path, *(make_cell(cpu_id=cpu_id) for cpu_id in [None, None, ZEN_2, ZEN_3]))
    assert list(history.select_latest(read_history(tmp_path)).time.dt.day) == [2, 3, 4]


def test_latest_excludes_older_workload_files_and_unknown_hardware(tmp_path):
    write_daily_runs(tmp_path, make_cell("jax-jit", workload_hash="old"), make_cell(), make_cell(cpu=None))
    assert list(history.select_latest(read_history(tmp_path)).time.dt.day) == [2]


def test_changes_skip_versions_of_cells_that_never_started(tmp_path):
    write_daily_runs(
        tmp_path,
        make_cell(versions={"torch": "1"}),
        make_untimed_cell(BASELINE),
        make_cell(versions={"torch": "2"}, workload_hash="edited"),
    )
    assert history.list_changes(read_history(tmp_path)) == [
        HistoryChange([], is_workload_edited=False, statuses=None),
        HistoryChange([], is_workload_edited=False, statuses=("verified", "failed")),
        HistoryChange([VersionChange("torch", "1", "2")], True, statuses=("failed", "verified")),
    ]


def test_archive_tracks_modified_and_removed_runs(tmp_path):
    first, second = write_daily_runs(tmp_path, make_cell(), make_cell())
    archive = Archive(tmp_path)
    table = archive.read_cells(read_signatures(archive.results_directory))
    assert len(table) == 2
    assert archive.read_cells(read_signatures(archive.results_directory)) is table

    os.truncate(second / "cells.parquet", 10)
    os.utime(second / "cells.parquet", (0, 0))
    assert archive.read_cells(read_signatures(archive.results_directory))["run"].to_pylist() == [first.name]
    assert archive.unreadable_runs == {second.name}

    shutil.rmtree(second)
    assert len(archive.read_cells(read_signatures(archive.results_directory))) == 1
    assert not archive.unreadable_runs


def test_step_times_of_earlier_releases_are_aligned():
    frame = read_history(STORED)
    baseline_ms = (frame.step_ms * frame.speedup).groupby([frame.run, frame["mode"]])
    assert list(baseline_ms.min()) == pytest.approx(list(baseline_ms.max()))
