"""Runs the cases in stdin on fake CUDA tensors, and prints the outcome of each check as JSON."""

import json
import sys
import tempfile
import traceback
from pathlib import Path
from unittest.mock import patch

import torch
from fake_cuda import simulate_gpu
from torch.overrides import TorchFunctionMode

from adapters.job import Job
from adapters.job_config import JobConfig
from adapters.torch import wholestep
from adapters.torch.aot import Aot
from adapters.torch.capture import capture
from adapters.torch.eager import Eager
from adapters.torch.graph_export.lowering import export_objective
from adapters.torch.reference.prepare import write_prepared_files
from adapters.torch.reference.service import Reference
from adapters.torch.workload import trained_globals
from adapters.torch.workload.loader import WORKLOAD_MODULE_NAME
from adapters.torch.workload.objective import create_objective
from adapters.worker.trainer import Step
from adapters.workspace import Workspace

STEP_COUNT = 2


def run_steps(backend):
    """Return the devices of the results."""
    backend.load(backend.job.initial_state)
    results = [result for _ in range(STEP_COUNT) for result in backend.step(backend.put_example_inputs())]
    return sorted({result.device.type for result in results})


def run_whole_step(job):
    with patch.object(torch._inductor, "compile", lambda graph, _: graph):  # Triton needs a GPU
        backend = wholestep.WholeStep(job)
    with backend.patches:
        return run_steps(backend)


def run_unmoved_graph(job):
    with patch.object(wholestep, "move_graph", lambda *_: None):
        return run_whole_step(job)


def run_export(job):
    graph, example = capture(job, job.device)
    return sorted({result.device.type for result in torch.export.export(graph, example).module()(*example)})


def run_reference(job):
    reference = Reference(job.replace_config(is_deterministic=True))
    state, step = job.initial_state, Step(0, job.get_probe(0))
    reference.compute_distances(state, step, [torch.ones(()).numpy()], state, "before", "after")
    reference.compute_discontinuities(state, step, "before")
    if job.spec.properties.is_random:
        reference.sample_random_steps(1, 0)
    if job.spec.learning_batch_count:
        reference.evaluate_state(job.workspace.initial_state_file)
    return sorted({tensor.device.type for tensor in reference.float64_eager.model.parameters()})


class DtypeRecorder(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.dtypes = []

    def __torch_function__(self, func, types, args=(), kwargs=None):
        result = func(*args, **kwargs or {})
        if torch.is_tensor(result):
            self.dtypes.append(f"{func.__name__}: {result.dtype}")
        return result


def record_dtypes(job):
    """Return the dtype of each call's result on CUDA, on the CPU in its place, and on the CPU."""
    devices = {"cuda": ("cuda", "cuda"), "emulated": ("cpu", "cuda"), "cpu": ("cpu", "cpu")}
    dtypes = {}
    for name, (device, target_device) in devices.items():
        eager = Eager(job.replace_config(device=device, target_device=target_device))
        batch = eager.put_batch(0)
        with DtypeRecorder() as recorder:
            (loss,) = eager.forward(*batch)
        eager.backward(loss)  # it raises if a checkpoint is recomputed with other casts
        dtypes[name] = recorder.dtypes
    return dtypes


def list_traced_dtypes(job):
    """Return the dtypes of `exp` in the graphs for the operator table and for IREE."""
    job = job.replace_config(device="cpu")
    graphs = (
        export_objective(create_objective(job), torch.export.export, 0).graph,
        capture(job, "cpu")[0].graph,
    )
    calls = (graph.find_nodes(op="call_function", target=torch.ops.aten.exp.default) for graph in graphs)
    return [[str(node.meta["val"].dtype) for node in nodes] for nodes in calls]


CHECKS = {
    "eager": lambda job: run_steps(Eager(job)),
    "aot": lambda job: run_steps(Aot(job)),
    "wholestep": run_whole_step,
    "deterministic": lambda job: run_whole_step(job.replace_config(is_deterministic=True)),
    "unmoved_graph": run_unmoved_graph,
    "export": run_export,
    "reference": run_reference,
    "dtypes": record_dtypes,
    "traced_dtypes": list_traced_dtypes,
}


def forget_workload():
    """A backend moves the tensors at the top level of the file, so each check imports it again."""
    sys.modules.pop(WORKLOAD_MODULE_NAME, None)
    trained_globals._globals.clear()


def run_case(directory, file, checks, precision, mode):
    forget_workload()
    config = JobConfig("cpu", precision, mode, threads=1, seed=0, is_deterministic=True, target_device="cuda")
    job = Job(config, Workspace(Path(file), directory, directory, directory))
    write_prepared_files(job, None, STEP_COUNT, STEP_COUNT)
    outcomes = {}
    for name in checks:
        forget_workload()
        try:
            with simulate_gpu():
                outcomes[name] = CHECKS[name](job.replace_config(device="cuda", is_deterministic=False))
        except Exception:
            outcomes[name] = traceback.format_exc()
    return outcomes


if __name__ == "__main__":
    torch.set_num_threads(1)
    results = {}
    for name, arguments in json.load(sys.stdin).items():
        with tempfile.TemporaryDirectory() as directory:
            results[name] = run_case(Path(directory), *arguments)
    print(json.dumps(results))
