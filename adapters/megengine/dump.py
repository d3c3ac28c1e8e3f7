"""Writes the whole step as a `.mge` file, which lite.py runs."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from megengine import Tensor
from megengine.device import CompNode, get_default_device
from megengine.jit import trace

from ..job import Job
from .eager import Eager
from .operators import Operators
from .samples import SAMPLES_PREFIX
from .trace import format_operators

BATCH_NORM_WORKAROUND = (
    "BatchNorm: MegEngine 1.13 cannot dump it in training mode, so it is composed from primitives"
)


class DumpableOperators(Operators):
    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.drawn_samples: list[Tensor] = []
        self.sample_inputs: Iterator[Tensor] | None = None  # set during the trace

    def rand(self, size: Sequence[int]) -> Tensor:
        if self.sample_inputs:
            return next(self.sample_inputs).reshape(size)
        self.drawn_samples.append(super().rand(size or [1]))
        return self.drawn_samples[-1].reshape(size)

    def get_batch_norm_workaround(self, x: Tensor) -> str:
        return BATCH_NORM_WORKAROUND


class DumpableStep(Eager):
    table_class = DumpableOperators
    table: DumpableOperators

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.assigned_values: dict[str, Tensor] = {}
        if job.has_random_key:  # one step shows the shapes of the samples
            self.step(self.put_inputs(job.load_example_arguments()[len(job.spec.carried_names) :]))

    def assign_tensors(self, values: dict[str, Tensor]) -> None:
        super().assign_tensors(values)
        self.assigned_values |= values

    def run_pure_step(self, *tensors: Tensor) -> list[Tensor]:
        """Map `(*samples, *changing, *fixed, *batch)` to `(*changing, *results)`: a file has no state.

        An output of the file has one name, so a repeated value is returned once, and named by its indices.
        """
        spec = self.job.spec
        self.table.sample_inputs = iter(tensors)
        tensors = tensors[len(self.table.drawn_samples) :]
        self.assign_tensors(dict(zip(spec.carried_names, tensors, strict=False)))
        results = self.run_operators(tensors[len(spec.carried_names) :])
        outputs = [*(self.assigned_values[name] for name in spec.changing_names), *results]
        indices: dict[int, list[int]] = defaultdict(list)
        for index, tensor in enumerate(outputs):
            indices[id(tensor)].append(index)
        self.output_names = ["out" + "_".join(map(str, group)) for group in indices.values()]
        return [outputs[first] for first, *_ in indices.values()]


def save_program(job: Job) -> None:
    default_device = get_default_device()  # `Imperative` changes it, and `dump` takes only the initial one
    CompNode._set_default_device("xpux")
    try:
        _dump_step(job)
    finally:
        CompNode._set_default_device(default_device)


def _dump_step(job: Job) -> None:
    backend = DumpableStep(job)
    program = trace(backend.run_pure_step, symbolic=True, capture_as_const=True, symbolic_shape=False)
    inputs = [backend.put(array) for array in job.load_example_arguments()]
    samples = backend.table.drawn_samples
    program(*samples, *inputs)
    sample_names = [f"{SAMPLES_PREFIX}{index}" for index in range(len(samples))]
    program.dump(
        str(job.program_file(".mge")),
        arg_names=[*sample_names, *(f"in{index}" for index in range(len(inputs)))],
        output_names=backend.output_names,
        optimize_for_inference=not job.config.is_training,
    )
    job.graphs["operators.txt"] = lambda: format_operators(program)
