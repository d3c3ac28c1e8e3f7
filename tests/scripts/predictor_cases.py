"""Runs the cases of test_predictor_cases.py in the torch environment, and prints their results as JSON."""

import json
import multiprocessing
import sys
from pathlib import Path

import torch

from adapters.inference.interface import Interface
from adapters.inference.predictor import Predictor, Runtime
from adapters.job import Job
from adapters.job_config import JobConfig
from adapters.torch.eager import Eager
from adapters.torch.inference.loading import load_workload_runtime
from adapters.torch.inference.service import PredictorExport
from adapters.torch.reference.prepare import write_prepared_files
from adapters.torch.workload.loader import get_workload_module
from adapters.torch.workload.weights import load_weights_file
from adapters.workspace import Workspace


def run_weights_case(directory, source):
    """`source` defines `model()`, and writes the weights of `trained`, one of its results, to `file`."""
    scope = {"file": directory / "weights"}
    exec(source, scope)
    model = scope["model"]()
    load_weights_file(model, scope["file"])
    torch.testing.assert_close(model.state_dict(), scope["trained"].state_dict(), rtol=0, atol=0)


def run_predictor_case(directory, source):
    """`source` is a workload with `check(predict, model)`. The eager backend is given only built shapes."""
    file = directory / "workload.py"
    file.write_text(source)
    weights_file = directory / "weights.npz" if "WEIGHTS_FILE" in source else None
    workspace = Workspace(file, *[directory] * 3, weights_file=weights_file)
    job = Job(JobConfig("cpu", "fp32", "infer", threads=1, seed=0), workspace)
    write_prepared_files(job, None, 3, 3)
    service = PredictorExport(job)
    is_graph_needed = hasattr(get_workload_module(), "WITHOUT_TORCH")
    service.export_predictor(directory / "adopted", is_graph_needed, is_graph_needed)
    interface = Interface.read(directory / "adopted")
    runtime = load_workload_runtime(Eager, job)
    is_eager = hasattr(get_workload_module(), "EAGER")
    predict = Predictor(runtime if is_eager else Runtime(runtime.backend, validate=None), interface)
    get_workload_module().check(predict, service.eager.model)


def run_case(function_name, directory, source):
    try:
        globals()[function_name](Path(directory), source)
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return None


if __name__ == "__main__":
    torch.set_num_threads(1)
    with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
        print(json.dumps(pool.starmap(run_case, json.load(sys.stdin), chunksize=1)))
