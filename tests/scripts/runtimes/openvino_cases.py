"""Converts and runs the workloads of test_openvino.py, and prints what it observed as JSON."""

import contextlib
import json
import sys
from pathlib import Path
from unittest.mock import patch

import numpy as np

from adapters.bounds import InvalidBatch
from adapters.errors import Unsupported
from adapters.job import Job
from adapters.job_config import JobConfig
from adapters.openvino import from_torch
from adapters.openvino.decompositions import COMPOSITIONS
from adapters.openvino.runtime import Request
from adapters.operators.graph_validator import GraphValidator
from adapters.shapes.programs import create_backend, run_entry
from adapters.shapes.table import UnknownShape
from adapters.torch.eager import Eager
from adapters.torch.graph_export.serialization import write_validation_graph
from adapters.torch.reference.prepare import write_prepared_files
from adapters.torch.workload.loader import WORKLOAD_MODULE_NAME, get_workload_module
from adapters.workspace import Workspace

BATCH_COUNT = 3


def prepare_job(file):
    sys.modules.pop(WORKLOAD_MODULE_NAME, None)
    job = Job(JobConfig("cpu", "fp32", "infer", threads=1, seed=0), Workspace(file, *[file.parent] * 3))
    write_prepared_files(job, None, BATCH_COUNT, BATCH_COUNT)
    return job


def build_backend(job):
    run_entry(from_torch.save_program, job)
    return create_backend(Request, job)


def find_wrong_outputs(backend):
    """Return the names in the workload's `OUTPUTS`. All calls precede the comparison of their results."""
    eager = Eager(backend.job)
    batches = list(map(backend.job.load_batch, range(BATCH_COUNT)))
    results = [backend.step(backend.put_inputs(batch)) for batch in batches]
    names = set()
    for batch, outputs in zip(batches, results, strict=True):
        expected_outputs = map(eager.fetch, eager.step(eager.put_inputs(batch)))
        for name, actual, expected in zip(
            get_workload_module().OUTPUTS, outputs, expected_outputs, strict=True
        ):
            has_same_type = (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
            if not (has_same_type and np.allclose(actual, expected, rtol=1e-5, atol=1e-6)):
                names.add(name)
    return sorted(names)


def observe_compositions(job):
    observations = {
        "wrong_outputs": find_wrong_outputs(build_backend(job)),
        "workarounds": [*job.workarounds],
    }
    required = {operator: entry for operator, entry in COMPOSITIONS.items() if not entry.workaround}
    observations["all_workarounds"] = [
        entry.workaround for entry in COMPOSITIONS.values() if entry.workaround
    ]
    with patch.dict(COMPOSITIONS, required, clear=True):
        return observations | {"native_wrong_outputs": find_wrong_outputs(build_backend(job))}


def observe_request(job):
    backend = build_backend(job)
    observations = {"wrong_outputs": find_wrong_outputs(backend), "workarounds": [*job.workarounds]}
    names = backend.compiled_model.get_property("SUPPORTED_PROPERTIES")
    observations["properties"] = {name: str(backend.compiled_model.get_property(name)) for name in names}
    try:
        backend.put_inputs([array[:1] for array in job.load_batch(0)])
    except UnknownShape as error:
        observations["guard_error"] = str(error)
    inputs = backend.put_inputs(job.load_batch(0))
    backend.profile(lambda: backend.step(inputs), job.workspace.output_directory)
    return observations


def observe_validation(job):
    """Return the predictor's error for each of the workload's `IDS`, or None."""
    write_validation_graph(job)
    validator = GraphValidator(job, has_int64=True, max_exact_integer=Request.max_exact_integer)
    errors = []
    for ids in get_workload_module().IDS:
        try:
            errors.append(validator.validate([np.array(ids)]))
        except InvalidBatch as error:
            errors.append(str(error))
    return errors


def observe_refusal(job):
    try:
        build_backend(job)
    except Unsupported as error:
        return str(error)
    return None


if __name__ == "__main__":
    cases = json.load(sys.stdin)
    with contextlib.redirect_stdout(sys.stderr):
        results = [globals()[function_name](prepare_job(Path(file))) for function_name, file in cases]
    print(json.dumps(results))
