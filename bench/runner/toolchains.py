"""A compiler's one-time startup, which runs once per run and is counted for every cell that needs it."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from adapters.worker.requests import Build
from bench.workers.context import WorkerContext
from bench.workers.process import Worker

OpenWorker = Callable[[WorkerContext, str], Worker]  # takes the entry that the worker will start


@dataclass(frozen=True)
class Toolchain:
    directory: Path
    cache_directory: Path
    startup_s: float


class Toolchains:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._toolchains: dict[tuple[str, str], Toolchain] = {}  # by entry and device

    def provide(self, entry: str, context: WorkerContext, open_worker: OpenWorker) -> Toolchain:
        """Start the toolchain of `entry` on first use, and copy its cache into that of `context`."""
        key = (entry, context.config.device)
        if key not in self._toolchains:
            self._toolchains[key] = self._start_toolchain(entry, context, open_worker)
        toolchain = self._toolchains[key]
        shutil.copytree(toolchain.cache_directory, _get_cache_directory(context), dirs_exist_ok=True)
        return toolchain

    def _start_toolchain(self, entry: str, context: WorkerContext, open_worker: OpenWorker) -> Toolchain:
        directory = self.directory / str(len(self._toolchains))
        context = context.replace_workspace(prepared_directory=directory, toolchain_directory=directory)
        with open_worker(context, entry) as worker:
            worker.start(entry)
            # Each `Build` compiles another trivial graph, so the difference is the startup time.
            first_build_s = worker.send(Build()).seconds
            second_build_s = worker.send(Build()).seconds
        return Toolchain(directory, _get_cache_directory(context), max(first_build_s - second_build_s, 0))


def _get_cache_directory(context: WorkerContext) -> Path:
    return context.workspace.get_cache_directory(context.config)
