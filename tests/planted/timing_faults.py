"""Correct backends with known costs that naive timing would miss."""

import time
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
from stepbench_adapters.megengine.eager import Imperative


class ReturnsEarly(Imperative):
    """A step takes over 5 ms, on a queue that `wait` ignores."""

    def __init__(self, job):
        super().__init__(job)
        self.queue = ThreadPoolExecutor(1)

    def step(self, batch):
        (loss,) = super().step(batch)
        return [self.queue.submit(lambda: time.sleep(0.005) or loss)]

    def fetch(self, tensor):
        return super().fetch(tensor.result() if isinstance(tensor, Future) else tensor)


class SlowAtFirst(Imperative):
    """A step takes 10 ms, but the first three take 300."""

    step_count = 0

    def step(self, batch):
        self.step_count += 1
        time.sleep(0.3 if self.step_count <= 3 else 0.01)
        return super().step(batch)


class SlowAfterEachLoad(SlowAtFirst):
    def load(self, state):
        self.step_count = 0
        super().load(state)


class Compiles(Imperative):
    """Building takes 3 s unless the cache has the result. It holds 400 MB, and 800 MB once verified."""

    verification_memory = None

    def __init__(self, job):
        super().__init__(job)
        self.memory = np.ones(400 * 2**20, np.uint8)
        if not (job.cache_directory / "kernel").exists():
            time.sleep(3)
            (job.cache_directory / "kernel").touch()

    def state(self):
        self.verification_memory = self.verification_memory or b"x" * (400 * 2**20)
        return super().state()


class CompilesToo(Compiles):
    pass


class VariesByProcess(Imperative):
    """Successive processes alternate between two step times."""

    def __init__(self, job):
        super().__init__(job)
        with (job.cache_directory / "processes").open("a") as counter_file:
            self.delay_s = 0.004 * (counter_file.tell() % 2)
            counter_file.write(".")

    def step(self, batch):
        time.sleep(self.delay_s)
        return super().step(batch)
