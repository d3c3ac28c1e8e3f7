"""Selection, reuse and replacement of fork servers, with fake workers."""

import dataclasses
import math
from types import SimpleNamespace

import pytest

from adapters.errors import Unavailable
from bench.registry import PREPARER, Preload
from bench.system import resource_limits
from bench.workers.fork_server import MIN_FREE_MEMORY_BYTES, RETAINED_ADDITIONAL_PROCESSES, ForkServers

FRAMEWORK = dataclasses.replace(
    PREPARER,
    preload=[
        Preload(imports=["base"], entries=[".eager:*", ".compile:*"]),
        Preload(imports=["compiler"], entries=[".compile:*"]),
    ],
)


class FakeServer:
    def __init__(self, context, parent, failing_module):
        self.context = context
        self.modules = list(parent.modules) if parent else []
        self.parent = parent
        self.failing_module = failing_module
        self.process = SimpleNamespace(poll=lambda: None)
        self.is_alive = True

    def send(self, request):
        self.modules += request.modules
        if self.failing_module in self.modules:
            raise Unavailable("the import failed")

    def close(self):
        self.is_alive = False


@pytest.fixture
def get_server(tmp_path, context, monkeypatch):
    """A function with the attribute `started`, which lists every server that was created."""
    monkeypatch.setattr(resource_limits, "get_free_memory_bytes", lambda: MIN_FREE_MEMORY_BYTES)
    servers = ForkServers(tmp_path / "servers", process_count=3)

    def get(process_index, entry=".eager:Eager", context=context, failing_module=None):
        def create_server(context, parent):
            get.started.append(FakeServer(context, parent, failing_module))
            return get.started[-1]

        return servers.get_or_start(FRAMEWORK, context, entry, process_index, create_server)

    get.started = []
    return get


def test_reported_server_starts_alone_and_later_ones_together(get_server):
    first = get_server(0)
    assert get_server.started == [first]
    second = get_server(1)
    assert len(get_server.started) == 3
    assert [get_server(index) for index in range(3)] == [first, second, get_server.started[2]]


def test_entry_gets_only_its_preloads(get_server):
    compiler = get_server(1, ".compile:Compiled")
    assert compiler.modules == ["base", "compiler"]
    assert compiler.parent is get_server(1)
    assert get_server(1).modules == ["base"]
    assert get_server(2, ".compile:Compiled").parent is get_server(2)
    assert get_server(1, ".runtime:Module") is None


def test_servers_of_few_additional_processes_are_retained(get_server):
    servers = [get_server(index) for index in range(3, 3 + RETAINED_ADDITIONAL_PROCESSES + 2)]
    assert [server.is_alive for server in servers] == [True] * RETAINED_ADDITIONAL_PROCESSES + [False, True]
    assert len(get_server.started) == 2 * math.ceil(len(servers) / 2)  # they start in pairs


def test_only_needed_servers_are_retained_in_low_memory(get_server, monkeypatch):
    get_server(0)
    monkeypatch.setattr(resource_limits, "get_free_memory_bytes", lambda: MIN_FREE_MEMORY_BYTES - 1)
    compiler = get_server(1, ".compile:Compiled")
    assert [server for server in get_server.started if server.is_alive] == [compiler.parent, compiler]


def test_server_is_replaced_for_other_packages_or_threads(get_server, context, tmp_path):
    get_server(0)
    context = context.replace_workspace(packages_directory=tmp_path / "packages")
    get_server(0, context=context)
    get_server(0, context=context.replace_config(threads=2))
    assert [server.is_alive for server in get_server.started] == [False, False, True]


def test_exited_server_is_replaced(get_server):
    exited = get_server(0)
    exited.process.poll = lambda: -9
    assert get_server(0) is not exited


def test_gpu_worker_has_no_server(get_server, context):
    assert get_server(1, context=context.replace_config(device="cuda")) is None


def test_failed_import_is_not_repeated(get_server):
    assert [get_server(index, failing_module="base") for index in range(3)] == [None] * 3
    assert [server.is_alive for server in get_server.started] == [False]


def test_failed_later_preload_falls_back_on_its_parent(get_server):
    assert get_server(0, ".compile:Compiled", failing_module="compiler").modules == ["base"]
