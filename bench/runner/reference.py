"""The host's handle on a benchmark's reference: the worker that prepares the workload and verifies cells."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pandas as pd

from adapters.errors import BadWorkload, CellError, FaultSource, Mismatch
from adapters.verification.footprint import Capacity
from adapters.worker import requests
from bench.registry import PREPARER
from bench.runner.builder import Builder, BuildMetrics
from bench.system import resource_limits
from bench.verification import learning, randomness, steps
from bench.workers.context import WorkerContext
from bench.workers.process import Worker

EAGER_SHAPE_TRIALS = 32  # enough to reveal a frozen mask
MAX_IDLE_BYTES = 2**30  # a reference that needs more is ended after each use
MIN_GPU_FLOPS = 10**9  # of a step; a smaller one does not repay the start of a process on the GPU


@dataclass(frozen=True)
class Preparation:
    digest: str  # of the workload's code, weights and batches
    export_error: CellError | None  # why the requested graph was not exported


class Reference:
    def __init__(self, builder: Builder, context: WorkerContext) -> None:
        self.context = context.replace_config(is_deterministic=True)
        # The preparer's times, which count for each backend that reads the exported graph.
        self.export_metrics = BuildMetrics()
        self.memory_bytes = 0  # that it allocates while it verifies
        self._builder = builder
        self._device = "cpu"  # of the next worker. The workload is always prepared on the CPU.
        self._worker: Worker | None = None
        self._import_s = 0.0
        self._export_s = 0.0
        self._shape_samples: dict[int, pd.DataFrame] = {}

    @property
    def worker(self) -> Worker:
        """Restarted if it has exited, so that its crash ends only the cell that was being verified."""
        if not (self._worker and self._worker.is_alive):
            assert PREPARER.preparer
            context = self.context.replace_config(device=self._device)
            self._worker = self._builder.open_worker(PREPARER, context, PREPARER.preparer)
            self._worker.fault_source = FaultSource.REFERENCE
            self._import_s = self._worker.start(PREPARER.preparer)
            self._worker.send(requests.Build())
        return self._worker

    @cached_property
    def random_samples(self) -> pd.DataFrame:
        return randomness.collect_random_samples(self.worker, randomness.EAGER_TRIALS)

    def get_shape_samples(self, batch_index: int) -> pd.DataFrame:
        """Return fewer trials than `random_samples`, for a batch of another shape."""
        if batch_index not in self._shape_samples:
            samples = randomness.collect_random_samples(self.worker, EAGER_SHAPE_TRIALS, batch_index)
            self._shape_samples[batch_index] = samples
        return self._shape_samples[batch_index]

    def prepare(
        self,
        packages_directory: Path | None,
        batch_size: int | None,
        exports_graph: bool,
        is_local: bool = True,
    ) -> Preparation:
        """Unless `is_local`, another machine runs the cells, and so this one's capacity is no limit."""
        self.context = self.context.replace_workspace(packages_directory=packages_directory)
        request = requests.PrepareWorkload(
            batch_size=batch_size,
            batch_count=steps.BATCH_COUNT,
            learning_batch_count=learning.LEARNING_STEPS,
            capacity=self._measure_capacity() if is_local else Capacity(),
        )
        reply = self.worker.send(request)
        self.memory_bytes = reply.reference_memory_bytes
        export_error = self._export_graph() if exports_graph else None
        self.export_metrics = BuildMetrics(toolchain_s=self._import_s, compile_s=self._export_s)
        if self.context.config.target_device == "cuda" and self.context.spec.flops >= MIN_GPU_FLOPS:
            self._move_to("cuda")
        self._release_memory()
        return Preparation(reply.digest, export_error)

    def run_stage[Result](self, stage: Callable[[], Result], backend: Worker | None = None) -> Result:
        """Call `stage`, which uses this reference and `backend`. If it fails on the GPU, retry on the CPU."""
        try:
            return stage()
        except CellError as error:
            if self._device == "cpu" or isinstance(error, Mismatch) or (backend and not backend.is_alive):
                raise
            self._move_to("cpu")  # float64 needs twice the memory, and not every operator has it on a GPU
            try:
                return stage()
            finally:
                self._move_to("cuda")
        finally:
            self._release_memory()

    def set_output_directory(self, directory: Path) -> None:
        """It applies to the next worker that starts."""
        self.context = self.context.replace_workspace(output_directory=directory)

    def close(self) -> None:
        if self._worker:
            self._worker.close()

    def _measure_capacity(self) -> Capacity:
        disk_bytes = shutil.disk_usage(self.context.workspace.prepared_directory).free
        return Capacity(resource_limits.get_free_memory_bytes(), disk_bytes)

    def _move_to(self, device: str) -> None:
        self.close()
        self._device = device

    def _release_memory(self) -> None:
        if self.memory_bytes > MAX_IDLE_BYTES:
            self.close()

    def _export_graph(self) -> CellError | None:
        try:
            self._export_s = self.worker.send(requests.ExportGraph()).seconds
        except BadWorkload:
            raise
        except CellError as error:
            self.close()  # an aborted export may leave torch's tracing modes active
            return error
        return None
