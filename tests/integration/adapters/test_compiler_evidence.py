"""What a cell records about its compiler: graphs, graph breaks, fallbacks and profiles."""

import dataclasses
import gzip
import json
import re

import pandas as pd
import pytest

from bench.analysis.profiles import read_operator_shares
from bench.analysis.ranking import is_success
from bench.analysis.results import load_run
from bench.registry import BACKENDS
from bench.storage.run_files import list_cell_files
from bench.system import hardware
from support.backends import create_planted_backend
from support.browser import download_file, launch_chromium, open_dashboard, read_table, serve_dashboard
from support.commands import run_bench
from support.paths import find_workload


def test_eager_fallback_is_recorded_or_unsupported(run_benchmark):
    class_names = ("Disabled", "ExceedsRecompileLimit", "RecompilesLater")
    faulty = [create_planted_backend("torch-compile", f"torch_compilers:{name}") for name in class_names]
    cuda_graphs_on_cpu = dataclasses.replace(BACKENDS["torch-cudagraphs"], unavailable={})
    uncompiled = create_planted_backend("torch-aot", "torch_compilers:NeverCompiles")
    cells = run_benchmark(
        find_workload("graph_break"), "torch-compile", *faulty, cuda_graphs_on_cpu, uncompiled
    )

    stock = cells.loc["torch-compile"]
    assert (stock.status, stock.graphs, stock.graph_breaks, stock.recompiles) == ("verified", 1, 1, 0)
    assert stock.fallbacks == "aten.erf"
    graphs = run_benchmark.directory / stock.folder / "graphs"
    assert all(
        f"{kind} graph" in (graphs / "aot_autograd.py").read_text() for kind in ("Forward", "Backward")
    )
    assert "torch.compiler.disable" in (graphs / "graph_breaks.txt").read_text()
    assert (cells.status["RecompilesLater"], cells.recompiles["RecompilesLater"]) == ("verified", 1)

    causes = {
        "Disabled": "ran the model in eager mode",
        "ExceedsRecompileLimit": "recompile_limit",
        "torch-cudagraphs": "recorded no CUDA graph",
        "NeverCompiles": "compiled no graph",
    }
    for name, cause in causes.items():
        assert cells.status[name] == "unsupported"
        assert cause in cells.reason[name]
    output = run_bench("show", run_benchmark.directory).stdout
    assert all(note in output for note in ("[graph breaks] 1", "[recompiles] 1", "[not compiled] aten.erf"))


def test_xla_cpu_fallback_is_recorded(run_benchmark):
    cell = run_benchmark("xor", create_planted_backend("xla-lazy", "xla_native:FallsBack")).loc["FallsBack"]
    assert cell.status == "verified"
    assert "aten.median" in cell.fallbacks.splitlines()


def test_jax_without_jit_is_unsupported(run_benchmark, monkeypatch):
    monkeypatch.setenv("JAX_DISABLE_JIT", "1")
    cell = run_benchmark("xor", backends=["jax-jit"], mode="infer").loc["jax-jit"]
    assert cell.status == "unsupported"
    assert "JAX_DISABLE_JIT" in cell.reason


def test_inductor_without_cxx_is_unavailable(run_benchmark, monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    monkeypatch.setattr(hardware, "read_cxx_version", hardware.read_cxx_version.__wrapped__)  # not cached
    names = ("torch-compile", "torch-wholestep", "torch-aoti")
    assert is_success(run_benchmark("xor", *names, forks=True).reset_index())  # only the host reads CXX
    assert f"{', '.join(names)} [unavailable] it needs a C++ compiler" in run_benchmark.output
    assert re.search(r"torch-compile .* it needs a C\+\+ compiler", run_bench("list").stdout)


def test_profile_names_matrix_product(run_benchmark):
    expected = {
        "torch-eager": ("operators.txt", "aten::addmm"),
        "xla-lazy": ("trace.json.gz", "dot"),
        "megengine-eager": ("trace.json", "MatrixMul"),
        "megengine-trace": ("operators.json", "MatrixMul"),
        "megengine-dump": ("operators.json", "MatrixMul"),
        "jax-jit": ("trace.json.gz", "dot"),
        "tensorflow-graph": ("trace.json.gz", "MatMul"),
        "iree-stablehlo": ("dispatches.txt", "matmul"),
    }
    cells = run_benchmark("xor", *list(expected)[1:], profile=True)
    assert set(cells.status) == {"verified"}
    for name, (file, operator) in expected.items():
        content = (run_benchmark.directory / cells.folder[name] / "profile" / file).read_bytes()
        text = (gzip.decompress(content) if file.endswith(".gz") else content).decode()
        assert operator in text, name
        assert ".json" not in file or json.loads(text)
        cell = load_run(run_benchmark.directory)[0].cells_by_backend[name]
        shares = read_operator_shares(list_cell_files(run_benchmark.directory, cell))
        assert shares.operator.str.contains(f"{operator}|YNNPACK").any(), name
        assert not shares.operator.str.contains(r"\.\d|Executor|\.py").any(), name

    with serve_dashboard(run_benchmark.directory.parent) as server, launch_chromium() as browser:
        page = browser.new_page()
        open_dashboard(page, server, "/inspect?backend=torch-eager&other=xla-lazy")
        table = read_table(page, "share of xla-lazy")
        assert table["torch-eager"].str.startswith("aten::").any()
        assert table["xla-lazy"].str.startswith("fused").any()
        percentages = table.filter(like="share").map(lambda text: float(text.rstrip("%") or 0))
        assert list(percentages.sum()) == pytest.approx([100, 100], abs=1)
        shares = pd.read_csv(download_file(page, "operators.csv")).groupby("backend").share.sum()
        assert shares.to_dict() == pytest.approx({"torch-eager": 1, "xla-lazy": 1})


def test_profiling_is_off_by_default(xor_run):
    assert not list(xor_run.directory.rglob("profile"))
