"""Redaction of local paths and the host name from texts, logs and archives."""

import socket
import sys
import textwrap
import types
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from adapters.errors import summarize_error
from adapters.job_config import JobConfig
from adapters.worker.redaction import redact_archive, redact_text
from adapters.workspace import Workspace
from bench.workers import logs
from bench.workers.context import WorkerContext
from support.paths import REFERENCE_RUN, REPOSITORY
from support.redaction import find_local_names

WORKSPACE = Workspace(
    workload_file=Path("/srv/Ann Lee/my models/net.py"),
    prepared_directory=Path("/tmp/stepbench-1/a"),
    output_directory=Path("results/run"),
    toolchain_directory=Path("/tmp/stepbench-1/toolchain"),
)
NAME_CHARACTERS = list("ab1é ._-+=,;:@'()[]")
LINE_TEMPLATES = ['File "{}", line 3', "reading {} failed", "g++ -I{}", "{}:12: slow", "loc({})"]


@pytest.fixture(autouse=True)
def working_directory(tmp_path_factory, monkeypatch):
    """Relative paths are matched against its siblings, one of which shares its first character with `..`."""
    parent = tmp_path_factory.mktemp("parent")
    for name in ("checkout", ".hidden", "secret project"):
        (parent / name).mkdir()
    monkeypatch.chdir(parent / "checkout")


@pytest.mark.parametrize(
    ("raw", "expected"),
    [
        ('File "/srv/Ann Lee/my models/net.py", line 3', 'File ".../net.py", line 3'),
        ("/opt/ann/env/lib/site-packages/torch/nn/linear.py:12: slow", ".../torch/nn/linear.py:12: slow"),
        ("No such file: '/var/ann/digits.csv'", "No such file: '.../digits.csv'"),
        ("g++ -I/home/ann/include /tmp/torchinductor_ann", "g++ -I.../include ..."),
        ("HOME is /home/ann.", "HOME is ...."),
        (f'"host_name": "{socket.gethostname()}"', '"host_name": "HOST"'),
        (
            "jit(step)/var/add a / b // c /usr/include/math.h",
            "jit(step)/var/add a / b // c /usr/include/math.h",
        ),
    ],
)
def test_path_is_reduced_to_its_last_part(raw, expected, monkeypatch):
    monkeypatch.setenv("HOME", "/home/ann")
    assert redact_text(raw, WORKSPACE) == expected


@pytest.mark.parametrize(
    ("raw", "expected"),
    [
        ("/home/ann.old/secret/net.py", ".../net.py"),
        ("/home/ann@secret/net.py", ".../net.py"),
        ("/home/ann/secret(1)/a=1,b=2/net.py:3", ".../net.py:3"),
        ("/home/ann/adapters/secret/net.py", ".../net.py"),
        ("No such file: '/opt/my secret/v 2/x.csv'", "No such file: '.../x.csv'"),
        ("\x1b[35m/opt/secret/net.py\x1b[0m", "\x1b[35m.../net.py\x1b[0m"),
        (r'"a\n/opt/jos\u00e9/secret/net.py\n"', r'"a\n.../net.py\n"'),
        ("g++ -L/opt/secret/a.so", "g++ -L.../a.so"),
        ("~/secret/net.py ../../secret/net.py", ".../net.py .../net.py"),
        ("../checkout/../secret project/net.py", ".../net.py"),
        (".././secret project/net.py", ".../net.py"),
        ("../check.../secret/net.py", ".../net.py"),
        ("../secret pro.../secret/net.py", ".../net.py"),
        ("../secret plan/secret/net.py", ".../net.py"),
        ("/srv/other/../Ann Lee/my models/net.py", ".../net.py"),
        ("/opt/env/site-packages/../../secret/net.py", ".../net.py"),
        ("/opt/env/site-packages/torch/lib/../include/a.h", ".../torch/include/a.h"),
        pytest.param(f"{REPOSITORY}/adapters/../secret/net.py", ".../net.py", id="out of adapters"),
        ("/srv/Ann Lee/my mod", "..."),
        ("/dev/shm/secret/x.npy", ".../x.npy"),
        ("/srv/Ann\nLee/my models/net.py", ".../net.py"),
        ("https://pytorch.org/docs/a.html 1/2 /dev/shm", "https://pytorch.org/docs/a.html 1/2 /dev/shm"),
    ],
)
def test_directory_names_are_redacted_in_any_notation(raw, expected, monkeypatch):
    monkeypatch.setenv("HOME", "/home/ann")
    assert redact_text(raw, WORKSPACE) == expected
    assert redact_text(expected, WORKSPACE) == expected


@pytest.fixture
def private_file(tmp_path):
    """Only the names of its directories contain the letter Z."""
    directory = tmp_path / "ZaZ (ZbZ), ZcZ" / "ZdZ's-ZeZ"
    directory.mkdir(parents=True)
    (directory / "net.py").touch()
    return directory / "net.py"


def test_truncated_or_wrapped_path_has_no_directory_name(private_file):
    line = f"reading {private_file} failed"
    assert redact_text(line, WORKSPACE) == "reading .../net.py failed"
    for width in range(4, len(line)):
        wrapped = textwrap.fill(line, width)
        boxed = "\n".join(f"│ {row:{width}} │" for row in wrapped.splitlines())
        for text in (line[:width], line[:width] + "...", wrapped, boxed):
            assert "Z" not in redact_text(text, WORKSPACE), text


def test_error_summary_is_not_truncated_inside_a_path():
    for length in range(270, 300):
        assert "Z" not in redact_text(
            summarize_error(OSError("x" * length + " /opt/ZaZ/ZbZ/net.py")), WORKSPACE
        )


@pytest.mark.parametrize("seed", range(40))
def test_random_directory_names_are_redacted_idempotently(tmp_path, seed):
    generator = np.random.default_rng(seed)
    names = [
        "Z" + "".join(generator.choice(NAME_CHARACTERS, generator.integers(8))) + "Z"
        for _ in range(generator.integers(1, 5))
    ]
    file = tmp_path.joinpath(*names, "net.py")
    file.parent.mkdir(parents=True)
    file.touch()
    template = str(generator.choice(LINE_TEMPLATES))
    line = template.format(file)

    redacted = redact_text(line, WORKSPACE)
    assert redacted == template.format(".../net.py")
    assert redact_text(redacted, WORKSPACE) == redacted
    assert "Z" not in redact_text(line[: generator.integers(len(line))], WORKSPACE)


def test_adapter_file_is_relative_to_the_install_directory():
    file = REPOSITORY / "adapters" / "worker" / "server.py"
    assert redact_text(str(file), WORKSPACE) == ".../adapters/worker/server.py"


def test_oversized_log_is_not_truncated_inside_a_path(private_file, tmp_path, monkeypatch):
    monkeypatch.setattr(logs, "MAX_OUTPUT_BYTES", 1000)
    config = JobConfig(device="cpu", precision="fp32", mode="train", threads=1, seed=0)
    line = f"reading {private_file}\n"
    for excerpt_bytes in range(len(line), 2 * len(line), 7):
        monkeypatch.setattr(logs, "EXCERPT_BYTES", excerpt_bytes)
        directory = tmp_path / str(excerpt_bytes)
        workspace = replace(WORKSPACE, output_directory=directory, prepared_directory=tmp_path)
        log = logs.WorkerLog(WorkerContext(config, workspace))
        log.raw_file.write_text(line * 50)
        log.copy_new_output(has_exited=True)
        text = (directory / "log.txt").read_text()
        assert "reading .../net.py" in text
        assert "Z" not in text


def test_archive_omits_directories_of_imported_modules(private_file, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "net", types.SimpleNamespace(__file__=str(private_file)))
    program = tmp_path / "step.pt2"
    with zipfile.ZipFile(program, "w") as archive:
        archive.writestr("model.json", str(private_file))
    redact_archive(program, WORKSPACE, temporary_directory=tmp_path)
    assert zipfile.Path(program, "model.json").read_text() == "net.py".rjust(len(str(private_file)), "/")


def test_reference_run_has_only_parquet_files_without_local_names():
    assert {file.suffix for file in REFERENCE_RUN.iterdir()} == {".parquet"}
    assert not find_local_names(REFERENCE_RUN)
