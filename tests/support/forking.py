"""Shares fork servers between tests, since importing torch takes longer than most of their cells."""

import os
from unittest import mock

import psutil

from bench.config import DEFAULT_TIMEOUT_S
from bench.runner.builder import Builder
from bench.workers.fork_server import ForkServers
from support.paths import PLANTED


class ForkingBuilder(Builder):
    """Forks all of a cell's processes from one server, whose import has the default timeout."""

    def provide_fork_server(self, framework, context, entry, process_index):
        builder = Builder(self.interpreters, self.toolchains, DEFAULT_TIMEOUT_S, self.fork_servers)
        return builder.provide_fork_server(framework, context, entry, 0)


class SharedForkServers(ForkServers):
    """Fork servers that outlive a test. They lack the variable by which a run kills its processes."""

    def __init__(self, directory):
        super().__init__(directory, process_count=1)
        self.environ = os.environ | {"PYTHONPATH": str(PLANTED)}

    def get_or_start(self, *arguments):
        with mock.patch.dict(os.environ, self.environ, clear=True):
            return super().get_or_start(*arguments)

    def list_other_workers(self):
        """Return this process's workers, except these servers."""
        server_pids = {server.pid for server in self.servers.values()}
        children = (child for child in psutil.Process().children() if child.pid not in server_pids)
        return [child for child in children if "launch.py" in " ".join(child.cmdline())]

    def has_current_environ(self):
        differences = os.environ.items() ^ self.environ.items()
        return {name for name, _ in differences} <= {"PYTEST_CURRENT_TEST"}
