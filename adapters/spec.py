"""What the preparer finds out about a workload, and saves for the host and the backends."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .codec import decode_value, encode_json
from .shapes.mix import ShapeMix
from .step.batch_signature import BatchSignature
from .step.options import StepOptions

RANDOM_KEY = "random key"  # in the state of a program that has no generator; each step increments it
GRADIENT_SLOT = "grad"


@dataclass(frozen=True)
class ModelProperties:
    """What the model and the loss were observed to do in an eager step."""

    overwrites_batch: bool = False
    is_random: bool = False
    uses_default_device: bool = False  # it computes with tensors that it created without a `device`
    unregistered_tensors: list[str] = field(default_factory=list)  # read from plain attributes and globals
    has_recomputation: bool = False  # activation checkpointing reruns a part of it in the backward pass
    trained_globals: list[str] = field(default_factory=list)  # modules and parameters outside the model


@dataclass(frozen=True)
class Blockers:
    """The effects of the eager step that each kind of trace would omit, with their source locations."""

    whole_step: list[str]  # a trace of the forward pass, the backward pass and the update
    model_passes: list[str]  # a trace of the two passes, around which the user's optimizer runs
    dynamo: list[str]  # `torch.compile`, which leaves to Python what it cannot trace
    parameter_writes: list[str]  # a compiler whose graphs cannot change a parameter
    translation: list[str]  # a trace of the forward pass, which another framework differentiates


@dataclass(frozen=True)
class Spec:
    """In inference, `trained`, `changing_names` and `fixed_names` are empty."""

    batch_size: int  # of a micro-batch; the mean, if the number of examples varies
    batch_count: int  # for verification and timing; like the next, it counts steps and not micro-batches
    learning_batch_count: int  # including those of `batch_count`; 0 without `test_data()`
    signature: BatchSignature
    options: StepOptions
    probes: list[list[float]]  # the hyperparameters of the verified steps; empty if a step has none
    properties: ModelProperties
    blockers: Blockers
    has_python_state: bool  # a step changes Python objects, which are restored along with the tensors
    has_gradient_state: bool  # those objects control the step, which may then defer applying a gradient
    logging_reads: list[str]  # source locations of calls such as `item()` that the step does not depend on
    logging_tensors: list[str]  # paths of unregistered tensors that it changes in place, and does not read
    logging_variables: list[str]  # descriptions of those that it changes, which were analyzed
    written_parameters: list[str]  # those that the model itself changes in place
    trained: dict[str, list[str]]  # the parameters that the optimizer updates, each with its slots
    python_slots: dict[str, Any]  # the optimizer's state that is not a tensor, by slot name
    changing_names: list[str]  # the state that a step may change: those parameters, their slots, and buffers
    fixed_names: list[str]  # frozen and unused parameters, and their slots
    flops: int  # of one step's matrix products and convolutions; with `shapes`, estimated for the mean step
    clamp_gradients: list[float]  # of the reference's torch, on a number bound and on a tensor bound
    has_perturbed_state: bool = False  # in inference; see `JobConfig.is_deterministic`
    shapes: ShapeMix | None = None  # None if all the micro-batches that were read have one shape

    @property
    def step_count(self) -> int:
        """The number of steps whose batches were read."""
        return len(self.shapes.steps) if self.shapes else max(self.batch_count, self.learning_batch_count)

    @property
    def carried_names(self) -> list[str]:
        """The state that a pure step takes as arguments. Any other state is a constant of the program."""
        return self.changing_names + self.fixed_names

    @property
    def updated_names(self) -> list[str]:
        """The state that the optimizer changes."""
        slots = (format_slot_name(name, slot) for name, slots in self.trained.items() for slot in slots)
        return [*self.trained, *slots]

    def write(self, path: Path) -> None:
        path.write_text(encode_json(self))

    @classmethod
    def read(cls, path: Path) -> "Spec":
        return decode_value(cls, json.loads(path.read_text()))


def format_slot_name(parameter: str, slot: str) -> str:
    """Return the name in a state of the optimizer's tensor `slot` for `parameter`."""
    return f"{parameter}:{slot}"
