"""The interface of a backend. Its constructor takes the job and builds the step."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from enum import Enum, auto
from pathlib import Path
from typing import Any

from .arrays import Array, State, release_pages
from .job import Job

Tensor = Any  # the framework's tensor type
Program = Callable[..., Sequence[Tensor]]
Steps = Callable[[], None]  # runs steps, and waits for the device


class ShapeSupport(Enum):
    """How a backend runs a workload whose batches differ in shape."""

    DYNAMIC = auto()  # one instance takes any number of shapes
    RECOMPILED = auto()  # one instance takes every shape, and has a program for each
    STATIC = auto()  # an instance is built for each shape, from `job.select_shape`


class Backend(ABC):
    shape_support = ShapeSupport.DYNAMIC
    # Above 1, `step` receives that many batches stacked, then the number of steps to run, and returns stacked
    # results. That number is an input of the program, so verification can end the timed loop after any step.
    steps_per_call = 1

    def __init__(self, job: Job) -> None:
        self.job = job

    @abstractmethod
    def put(self, array: Array) -> Tensor:
        """Return a copy of `array` on the device."""

    def put_hyperparameters(self, values: Array) -> Tensor:
        """Return `values`, which are float64, as the last input of `step`."""
        return self.put(values.astype("float32"))

    def borrow(self, array: Array) -> Tensor:
        """Act as `put` for one call of `step`, which may read `array` itself. It is C-contiguous."""
        return self.put(array)

    def borrow_hyperparameters(self, values: Array) -> Tensor:
        return self.borrow(values.astype("float32"))

    def fetch_scalar(self, tensor: Tensor) -> float:
        return float(self.fetch(tensor).item())

    @abstractmethod
    def fetch(self, tensor: Tensor) -> Array:
        """Return the value of `tensor` on the host."""

    @abstractmethod
    def load(self, state: State) -> None:
        """Continue from `state`."""

    def unload(self) -> None:  # noqa: B027
        """Free as much of the state as `load` recreates. No step runs before the next `load`."""

    @abstractmethod
    def state(self) -> dict[str, Tensor]:
        """Return the weights, buffers and optimizer state by the names of `load`. Empty in inference."""

    @abstractmethod
    def step(self, batch: Sequence[Tensor]) -> Sequence[Tensor]:
        """Run forward, loss, backward and update, and return the loss; in inference, return the outputs.

        `split_inputs` separates the micro-batches and the hyperparameters in `batch`. The call may return
        before the device has finished.
        """

    @abstractmethod
    def wait(self) -> None:
        """Return when the device has finished."""

    @abstractmethod
    def profile(self, steps: Steps, directory: Path) -> None:
        """Run `steps` under the framework's profiler, and write the profile into `directory`."""

    def put_inputs(self, inputs: Sequence[Array]) -> list[Tensor]:
        """Return the argument of `step`."""
        if self.job.spec.options.has_hyperparameters:
            return [*map(self.put, inputs[:-1]), self.put_hyperparameters(inputs[-1])]
        return [self.put(array) for array in inputs]

    def replace_state(self, state: State, key: str | None = None) -> None:
        """Continue from `state`, and from the Python state under `key`. Only one state is in memory."""
        self.unload()
        self.restore_python_state(key)
        self.load(state)
        release_pages(state)

    def take_state(self, other: Any) -> None:
        """Continue from the state of `other`, the instance for another shape. This call is timed."""
        self.load({name: other.fetch(tensor) for name, tensor in other.state().items()})

    def save_python_state(self, key: str) -> None:  # noqa: B027
        """Save under `key` the objects that a step changes, if the backend runs the user's Python."""

    def restore_python_state(self, key: str | None) -> None:  # noqa: B027
        """Restore the objects saved under `key`, or else the initial ones. It is called before `load`."""

    def compilations(self) -> int:
        """Return the number of graphs that this process has compiled or loaded so far."""
        return 0

    def observe(self, step: Steps) -> int:
        """Run `step` once after warm-up, add to `job.fallbacks`, and return the number of graph breaks.

        Raise `Unsupported` if it should have run compiled code and did not.
        """
        return 0

    def peak_device_bytes(self) -> int | None:
        """Return the peak memory use of a device that has dedicated memory."""
        return None


class PureBackend(Backend):
    """A backend whose step is one graph: `(*changing, *fixed, *batch) -> (*changing, *results)`."""

    shape_support = ShapeSupport.STATIC
    program: Program

    def load(self, state: State) -> None:
        self.changing: Sequence[Tensor] = [self.put(state[name]) for name in self.job.spec.changing_names]
        self.fixed: Sequence[Tensor] = [self.put(state[name]) for name in self.job.spec.fixed_names]

    def unload(self) -> None:
        self.changing, self.fixed = [], []

    def take_state(self, other: "PureBackend") -> None:
        self.changing, self.fixed = other.changing, other.fixed
        other.unload()

    def state(self) -> dict[str, Tensor]:
        return dict(zip(self.job.spec.carried_names, [*self.changing, *self.fixed], strict=True))

    def step(self, batch: Sequence[Tensor]) -> Sequence[Tensor]:
        outputs = self.program(*self.changing, *self.fixed, *batch)
        count = len(self.changing)
        self.changing = outputs[:count]
        return outputs[count:]

    def compilations(self) -> int:
        return 1
