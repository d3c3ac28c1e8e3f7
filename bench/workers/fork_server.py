"""Fork servers: workers that have imported a framework, which takes seconds, and from which others fork.

Forks share their parent's address layout and hash seed, and would agree more closely than independent
processes do. So each of a cell's processes has a different server.

A server has one of the manifest's `preload` tables. That of an entry's first table is an ordinary process,
and that of each further table is forked from the previous one. A fork reports its servers' import times as
its own, so the servers of process 0, whose imports count in `toolchain_s`, start alone.
"""

import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from adapters.errors import CellError
from adapters.worker import requests
from bench.registry import Framework, Preload
from bench.system import resource_limits
from bench.workers.context import WorkerContext
from bench.workers.process import Worker

MIN_FREE_MEMORY_BYTES = 4 * 2**30  # with less, only the servers of the current worker are kept
MAX_STATE_BYTES = 2**29  # and so with a larger state, whose verification takes far longer than any import
RETAINED_ADDITIONAL_PROCESSES = 5  # the servers of this many indices from `process_count` on are kept too

CreateWorker = Callable[[WorkerContext, Worker | None], Worker]  # takes the parent to fork from


class ServerKey(NamedTuple):
    framework_name: str
    settings: object  # what an import may have read
    preloads: tuple[Preload, ...]
    process_index: int


class ForkServers:
    """The servers of a run, in which a cell usually gets `process_count` processes."""

    def __init__(self, directory: Path, process_count: int) -> None:
        self.directory = directory
        self.process_count = process_count
        self.servers: dict[ServerKey, Worker] = {}
        self._failed_keys: set[ServerKey] = set()  # with process index 0, for all indices

    def get_or_start(
        self,
        framework: Framework,
        context: WorkerContext,
        entry: str,
        process_index: int,
        create_worker: CreateWorker,
    ) -> Worker | None:
        """Return the server from which a worker that runs `entry` forks.

        Return None if `entry` has nothing to preload, if a fork could not open the device, or if no server
        starts. The unforked worker then logs the cause, if it fails too.
        """
        config = context.config
        preloads = framework.list_preloads(entry)
        if not preloads or config.device != "cpu":
            return None
        variables = framework.get_environment_variables(config.device, config.precision)
        settings = (context.workspace.packages_directory, config.threads, *variables.items())
        keys = [
            ServerKey(framework.name, settings, preloads[: depth + 1], process_index)
            for depth in range(len(preloads))
        ]
        has_free_memory = _has_spare_memory(context)
        self._close_stale_servers(keys, has_free_memory)
        context = context.replace_workspace(
            prepared_directory=self.directory, output_directory=self.directory
        )
        server = None
        for key in keys:
            if key not in self.servers and key._replace(process_index=0) not in self._failed_keys:
                # An import uses one core, so the servers of the remaining processes start concurrently.
                starts_ahead = process_index > 0 and has_free_memory and not server
                end_index = self.process_count if process_index < self.process_count else process_index + 2
                later_indices = range(process_index + 1, end_index) if starts_ahead else ()
                new_keys = [key, *(key._replace(process_index=index) for index in later_indices)]
                self._start_servers(framework, new_keys, functools.partial(create_worker, context, server))
            if key not in self.servers:
                break
            server = self.servers[key]
        return server

    def close(self) -> None:
        for server in self.servers.values():
            server.close()

    def _start_servers(
        self, framework: Framework, keys: list[ServerKey], create_server: Callable[[], Worker]
    ) -> None:
        """Start those of `keys` that are missing. They differ only in their process index."""
        preload = keys[0].preloads[-1]
        imports = list(map(framework.resolve_entry, preload.imports))

        def import_modules(server: Worker) -> None:
            config, workspace = server.context.config, server.context.workspace
            server.send(requests.Preload(imports, preload.environ, config, workspace))

        new_keys = [key for key in keys if key not in self.servers]
        try:
            for key in new_keys:
                self.servers[key] = create_server()
            with ThreadPoolExecutor() as pool:
                list(pool.map(import_modules, [self.servers[key] for key in new_keys]))
        except CellError:
            self._failed_keys.add(keys[0]._replace(process_index=0))
            for key in self.servers.keys() & new_keys:
                self.servers.pop(key).close()

    def _close_stale_servers(self, needed_keys: list[ServerKey], has_free_memory: bool) -> None:
        needed = needed_keys[0]
        retained_count = self.process_count + RETAINED_ADDITIONAL_PROCESSES
        for key, server in list(self.servers.items()):
            is_retained = key.process_index < retained_count or key.process_index >= needed.process_index
            is_unused = key not in needed_keys and not (is_retained and has_free_memory)
            has_other_settings = (
                key.framework_name == needed.framework_name and key.settings != needed.settings
            )
            if is_unused or has_other_settings or server.process.poll() is not None:
                self.servers.pop(key).close()


def _has_spare_memory(context: WorkerContext) -> bool:
    state_file = context.workspace.initial_state_file
    is_large = state_file.exists() and state_file.stat().st_size > MAX_STATE_BYTES
    return not is_large and resource_limits.get_free_memory_bytes() >= MIN_FREE_MEMORY_BYTES
