import os

import pytest

from bench.errors import UsageError
from bench.storage import run_files, run_paths, runs
from support.factories.records import make_cell, write_run


def test_runs_with_results_are_listed_newest_first(tmp_path):
    old, new = (write_run(tmp_path / name, make_cell()) for name in ("20200101", "20200102"))
    empty = runs.create_run_directory(tmp_path)
    assert empty.is_dir()
    assert runs.list_runs(tmp_path) == [new, old]
    assert runs.find_run(tmp_path, None, pytest.fail) == new
    assert runs.find_run(tmp_path, old.name, pytest.fail) == old
    assert runs.find_run(tmp_path / "elsewhere", str(old), pytest.fail) == old
    with pytest.raises(UsageError, match="unknown run '20200103'"):
        runs.find_run(tmp_path, "20200103", pytest.fail)


def test_unreadable_runs_are_skipped_and_reported(tmp_path):
    with pytest.raises(UsageError, match="there are no runs"):
        runs.find_run(tmp_path, None, pytest.fail)
    (tmp_path / "2").mkdir()
    (tmp_path / "2" / runs.CELLS_FILE).touch()
    messages = []
    with pytest.raises(UsageError, match="there are no readable runs"):
        runs.find_run(tmp_path, None, messages.append)
    assert messages[0].startswith("Skipped: the run 2 is damaged")
    readable = write_run(tmp_path / "1", make_cell())
    assert runs.find_run(tmp_path, None, messages.append) == readable


def test_unwritable_results_directory_raises_usage_error(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(UsageError, match="cannot write to the results directory"):
        runs.create_run_directory(tmp_path / "file")


@pytest.mark.parametrize("relative_path", ["../outside", "link/file", "null\0byte"])
def test_path_outside_run_is_rejected(tmp_path, relative_path):
    (tmp_path / "run").mkdir()
    (tmp_path / "run" / "link").symlink_to(tmp_path)
    with pytest.raises(UsageError, match="lies outside it"):
        run_files.resolve_run_path(tmp_path / "run", relative_path)


def test_cell_files_exclude_symlinks(tmp_path):
    graph = tmp_path / "cell" / "graphs" / "step.txt"
    graph.parent.mkdir(parents=True)
    graph.touch()
    (tmp_path / "cell" / "link").symlink_to(graph)
    assert run_files.list_cell_files(tmp_path, make_cell(directory="cell")) == {"graphs/step.txt": graph}


def test_saved_paths_accumulate(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    assert run_paths.load_paths("run") == run_paths.RunPaths()
    run_paths.save_paths(tmp_path / "run", workloads={"net": tmp_path / "net.py"}, pythons={})
    run_paths.save_paths(tmp_path / "run", workloads={}, pythons={"torch": tmp_path / "python"})
    assert run_paths.load_paths("run") == run_paths.RunPaths(
        str(tmp_path), workloads={"net": f"{tmp_path}/net.py"}, pythons={"torch": f"{tmp_path}/python"}
    )


def test_renamed_runs_are_ordered_by_recorded_time(tmp_path):
    old, middle, new = (write_run(tmp_path / f"2020010{day}-000000-0000", make_cell()) for day in (1, 2, 3))
    old, new = old.rename(tmp_path / "workstation"), new.rename(tmp_path / "1st-laptop")
    assert runs.list_runs(tmp_path) == [new, middle, old]


def test_signature_changes_when_a_copy_preserves_the_modification_time(tmp_path):
    file = write_run(tmp_path / "run", make_cell()) / "samples.parquet"
    content, status = file.read_bytes(), file.stat()
    signatures = set()
    for size in (100, len(content)):
        file.write_bytes(content[:size])
        os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
        signatures.add(runs.read_run_signature(file.parent))
    assert len(signatures) == 2
