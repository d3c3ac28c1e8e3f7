"""How a workload's data gets into an adopted directory."""

import errno
import os
import shutil
import subprocess

import pytest

from bench.export import workload_files
from bench.export.workload_files import COPIED, HARD_LINKED, SYMLINKED, copy_workload_files
from support.paths import write_files

DATA = {"examples/a/0": "12345", "examples/a/1": "6", "examples/b/0": "78901", "table.bin": "0123456789"}


@pytest.fixture
def project(tmp_path):
    write_files(tmp_path / "project", DATA | {"custom.py": ""})
    return tmp_path / "project"


def copy_project(project, directory):
    directory.mkdir()
    names = ["custom.py", "examples", "examples/a/0", "table.bin"]
    return copy_workload_files({name: project / name for name in names}, directory)


def read_data(directory):
    return {name: (directory / "workload" / name).read_text() for name in DATA}


@pytest.mark.parametrize(("max_bytes", "method"), [(11, COPIED), (9, HARD_LINKED)])
def test_data_outlives_its_project(project, tmp_path, monkeypatch, max_bytes, method):
    monkeypatch.setattr(workload_files, "MAX_COPY_BYTES", max_bytes)
    notes = copy_project(project, tmp_path / "adopted")
    assert notes == [f"{method}: workload/examples", f"{method}: workload/table.bin"]
    for name in DATA:
        assert (project / name).samefile(tmp_path / "adopted/workload" / name) == (method == HARD_LINKED)
    shutil.rmtree(project)
    assert read_data((tmp_path / "adopted").rename(tmp_path / "moved")) == DATA


def test_data_on_another_file_system_is_linked_by_relative_path(project, tmp_path, monkeypatch):
    def reject_link(*_):
        raise OSError(errno.EXDEV, "Invalid cross-device link")

    monkeypatch.setattr(workload_files, "MAX_COPY_BYTES", 0)
    monkeypatch.setattr(os, "link", reject_link)
    notes = copy_project(project, project / "adopted")
    assert notes == [f"{SYMLINKED}: workload/examples", f"{SYMLINKED}: workload/table.bin"]
    project = project.rename(tmp_path / "renamed")
    subprocess.run(["cp", "-rL", project / "adopted", tmp_path / "copy"], check=True)
    shutil.rmtree(project)
    assert read_data(tmp_path / "copy") == DATA


def test_directory_with_too_many_entries_is_linked(project, tmp_path, monkeypatch):
    monkeypatch.setattr(workload_files, "MAX_ENTRY_COUNT", 5)
    assert copy_project(project, tmp_path / "adopted")[0] == f"{SYMLINKED}: workload/examples"
    assert str((tmp_path / "adopted/workload/examples").readlink()) == "../../project/examples"


def test_links_in_data_are_resolved_and_output_directory_is_skipped(project):
    (project / "examples/absolute").symlink_to(project / "table.bin")
    (project / "examples/a/cycle").symlink_to(project / "examples")
    (project / "examples/dangling").symlink_to("absent")
    copy_project(project, project / "examples/adopted")
    examples = project / "examples/adopted/workload/examples"
    names = {str(path.relative_to(examples)) for path in examples.rglob("*") if not path.is_symlink()}
    assert names == {"a", "a/0", "a/1", "b", "b/0", "absolute"}


def test_full_disk_is_not_hidden_by_a_link(project, tmp_path, monkeypatch):
    def reject_copy(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(shutil, "copy", reject_copy)
    with pytest.raises(OSError, match="No space left"):
        copy_project(project, tmp_path / "adopted")
