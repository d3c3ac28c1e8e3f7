"""Loading a user's workload file."""

import os

import pandas as pd
import pytest

from bench.errors import UsageError
from support.commands import run_bench

MINIMAL_WORKLOAD = """import torch
def model(): return torch.nn.Linear(4, 2)
def data(): return torch.randn(64, 4), torch.randint(2, (64,))
"""
RAGGED_DATA = "def data(): return ((torch.randn(32, width), torch.zeros(32).long()) for width in (4, 5))"


def test_bench_new_writes_valid_file_and_never_overwrites(run_benchmark, tmp_path):
    file = tmp_path / "my model.py"
    assert f"run '{file}'" in run_bench("new", file).stdout
    cell = run_benchmark(file).loc["torch-eager"]
    assert cell.status == "verified"
    assert cell.accuracy > 0
    file.write_text("edited")
    second_result = run_bench("new", file)
    assert second_result.returncode == 2
    assert "exists" in second_result.stderr
    assert file.read_text() == "edited"


def test_invalid_later_benchmark_fails_before_any_build(environments_built, tmp_path):
    (tmp_path / "net.py").write_text(MINIMAL_WORKLOAD)
    result = run_bench(
        "run", "net.py", "--batch-size", 8, "--batch-size", 65, cwd=tmp_path, is_single_process=True
    )
    assert result.returncode == 2
    assert "building" not in result.stdout
    assert "64 examples, fewer than one batch of 65" in result.stderr


def test_default_loss_accepts_numpy_data_and_logits_attribute(run_benchmark, tmp_path):
    source = """import numpy as np, torch, types
class Net(torch.nn.Linear):
    def forward(self, x): return types.SimpleNamespace(hidden=x, logits=super().forward(x))
def model(): return Net(4, 2).eval()
def data(): return np.random.rand(64, 4)[::-1], np.arange(64, dtype=np.int32) % 2
"""
    (tmp_path / "plain.py").write_text(source)
    assert list(run_benchmark(tmp_path / "plain.py").status) == ["verified"]


def test_windows_file_imports_modules_that_shadow_stepbench(environments_built, tmp_path):
    directory = tmp_path / "mes modèles"
    directory.mkdir()
    (directory / "adapters.py").write_text("WIDTH = 4\n")
    (directory / "bench.py").write_text("SIZE = 8\n")
    source = MINIMAL_WORKLOAD + "import adapters, bench\nBATCH_SIZE = adapters.WIDTH + bench.SIZE\n"
    (directory / "é 1.py").write_text(source, encoding="utf-8-sig", newline="\r\n")
    result = run_bench(
        "run",
        directory / "é 1.py",
        "-b",
        "torch-eager",
        "--device=cpu",
        "--budget=0",
        "--threads",
        1,
        cwd=directory,
        is_single_process=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    (cell,) = pd.read_parquet(next(directory.glob("results/*/cells.parquet"))).itertuples()
    assert (cell.workload, cell.batch_size, cell.threads, cell.status) == ("é 1", 12, 1, "verified")


def test_worker_ignores_host_pythonpath(environments_built, tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "only_on_the_host.py").touch()
    (tmp_path / "net.py").write_text("import only_on_the_host\n" + MINIMAL_WORKLOAD)
    environ = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    result = run_bench(
        "run", "net.py", "-b", "torch-eager", cwd=tmp_path, env=environ, is_single_process=True
    )
    assert "net.py, line 1: ModuleNotFoundError: No module named 'only_on_the_host'" in result.stderr


def test_float64_reference_handles_float32_casts_and_constants(run_benchmark, tmp_path):
    loss = "def loss(out, y): return (out @ torch.ones(2) - y.float() @ torch.eye(32)).pow(2).mean()\n"
    (tmp_path / "cast.py").write_text(MINIMAL_WORKLOAD + loss)
    cell = run_benchmark(tmp_path / "cast.py").loc["torch-eager"]
    assert cell.status == "verified"


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def data(): pass", "must define the function model()"),
        (
            MINIMAL_WORKLOAD + "def data(): return torch.randn(64, 4), torch.zeros(60)",
            "differ in length: [64, 60]",
        ),
        (MINIMAL_WORKLOAD + "BATCH_SIZE = 65", "64 examples, fewer than one batch of 65"),
        (MINIMAL_WORKLOAD + "def loss(out, y): return out.sum() / 0 * 0", "the loss is nan"),
        (
            MINIMAL_WORKLOAD + "def loss(out, y): return out @ out",
            "net.py, line 4: RuntimeError: mm: mat1 and mat2",
        ),
        (MINIMAL_WORKLOAD + "optimizer = torch.optim.LBFGS", "closure"),
        (
            MINIMAL_WORKLOAD + "def loss(out, y): return out[torch.randperm(32)].sum()",
            "line 4: aten.randperm generates random",
        ),
        (
            MINIMAL_WORKLOAD + "def model(): return torch.nn.Sequential(torch.nn.Linear(5, 2))",
            "line 4 (Linear): RuntimeError",
        ),
        (
            MINIMAL_WORKLOAD + "def data(): return torch.randn(64, 4), ['cat'] * 64",
            "must hold numbers, and it has 'cat'",
        ),
        (
            MINIMAL_WORKLOAD + "def data(): return torch.randn(64, 4), torch.randn(64)",
            "there is no loss(), and cross",
        ),
        (MINIMAL_WORKLOAD + RAGGED_DATA + "\nBATCH_SIZE = 8", "differ in shape: [(4,), ()] and [(5,), ()]"),
        (
            MINIMAL_WORKLOAD + "def test_data(): return torch.randn(8, 4), torch.zeros(7)",
            "of test_data() differ in length",
        ),
    ],
    ids=[
        "no_model",
        "lengths",
        "too_few_examples",
        "nan",
        "shapes",
        "optimizer",
        "random_operator",
        "layer",
        "text",
        "regression",
        "ragged",
        "test_data_lengths",
    ],
)
def test_bad_file_is_refused_in_one_line(run_benchmark, tmp_path, source, message):
    (tmp_path / "net.py").write_text(source)
    with pytest.raises(UsageError) as raised:
        run_benchmark(tmp_path / "net.py")
    assert message in str(raised.value)
    assert "\n" not in str(raised.value)


def test_bad_file_prints_one_message_and_starts_no_backend(environments_built, tmp_path):
    (tmp_path / "net.py").write_text(MINIMAL_WORKLOAD + "def loss(out, y): return out @ out")
    result = run_bench("run", "net.py", cwd=tmp_path, is_single_process=True)
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert "net.py, line 4: RuntimeError" in result.stderr
    assert "building" not in result.stdout


def test_explicit_devices_need_no_workaround(run_benchmark, tmp_path):
    loss = """def loss(out, y):
    scale = torch.arange(2).to(out.device) + torch.ones(2, device=out.device) + torch.zeros(2).type_as(out)
    return torch.nn.functional.cross_entropy(out * scale * torch.tensor(0.5), y)
"""
    (tmp_path / "explicit_devices.py").write_text(MINIMAL_WORKLOAD + loss)
    cell = run_benchmark(tmp_path / "explicit_devices.py", "xla-lazy").loc["xla-lazy"]
    assert (cell.status, cell.workarounds) == ("verified", "")


def test_dataset_with_several_inputs_is_verified(run_benchmark, tmp_path):
    source = """def model(): return torch.nn.Bilinear(4, 3, 2)
def data(): return torch.utils.data.TensorDataset(torch.rand(64, 4), torch.rand(64, 3), torch.arange(64) % 2)
"""
    (tmp_path / "three.py").write_text(MINIMAL_WORKLOAD + source)
    assert list(run_benchmark(tmp_path / "three.py").status) == ["verified"]


def test_symlink_imports_modules_beside_its_target(run_benchmark, tmp_path):
    (tmp_path / "project").mkdir()
    (tmp_path / "project" / "sizes.py").write_text("BATCH_SIZE = 8\n")
    (tmp_path / "project" / "net.py").write_text("from sizes import BATCH_SIZE\n" + MINIMAL_WORKLOAD)
    (tmp_path / "link.py").symlink_to(tmp_path / "project" / "net.py")
    cell = run_benchmark(tmp_path / "link.py").loc["torch-eager"]
    assert (cell.status, cell.batch_size) == ("verified", 8)


@pytest.mark.parametrize(("package_path", "relative_path"), [("project", ".."), ("src/project", "../src")])
def test_user_project_is_not_reported_as_dependency(run_benchmark, tmp_path, package_path, relative_path):
    for directory in (package_path, "scripts"):
        (tmp_path / directory).mkdir(parents=True)
    (tmp_path / package_path / "layers.py").touch()
    (tmp_path / "scripts" / "net.py").write_text("import project.layers\n" + MINIMAL_WORKLOAD)
    with pytest.raises(UsageError, match="No module named 'project'") as raised:
        run_benchmark(tmp_path / "scripts" / "net.py")
    assert f"It is your code, in the directory `{relative_path}`" in str(raised.value)
    assert "`dependencies`" not in str(raised.value)
