"""`megengine-eager`: the translated model under MegEngine's GradManager, one operator at a time."""

from collections.abc import Sequence
from pathlib import Path

import megengine
from megengine import Tensor
from megengine.autodiff import GradManager
from megengine.utils.profiler import Profiler

from ..arrays import Array, State
from ..backend import Backend, ShapeSupport, Steps
from ..job import Job
from ..operators.translate import translate_graph, translate_update
from ..profiles import attribute_time, write_operator_times
from ..spec import RANDOM_KEY
from ..step.micro_batches import ScaleLoss, accumulate_gradients, split_inputs
from .operators import Operators, UpdateOperators
from .profiler import read_kernel_spans
from .samples import create_generator

# On a CPU device, one thread queues the kernels and a compute thread runs them. In MegEngine 1.13,
# `PaddingBackwardImpl::exec` (dnn/src/naive/padding/opr_impl.cpp) zeroes its output with a memset that is not
# queued. A static graph reuses memory, so that can erase a tensor which earlier kernels have yet to read.
# Every padded convolution or pool has that gradient. `cpu:default` has no queue: the memset runs in order.
THREADS_WORKAROUND = (
    "Threads: MegEngine 1.13's compute thread now and then corrupts a gradient or a traced step, "
    "so operators run on the thread that dispatches them"
)


class Eager(Backend):
    shape_support = ShapeSupport.RECOMPILED
    table_class = Operators
    is_thread_bound = True  # MegEngine 1.13's dispatcher exists only on the thread that imported it

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.table = self.table_class(job)
        self.objective = translate_graph(job, self.table)
        if job.config.is_training:
            self.update = translate_update(job, UpdateOperators(job))
        self.tensors = {name: self.put(array) for name, array in job.initial_state.items()}
        self.trained = {name: self.tensors[name] for name in job.spec.trained}
        self.manager = GradManager().attach(list(self.trained.values()))
        # The default one has a dimension, which fails for a loss that ends in `sum()`.
        self.loss_gradient = Tensor(1.0, is_const=True)

    def step(self, batch: Sequence[Tensor]) -> Sequence[Tensor]:
        if RANDOM_KEY in self.tensors:
            self.table.generator = create_generator(self.tensors[RANDOM_KEY].numpy())
        return self.run_operators(batch)

    def run_operators(self, batch: Sequence[Tensor]) -> Sequence[Tensor]:
        if not self.job.config.is_training:
            return self.objective(self.tensors, batch)[0]
        micro_batches, hyperparameters = split_inputs(self.job.spec.options, batch)
        loss = accumulate_gradients(micro_batches, self.run_passes)
        gradients = {name: tensor.grad for name, tensor in self.trained.items()}
        self.assign_tensors(self.update(self.tensors, gradients, hyperparameters))
        for tensor in self.trained.values():
            tensor.grad = None
        return [loss]

    def run_passes(self, batch: Sequence[Tensor], scale_loss: ScaleLoss) -> Tensor:
        with self.manager:
            (loss,), buffers = self.objective(self.tensors, batch)
            loss = scale_loss(loss)
            self.manager.backward(loss, self.loss_gradient)
        self.assign_tensors(buffers)
        return loss

    def assign_tensors(self, values: dict[str, Tensor]) -> None:
        for name, value in values.items():
            self.tensors[name]._reset(value)  # as MegEngine's optimizers do: the tensor stays attached

    def load(self, state: State) -> None:
        self.assign_tensors({name: self.put(array) for name, array in state.items()})

    def take_state(self, other: "Eager") -> None:
        self.assign_tensors(other.state())

    def state(self) -> dict[str, Tensor]:
        return {name: self.tensors[name] for name in self.job.spec.carried_names}

    def put(self, array: Array) -> Tensor:
        return Tensor(array.copy(), no_cache=True)

    def fetch(self, tensor: Tensor) -> Array:
        return tensor.numpy()

    def wait(self) -> None:
        megengine._full_sync()  # `_sync` returns while work is pending

    def profile(self, steps: Steps, directory: Path) -> None:
        profiler = Profiler(str(directory))
        with profiler:
            steps()
        profiler.dump()
        next(directory.glob("*.chrome_timeline.json")).rename(directory / "trace.json")
        write_operator_times(directory, attribute_time(read_kernel_spans(directory / "trace.json")))


class Imperative(Eager):
    def __init__(self, job: Job) -> None:
        job.workarounds.add(THREADS_WORKAROUND)
        megengine.device.CompNode._set_default_device("cpu:default")  # the public setter refuses this name
        super().__init__(job)
