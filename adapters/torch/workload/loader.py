"""Imports a workload file."""

import contextlib
import multiprocessing
import random
import sys
from collections.abc import Iterator
from time import perf_counter
from types import ModuleType
from typing import Any

import numpy as np
import torch

from ...job import Job
from ...worker.importer import create_module

WORKLOAD_MODULE_NAME = "__workload__"


def seed_generators(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)


@contextlib.contextmanager
def preserve_generators() -> Iterator[None]:
    python_state, numpy_state = random.getstate(), np.random.get_state()
    device_count = torch.cuda.device_count() if torch.cuda.is_initialized() else 0
    try:
        with torch.random.fork_rng(range(device_count), device_type="cuda"):
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


def import_workload(job: Job) -> ModuleType:
    """Import the workload file once per process, and add the duration to `job.report`."""
    if WORKLOAD_MODULE_NAME not in sys.modules:
        workload_file = job.workspace.workload_file
        _set_default_start_method()
        sys.argv[:] = [str(workload_file)]
        module = create_module(WORKLOAD_MODULE_NAME, workload_file, job.config.overrides)
        seed_generators(job.config.seed)
        start_time = perf_counter()
        assert module.__spec__ and module.__spec__.loader
        module.__spec__.loader.exec_module(module)
        job.report.workload_import_seconds += perf_counter() - start_time
    return get_workload_module()


def get_workload_module() -> ModuleType:
    """Return the module that `import_workload` has imported."""
    return sys.modules[WORKLOAD_MODULE_NAME]


def _set_default_start_method() -> None:
    """Make `fork` the default start method, as before Python 3.14.

    Under any other, a DataLoader's workers would have to import the workload file, and it has no importable
    name. `set_start_method` cannot be used: a call to it in the file would then raise. This is never undone,
    since the workload may start a DataLoader at any time.
    """
    default_context: Any = multiprocessing.context._default_context
    default_context._default_context = multiprocessing.get_context("fork")
