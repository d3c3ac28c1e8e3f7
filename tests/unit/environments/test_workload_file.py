"""How a workload file is decoded, and which code its hash covers. No framework runs here."""

import json
import subprocess
import sys
import zipfile

import pytest

from bench.environments.workload_file import read_workload, read_workloads
from bench.errors import UsageError
from bench.storage import parquet
from support.paths import REFERENCE_RUN, REPOSITORY

RECORD_SOURCES = """import os, runpy, sys
from pathlib import Path
from adapters.worker.sources import record_sources
from adapters.workspace import Workspace
workspace = Workspace(Path(sys.argv[1]), Path(sys.argv[2]), Path(), Path())
sys.prefix = os.getcwd()  # as after `python -m venv .`
namespace = runpy.run_path(sys.argv[1])
record_sources(workspace)
"""
IMPORTING_WORKLOAD = """import json, runpy, sys
sys.path += ["project", "library.zip", "site-packages"]
import constants, zipped, local_install, third_party
build = runpy.run_path("script.py")["build"]
"""


@pytest.mark.parametrize(
    ("source", "expected_message"),
    [
        (b"# caf\xe9\n", "line 1: the byte 0xe9 is not valid utf-8"),
        (b"x = 1\r\n\r\n# caf\xe9\r\n", "line 3: the byte 0xe9 is not valid utf-8"),
        (b"\xef\xbb\xbf\n\n# caf\xe9\n", "line 3: the byte 0xe9 is not valid utf-8"),
        (b"# coding: ascii\n\n# caf\xe9\n", "line 3: the byte 0xe9 is not valid ascii"),
        (b"#!/bin/sh\n# coding: absent\n", "line 2: the encoding declaration is invalid"),
        (b"# coding: rot13\n", "line 1: the encoding declaration is invalid"),
        (b"\xef\xbb\xbf# coding: latin-1\n", "line 1: the encoding declaration is invalid"),
        (b"x = 1\n# \0\n", "line 2: source code cannot contain null bytes"),
        ("x = 1\n".encode("utf-16"), "line 1: source code cannot contain null bytes"),
    ],
)
def test_undecodable_file_is_refused_with_its_line(tmp_path, source, expected_message):
    (tmp_path / "model.py").write_bytes(source)
    with pytest.raises(UsageError, match=f"model.py, {expected_message}"):
        read_workload(str(tmp_path / "model.py"))


@pytest.mark.parametrize(
    "header", [b"\xef\xbb\xbf", b"# coding: latin-1\r\n# caf\xe9\r\n", b"# caf\xe9\r\n# coding: latin-1\r\n"]
)
def test_bom_crlf_and_declared_encoding_are_accepted(tmp_path, header):
    (tmp_path / "model.py").write_bytes(header + b'# /// script\r\n# dependencies = ["six"]\r\n# ///\r\n')
    assert read_workload(str(tmp_path / "model.py")).dependencies == ("six",)


def test_sources_include_user_code_in_any_location(tmp_path):
    metadata = "site-packages/local_install-1.dist-info"
    files = {
        "workloads/model.py": IMPORTING_WORKLOAD,
        "project/constants.py": "WIDTH = 4",
        "project/unused.py": "",
        "script.py": "def build(): pass",
        "site-packages/third_party.py": "def build(): pass",
        "site-packages/local_install.py": "",
        f"{metadata}/METADATA": "Name: local_install\nVersion: 1\n",
        f"{metadata}/RECORD": "local_install.py,,",
        f"{metadata}/direct_url.json": '{"url": "file:///project", "dir_info": {}}',
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    with zipfile.ZipFile(tmp_path / "library.zip", "w") as archive:
        archive.writestr("zipped.py", "")
    prepared = tmp_path / "prepared"
    prepared.mkdir()
    command = [sys.executable, "-c", RECORD_SOURCES, tmp_path / "workloads/model.py", prepared]
    subprocess.run(command, cwd=tmp_path, env={"PYTHONPATH": str(REPOSITORY)}, check=True)
    expected = ["project/constants.py", "library.zip", "script.py", "site-packages/local_install.py"]
    assert json.loads((prepared / "sources.json").read_text()).keys() == {str(tmp_path / n) for n in expected}


def test_hash_follows_imported_code_and_not_its_directory(tmp_path):
    (tmp_path / "model.py").touch()
    workload = read_workload(str(tmp_path / "model.py"))
    original = workload.hash_with_imports({"/a/layers.py": "1"})
    assert workload.hash_with_imports({"/b/layers.py": "1"}) == original
    assert workload.hash_with_imports({"/a/layers.py": "2"}) != original
    assert workload.hash_with_imports({}) == workload.hash != original


def test_built_in_workload_keeps_its_stored_hash():
    (stored_hash,) = set(parquet.read_cell_frame(REFERENCE_RUN).query("workload == 'vit'").workload_hash)
    assert read_workload("vit").hash_with_imports({"mnist.py": "1"}) == stored_hash


def test_repeated_workload_is_read_once():
    assert [workload.name for workload in read_workloads(["xor", "vit", "xor"])] == ["xor", "vit"]


def test_two_files_with_one_name_are_refused(tmp_path):
    (tmp_path / "xor.py").touch()
    with pytest.raises(UsageError, match="share the name 'xor'"):
        read_workloads(["xor", str(tmp_path / "xor.py")])


def test_edited_file_is_detected_and_absent_file_is_ignored(tmp_path):
    file = tmp_path / "model.py"
    file.touch()
    workload = read_workload(str(file))
    assert workload.find_changed_file({str(tmp_path / "absent.py"): "1"}) is None
    file.write_text("WIDTH = 4")
    assert workload.find_changed_file({}) == file
