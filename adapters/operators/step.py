"""The whole translated step, for frameworks whose autodiff returns the gradients of a function."""

from abc import abstractmethod
from collections.abc import Callable, Sequence

from ..backend import Tensor
from ..job import Job
from ..spec import RANDOM_KEY
from ..step.micro_batches import ScaleLoss, accumulate_gradients, add_gradients, split_inputs
from .table import OperatorTable
from .translate import Tensors, translate_graph, translate_update

ComputeLoss = Callable[[Tensors], tuple[Tensor, Tensors]]  # from the parameters: the loss, and new buffers
Step = Callable[[Tensors, Sequence[Tensor]], tuple[Tensors, list[Tensor]]]


class DifferentiableTable(OperatorTable):
    @abstractmethod
    def _seed(self, key: Tensor) -> None:
        """Derive the samples of this step's calls to `rand` from `key`."""

    @abstractmethod
    def _differentiate(
        self, compute_loss: ComputeLoss, parameters: Tensors
    ) -> tuple[tuple[Tensor, Tensors], Tensors]:
        """Return `compute_loss(parameters)`, and the gradients of the loss by name."""


def translate_step(job: Job, table: DifferentiableTable) -> Step:
    """Return the function `(state, inputs) -> (the state that changed, the loss or the outputs)`."""
    spec = job.spec
    objective = translate_graph(job, table)
    if not job.config.is_training:
        return lambda state, inputs: ({}, objective(state, inputs)[0])
    update = translate_update(job, table)

    def step(state: Tensors, inputs: Sequence[Tensor]) -> tuple[Tensors, list[Tensor]]:
        micro_batches, hyperparameters = split_inputs(spec.options, inputs)
        new_buffers: Tensors = {}
        gradients: Tensors = {}
        if RANDOM_KEY in state:
            table._seed(state[RANDOM_KEY])

        def run_passes(batch: Sequence[Tensor], scale_loss: ScaleLoss) -> Tensor:
            def compute_loss(trained: Tensors) -> tuple[Tensor, Tensors]:
                (loss,), buffers = objective(state | new_buffers | trained, batch)
                return scale_loss(loss.reshape(())), buffers

            parameters = {name: state[name] for name in spec.trained}
            (loss, buffers), new_gradients = table._differentiate(compute_loss, parameters)
            new_buffers.update(buffers)
            add_gradients(gradients, new_gradients)
            return loss

        loss = accumulate_gradients(micro_batches, run_passes)
        return new_buffers | update(state | new_buffers, gradients, hyperparameters), [loss]

    return step


def run_pure_step(job: Job, step: Step, constants: Tensors, tensors: Sequence[Tensor]) -> list[Tensor]:
    """Map `tensors`, which are `(*changing, *fixed, *batch)`, to `(*changing, *results)`."""
    spec = job.spec
    state = constants | dict(zip(spec.carried_names, tensors, strict=False))
    changes, results = step(state, tensors[len(spec.carried_names) :])
    return [*(changes.get(name, state[name]) for name in spec.changing_names), *results]
