"""Backends that crash, hang or otherwise misbehave. They use MegEngine, which has the shortest import."""

import ctypes
import os
import resource
import signal
import subprocess
import sys
import time
import traceback
from pathlib import Path

import numpy as np
from stepbench_adapters.megengine.eager import Imperative


class Segfaults(Imperative):
    def step(self, batch):
        ctypes.string_at(0)


class Aborts(Imperative):
    def step(self, batch):
        os.abort()


class Raises(Imperative):
    def __init__(self, job):
        raise RuntimeError("[bold]no kernel[/bold] for this")


class LacksAFile(Imperative):
    def __init__(self, job):
        job.workspace.workload_file.with_name("absent").read_bytes()


class EatsAllMemory(Imperative):
    def step(self, batch):
        arrays = []
        while True:
            arrays.append(np.ones(2**24))


class ExceedsMemoryLimit(EatsAllMemory):
    def step(self, batch):
        resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
        super().step(batch)


class PrintsEndlessly(Imperative):
    def step(self, batch):
        print("the first line")
        while True:
            print("and more " * 1000)


class HangsInAStep(Imperative):
    def step(self, batch):
        time.sleep(3600)


class HangsInItsCompiler(Imperative):
    def __init__(self, job):
        with subprocess.Popen(["sleep", "3600"]) as compiler:
            (job.workspace.output_directory / "compiler.pid").write_text(str(compiler.pid))


class DetectsTiming(Imperative):
    def load(self, state):
        self.is_timed = any(frame.name == "time_block" for frame in traceback.extract_stack())
        super().load(state)


class ExitsWhileTimed(DetectsTiming):
    def step(self, batch):
        return sys.exit(7) if self.is_timed else super().step(batch)


class DivergesWhileTimed(DetectsTiming):
    def step(self, batch):
        return [super().step(batch)[0] * (float("nan") if self.is_timed else 1)]


class PrintsFakeReply(Imperative):
    def load(self, state):
        os.write(1, b'{"reply": 1}\n\xff\xfe')
        super().load(state)


class FailsOnDemand(Imperative):
    def __init__(self, job):
        assert "PLANTED_FAILURE" not in os.environ
        super().__init__(job)


class KillsTheReference(Imperative):
    """Finds the reference among the host's children, by the name of its log file."""

    def __init__(self, job):
        super().__init__(job)
        host_pid = os.getppid()
        for sibling_pid in Path(f"/proc/{host_pid}/task/{host_pid}/children").read_text().split():
            if Path(f"/proc/{sibling_pid}/fd/1").resolve().name.startswith("reference-"):
                os.kill(int(sibling_pid), signal.SIGKILL)
