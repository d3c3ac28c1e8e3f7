"""The step that `compile_step` returns. It runs a program where one applies, and eager PyTorch elsewhere."""

import collections
import copy
import dataclasses
import math
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from ...errors import BadWorkload, summarize_error
from ...shapes.mix import MAX_SHAPE_COUNT
from ...standalone.process import configure_process
from ...standalone.settings import Settings
from ..eager import Eager
from ..update.optimizers import combine_optimizers, list_optimizers
from .batches import describe_batches
from .builder import Builder
from .history import BuildHistory
from .hyperparameters import find_variable_keys
from .program import Program
from .workload import create_objects


class CompiledStep:
    def __init__(
        self,
        directory: Path,
        model: nn.Module,
        optimizer: Any,
        compute_loss: Callable[[Any, Any], Tensor],
        max_grad_norm: float | None = None,
    ) -> None:
        _validate_arguments(model, compute_loss, max_grad_norm)
        self.settings = settings = Settings.read(directory)
        self.objects = create_objects(model, combine_optimizers(optimizer, "compile_step"), compute_loss)
        self.max_grad_norm = max_grad_norm
        self.builder = Builder(settings, configure_process(directory, settings), self.objects)
        self.link = self.builder.link
        self.eager: Eager | None = None
        self.programs: dict[str, Program] = {}  # by the result of `describe_batches`
        self.examples = collections.defaultdict[str, dict[str, Sequence[Any]]](dict)
        self.active: Program | None = None  # the program of the last compiled step
        self.compatible_programs: list[Program] = []  # those that can take over the state of `active`
        self.history = BuildHistory(sorted({each.key for each in settings.scheduled}))
        self.compiled_step_count = 0
        self.last_build_step = 0  # that count at the last build
        for member in list_optimizers(self.objects.optimizer):
            member._opt_called = True  # or a scheduler warns that it is stepped before its optimizer

    def __call__(self, *micro_batches: Any) -> Tensor:
        """Take one update, with the mean gradient of `micro_batches`, and return their mean loss."""
        link = self.link
        program = self.active
        if program and link.backend:
            inputs = program.prepare_inputs(micro_batches, self.max_grad_norm)
            if inputs is not None and link.is_current():
                self.compiled_step_count += 1
                return program.run_step(inputs)
        if not micro_batches:
            raise TypeError("step() needs a batch")
        if not self.eager and self.objects.has_lazy_parameters():  # only this step can initialize them
            return self._run_eager_step(self.builder.create_eager(), micro_batches)
        if self.builder.is_direct:
            return self._run_direct_step(micro_batches)
        loss = self._run_compiled_step(micro_batches)
        if loss is None and self._update_programs(micro_batches):
            loss = self._run_compiled_step(micro_batches)
        if loss is None:
            self.eager = self.eager or self.builder.create_eager()
            loss = self._run_eager_step(self.eager, micro_batches)
            self.objects.optimizer.zero_grad()  # as after a compiled step
        return loss

    def sync_state(self) -> None:
        """Make the model and the optimizer hold the trained state."""
        self.link.synchronize()

    def load_state(self) -> None:
        """Continue from the state of the model and the optimizer."""
        # A write to a tensor has synchronized all of them first, so this discards nothing.
        self.link.synchronize()

    def state_dict(self) -> dict[str, Any]:
        """Return what an exact resume needs besides the model, the optimizer and torch's generators."""
        self.link.synchronize()
        return {"random_key": self.link.random_key, "history": dataclasses.asdict(self.history)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.link.synchronize()
        self.link.random_key = state["random_key"]
        self.history = BuildHistory(**copy.deepcopy(state["history"]))

    def _run_direct_step(self, micro_batches: Sequence[Any]) -> Tensor:
        if self.eager is None:
            device = next(self.objects.model.parameters()).device
            if device.type != self.settings.config.device:
                raise BadWorkload(
                    f"the model is on {device}, and {self.settings.backend} was adopted for "
                    f"{self.settings.config.device}. Move the model, or adopt with --device {device.type}"
                )
            self.eager = self.builder.build_direct_backend(micro_batches, self.max_grad_norm)
        self.compiled_step_count += 1
        return self._run_eager_step(self.eager, micro_batches)

    def _run_eager_step(self, eager: Eager, micro_batches: Sequence[Any]) -> Tensor:
        eager.update.max_grad_norm = self.max_grad_norm
        loss = eager.train_on([(batch,) for batch in micro_batches]).detach()
        return loss if loss.is_cpu else loss.clone()  # a CUDA graph overwrites it in the next step

    def _run_compiled_step(self, micro_batches: Sequence[Any]) -> Tensor | None:
        """Return None, with the state in the user's objects, if no program applies."""
        link = self.link
        if not link.is_current():
            link.synchronize()
        for program in self.programs.values():
            inputs = program.prepare_inputs(micro_batches, self.max_grad_norm)
            if inputs is None:
                continue
            if link.backend and program in self.compatible_programs:
                link.switch_backend(program.backend)
            else:
                link.synchronize()
                self.compatible_programs = [
                    each
                    for each in self.programs.values()
                    if link.can_load(each.backend, each.gradient_flags)
                ]
                if program not in self.compatible_programs:
                    continue
                link.load(program.backend)
            self.active = program
            loss = program.run_step(inputs)
            if not link.backend:
                link.mark_stale(program.backend)
            self.compiled_step_count += 1
            return loss
        link.synchronize()
        return None

    def _update_programs(self, micro_batches: Sequence[Any]) -> bool:
        """Build a program for `micro_batches` if it is due, and return whether one was built."""
        builder, history = self.builder, self.history
        key = describe_batches(micro_batches, not (builder.is_interpreted or builder.uses_shape_mix))
        previous = self.programs.get(key)
        changed_keys = find_variable_keys(self.objects.optimizer)
        if previous:
            changed_keys |= previous.hyperparameters.find_changed_keys()
        has_new_inputs = history.add_variable_keys(changed_keys)
        is_due = has_new_inputs or history.is_due(key, is_built=bool(previous))
        examples = self._collect_examples(key, micro_batches) if builder.uses_shape_mix else [micro_batches]
        if not (is_due and (previous or len(self.programs) < MAX_SHAPE_COUNT)):
            history.add_eager_step(key)
            return False
        is_first = not (self.programs or self.compiled_step_count)
        if previous:
            is_expected = has_new_inputs or len(examples) > 1 or history.build_counts[key] == 1
            if not is_expected and self.compiled_step_count <= self.last_build_step + 1:
                change = previous.describe_change(micro_batches)
                warnings.warn(f"{change} keeps changing, so steps run in eager PyTorch", stacklevel=3)
            builder.release_program(self.programs.pop(key))
            self.active, self.compatible_programs = None, []
        try:
            self.programs[key] = builder.build_program(examples, self.max_grad_norm, history.variable_keys)
        except Exception as error:  # such as a compiler's, which must not end a job that is under way
            if is_first:
                raise
            warnings.warn(f"steps like this one run in eager PyTorch: {summarize_error(error)}", stacklevel=3)
        self.last_build_step = self.compiled_step_count
        history.add_build(key, has_program=key in self.programs, is_replacement=bool(previous))
        return key in self.programs

    def _collect_examples(self, key: str, micro_batches: Sequence[Any]) -> list[Sequence[Any]]:
        """Return `micro_batches`, followed by earlier steps of other shapes."""
        examples = self.examples[key]
        shape = describe_batches(micro_batches)
        examples.pop(shape, None)
        if len(examples) == MAX_SHAPE_COUNT:
            examples.popitem()
        examples[shape] = micro_batches
        return list(reversed(examples.values()))


def _validate_arguments(model: Any, compute_loss: Any, max_grad_norm: Any) -> None:
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, not {type(model).__name__}")
    if not callable(compute_loss):
        raise TypeError(
            f"compute_loss must be a function of (model, batch), not {type(compute_loss).__name__}"
        )
    if max_grad_norm is not None and not 0 < max_grad_norm < math.inf:
        raise ValueError(f"max_grad_norm must be a positive, finite number or None, not {max_grad_norm!r}")
