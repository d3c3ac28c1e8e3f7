"""What a fork reports and inherits, mostly with small modules in place of a framework."""

import contextlib
import dataclasses
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from adapters.job_config import JobConfig
from adapters.worker.requests import Build
from adapters.workspace import Workspace
from bench.config import Interpreter
from bench.registry import PREPARER, Preload
from bench.runner.builder import Builder
from bench.runner.toolchains import Toolchains
from bench.workers.context import WorkerContext
from bench.workers.fork_server import ForkServers
from support.untimed import open_runner, verify_cell

MAPPED_MB = 40
MODULES = {
    "slow": """import time
end_time = time.process_time() + 0.3
while time.process_time() < end_time: pass""",
    "mapped": f"""import mmap, tempfile
with tempfile.TemporaryFile() as file:
    file.write(bytes({2 * MAPPED_MB} * 2**20))
    file.flush()
    memory = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
memory[: {MAPPED_MB} * 2**20 : mmap.PAGESIZE]""",
    "variables": """import json, os, tempfile
os.environ["DERIVED_CACHE"] = os.path.join(tempfile.gettempdir(), "kernels")
imported_with = os.environ.get("DURING_IMPORT")
def write(job):
    (job.cache_directory / "environ.json").write_text(json.dumps([imported_with, dict(os.environ)]))""",
    "cuda_user": """import ctypes, pathlib
driver = ctypes.CDLL(pathlib.Path(__file__).with_name("libcuda.so.1"))""",
    "cuda_initializer": "import cuda_user; cuda_user.driver.cuInit(0)",
}
MOCK_DRIVER = """
static int status = 3;  // CUDA_ERROR_NOT_INITIALIZED
extern "C" int cuInit(unsigned flags) { return status = 0; }
extern "C" int cuDeviceGetCount(int *count) { return status; }
"""


@pytest.fixture
def open_worker(tmp_path):
    for name, source in MODULES.items():
        (tmp_path / f"{name}.py").write_text(source)
    workspace = Workspace(
        tmp_path / "net.py", tmp_path, tmp_path / "cell", tmp_path, packages_directory=tmp_path
    )
    context = WorkerContext(JobConfig("cpu", "fp32", "train", threads=1, seed=0), workspace)
    with contextlib.ExitStack() as stack:
        servers = stack.enter_context(contextlib.closing(ForkServers(tmp_path / "servers", 1)))
        interpreters = {PREPARER.name: Interpreter(Path(sys.executable))}
        builder = Builder(interpreters, Toolchains(tmp_path), 60, servers)

        def open_with_preloads(*preloads):
            framework = dataclasses.replace(PREPARER, preload=list(preloads))
            return stack.enter_context(builder.open_worker(framework, context, "builtins:id"))

        yield open_with_preloads


def read_peak_memory_mb(worker):
    return int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{worker.pid}/status").read_text())[0]) / 2**10


def test_fork_reports_preloaded_imports_once(open_worker):
    worker = open_worker(Preload(imports=["slow"]), Preload(imports=["json"]))
    assert worker.start("builtins:id") >= 0.3 > worker.send(Build()).seconds
    assert worker.start("builtins:id") < 0.3


def test_fork_has_peak_memory_of_ordinary_process(open_worker):
    ordinary, fork = open_worker(), open_worker(Preload(imports=["mapped"]), Preload(imports=["json"]))
    for worker in (ordinary, fork):
        worker.start("mapped:memory")
    assert read_peak_memory_mb(ordinary) > MAPPED_MB
    assert read_peak_memory_mb(fork) == pytest.approx(read_peak_memory_mb(ordinary), abs=3)


def test_fork_has_variables_of_its_cell(open_worker, tmp_path):
    worker = open_worker(Preload(imports=["variables"], environ={"DURING_IMPORT": "1"}))
    worker.start("variables:write")
    worker.send(Build())
    cache_directory = tmp_path / "cache" / "cell"
    imported_with, environ = json.loads((cache_directory / "environ.json").read_text())
    assert (imported_with, environ.get("DURING_IMPORT")) == ("1", None)
    assert environ["TORCHINDUCTOR_CACHE_DIR"] == str(cache_directory)
    assert environ["DERIVED_CACHE"] == str(cache_directory / "kernels")


@pytest.mark.parametrize(("module", "is_forked"), [("cuda_user", True), ("cuda_initializer", False)])
def test_server_that_initialized_cuda_is_not_forked(open_worker, tmp_path, module, is_forked):
    options = ["-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-o", tmp_path / "libcuda.so.1"]
    subprocess.run(["g++", *options, "-xc++", "-"], input=MOCK_DRIVER, text=True, check=True)
    worker = open_worker(Preload(imports=[module]))
    assert isinstance(worker.process, subprocess.Popen) != is_forked


def test_jax_fork_compiles_into_cache_of_its_cell(planted_backends, forking_builder, tmp_path):
    with open_runner(forking_builder, "xor", tmp_path, ["jax-jit"]) as runner:
        assert verify_cell(runner, "jax-jit").status == "verified"
        context = runner.get_cell("jax-jit").context
        assert list(context.workspace.get_cache_directory(context.config).glob("jit_step*"))
    assert not list(forking_builder.fork_servers.directory.rglob("jit_step*"))
