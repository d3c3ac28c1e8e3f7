"""The workload as a module from a batch to a tuple of results: its loss, or in inference its outputs."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from ...arrays import State
from ...errors import BadWorkload
from ...job import Job
from ...spec import ModelProperties
from ...step.batch_signature import BatchSignature
from ...step.options import StepOptions
from ..passes.cuda_autocast import emulate_cuda_autocast
from ..passes.patching import patch_attribute
from ..python_state.snapshot import reset_globals
from ..update.eager import Update
from ..update.optimizers import (
    Optimizer,
    combine_optimizers,
    disable_capturable,
    list_optimizers,
    list_parameters,
)
from ..update.schedule import create_schedulers
from .batches import clone_batch
from .deterministic import DeterministicMode
from .device_placement import move_model
from .entry_points import LiveWorkload, get_entry_point
from .loader import import_workload, seed_generators
from .model_state import load_model_tensors
from .outputs import compute_default_loss, list_output_tensors, validate_loss
from .source_locations import record_layer_locations
from .trained_globals import bind_globals, extend_model, refuse_unknown_tensor
from .weights import load_weights


@dataclass
class Functions:
    """The user's callables. They are not submodules, so a loss that is a module adds nothing to the state."""

    model: nn.Module
    loss: Callable[[Any, Any], Tensor]
    entry: Callable[..., Any]  # the model, or `compute_loss`. It is what `torch.compile` wraps.


class Objective(nn.Module):
    """`(*inputs, *targets) -> (loss,)`"""

    def __init__(
        self,
        job: Job,
        signature: BatchSignature,
        properties: ModelProperties,
        example: Sequence[Tensor] = (),
        options: StepOptions = StepOptions(),  # noqa: B008
    ) -> None:
        """`example` initializes lazy layers. It defaults to the first prepared batch."""
        super().__init__()
        self.job = job
        self.signature = signature
        self.properties = properties
        self.options = options
        config = job.config
        with record_layer_locations(job.workspace):
            workload = import_workload(job)
            seed_generators(config.seed)
            earlier_globals = dict(vars(workload))
            model = workload.model()
        if not isinstance(model, nn.Module):
            raise BadWorkload(f"model() must return a torch.nn.Module, not {type(model).__name__}")
        is_live = isinstance(workload, LiveWorkload)
        if config.is_training and not (
            model.training or is_live
        ):  # pretrained models are loaded in eval mode
            model.train()
        # `self.model` holds the state, and `functions.model` is the one that is called.
        self.model = extend_model(job.workspace, model, properties.trained_globals, earlier_globals)
        self.functions = Functions(
            model,
            loss=getattr(workload, "loss", compute_default_loss),
            entry=workload.compute_loss if signature.tree and not signature.is_model_call else model,
        )
        if not is_live and any(map(nn.parameter.is_lazy, model.parameters())):
            batch = example or [torch.from_numpy(array) for array in job.load_batch(0)]
            self.call_model(clone_batch(batch[: signature.input_count]))
        self.scheduler_factory: Any = getattr(workload, "scheduler", None)  # `options` say if it applies
        self.uses_autocast = config.precision == "bf16"
        self.device_type = "cpu"
        self.is_prepared = False  # whether `job.spec` exists
        self.modes: list[TorchFunctionMode] = []
        if config.is_deterministic and config.is_training and properties.is_random:
            self.modes.append(DeterministicMode())

    def get_roots(self) -> dict[str, Any]:
        """Return the objects from which a snapshot starts, by their names in messages."""
        return {"model": self.functions.model, "loss": self.functions.loss}

    def move_to(self, device: torch.device) -> "Objective":
        self.device_type = device.type
        if device.type == "cpu":
            self.model.to(device)
        elif device_mode := move_model(self.model, device, self.properties, self.job.report):
            self.modes.insert(0, device_mode)
        return self

    def create_optimizer(self) -> Optimizer:
        workload = import_workload(self.job)
        bind_globals(self.model, self.properties.trained_globals)
        if configure_optimizer := get_entry_point(workload, "configure_optimizer"):
            optimizer = combine_optimizers(configure_optimizer(self.functions.model), "configure_optimizer")
        else:
            factory = getattr(workload, "optimizer", _create_default_optimizer)
            optimizer = combine_optimizers(factory(list(self.functions.model.parameters())), "optimizer")
        # It needs a GPU, and computes with float32 scalars, which would round the float64 reference.
        is_capturable = all(
            each.is_cuda and each.dtype != torch.float64 for each in list_parameters(optimizer)
        )
        if not (is_capturable or isinstance(workload, LiveWorkload)):
            disable_capturable(optimizer)
        unknown_tensors = set(list_parameters(optimizer)) - set(self.model.parameters())
        if self.properties.trained_globals and unknown_tensors:
            refuse_unknown_tensor(unknown_tensors.pop())
        return optimizer

    def create_update(self) -> Update:
        optimizer = self.create_optimizer()
        if self.options.runs_scheduler:
            for scheduler in create_schedulers(self.scheduler_factory, optimizer):
                list_optimizers(optimizer)[-1].register_step_post_hook(lambda *_, step=scheduler.step: step())
        return Update(optimizer, self.options)

    def get_backward(self) -> Callable[[Tensor], Any]:
        needs_contexts = self.properties.has_recomputation and (self.modes or self.list_autocast_patches())
        return self.differentiate if needs_contexts else Tensor.backward

    def list_autocast_patches(self) -> list[Any]:
        """Return the contexts under which autocast casts as it does on the benchmark's device."""
        is_emulated = self.device_type == "cpu" and self.job.config.target_device == "cuda"
        return [emulate_cuda_autocast()] if self.uses_autocast and is_emulated else []

    def differentiate(self, loss: Tensor, inputs: Sequence[Tensor] = ()) -> Sequence[Tensor]:
        """Act as `torch.autograd.grad`, or without `inputs` as `backward`.

        Those suspend every TorchFunctionMode, so a checkpoint would be recomputed without the modes.
        """
        contexts = [*self.modes, *self.list_autocast_patches()]
        with enter_modes(contexts if self.properties.has_recomputation else []):
            return torch.autograd.Variable._execution_engine.run_backward(
                (loss,),
                (torch.ones_like(loss),),
                keep_graph=False,
                create_graph=False,
                inputs=tuple(inputs),
                allow_unreachable=not inputs,
                accumulate_grad=not inputs,
            )

    def call_model(self, inputs: Sequence[Tensor]) -> Any:
        signature, functions = self.signature, self.functions
        if signature.is_model_call:
            call = signature.build_tree(inputs)
            return functions.entry(*call["args"], **call["kwargs"])
        if signature.has_arrays:
            with patch_attribute(torch, "from_numpy", _convert_from_numpy):
                return functions.entry(functions.model, signature.build_tree(inputs))
        if signature.tree is not None:
            return functions.entry(functions.model, signature.build_tree(inputs))
        if signature.input_keywords:
            return functions.entry(**dict(zip(signature.input_keywords, inputs, strict=True)))
        return functions.entry(*inputs)

    def compute_results(self, batch: Sequence[Tensor]) -> tuple[Tensor, ...]:
        input_count = self.signature.input_count
        output = self.call_model(batch[:input_count])
        if self.signature.tree is not None:
            return (validate_loss(output, "compute_loss()"),)
        loss = self.functions.loss(output, self.signature.build_target(batch[input_count:]))
        return (validate_loss(loss, "loss()"),)

    def forward(self, *batch: Tensor) -> tuple[Tensor, ...]:
        if self.properties.trained_globals:
            bind_globals(self.model, self.properties.trained_globals)
        if self.properties.overwrites_batch:
            batch = tuple(clone_batch(batch))
        if not (self.uses_autocast or self.modes):
            return self.compute_results(batch)
        autocast = [torch.autocast(self.device_type, torch.bfloat16)] if self.uses_autocast else []
        with enter_modes([*self.modes, *self.list_autocast_patches(), *autocast]):
            results = self.compute_results(batch)
        return tuple(result.float() if result.dtype == torch.bfloat16 else result for result in results)


class Predictor(Objective):
    """`(*inputs) -> (*outputs)`, in eval mode, with the tensors of `state`, or else those of `model()`."""

    def __init__(
        self,
        job: Job,
        signature: BatchSignature,
        properties: ModelProperties,
        state: State | None,
        example: Sequence[Tensor] = (),
    ) -> None:
        super().__init__(job, signature, properties, example)
        has_weights = load_weights(self.functions.model, job.workspace)
        self.functions.model.eval()
        self.eval().requires_grad_(False)
        if state is not None:  # after `eval`, in which a layer may merge its weights
            load_model_tensors(self.model, state, is_partial=has_weights)
        for layer in self.model.modules():
            if isinstance(layer, nn.TransformerEncoder):
                # Otherwise eager PyTorch returns zeros at padded positions, which no other path does.
                layer.use_nested_tensor = False

    def compute_results(self, batch: Sequence[Tensor]) -> tuple[Tensor, ...]:
        output = self.call_model(batch)
        return (output,) if isinstance(output, Tensor) else tuple(list_output_tensors(output))


def create_objective(job: Job) -> Objective:
    """Create the objective of a workload that has been prepared."""
    spec = job.spec
    if spec.has_python_state:
        reset_globals(job)
    if job.config.is_training:
        objective = Objective(job, spec.signature, spec.properties, options=spec.options)
    else:
        objective = Predictor(job, spec.signature, spec.properties, job.initial_state)
    objective.is_prepared = True
    return objective


def _convert_from_numpy(array: Any) -> Tensor:
    """A batch's NumPy arrays are passed as tensors, since only those can be the inputs of a graph."""
    return array if isinstance(array, Tensor) else torch.as_tensor(array)


def _create_default_optimizer(parameters: list[nn.Parameter]) -> torch.optim.Optimizer:
    return torch.optim.SGD(parameters, lr=0.01)


@contextlib.contextmanager
def enter_modes(modes: Sequence[Any]) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for mode in modes:
            stack.enter_context(mode)
        yield
