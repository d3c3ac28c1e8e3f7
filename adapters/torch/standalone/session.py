"""One run of `train.py`: its start or resume, its periodic tasks, and what it saves however it ends."""

import contextlib
import math
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from torch import Tensor

from ...errors import CellError
from ...standalone.console import print_line
from ...standalone.errors import TrainingError, convert_error
from ...standalone.interval import Interval
from ...standalone.options import Options
from ...standalone.output_files import (
    get_checkpoint_file,
    get_globals_file,
    rename_existing_file,
    save_archive,
)
from ...standalone.progress import Progress
from ...standalone.stop_signals import Interrupted, StopSignals
from ...step.options import is_schedule_end
from ..live.step import CompiledStep
from ..update.schedule import validate_rates
from ..workload.batches import Batch
from ..workload.external_weights import GLOBALS_PREFIX
from .checkpoint import Checkpoint, CheckpointWriter, read_checkpoint
from .components import create_components, open_workload
from .evaluation import compute_held_out_loss, read_held_out_sample
from .recovery import NonFiniteState, PendingStep, Recovery, StepFunction
from .step_loader import Position, StepLoader
from .training_state import MODEL_PREFIX, TrainingState

CHECKPOINT_SECONDS = 300
EVALUATION_SECONDS = 30
MAX_TASK_FRACTION = 0.05  # of the wall time, for each of those two


@contextlib.contextmanager
def open_session(directory: Path, options: Options) -> Iterator["Session"]:
    """End the process with a message and an exit status if training fails or is interrupted."""
    signals = StopSignals()
    try:
        with contextlib.ExitStack() as stack:
            yield Session(directory, options, signals, stack)
    except Interrupted as interruption:
        print_line(str(interruption), sys.stderr)
        sys.exit(interruption.exit_status)
    except (TrainingError, CellError) as error:
        print_line(f"{getattr(error, 'details', '')}{error}", sys.stderr)
        sys.exit(Interrupted(signals.received).exit_status if signals.received else 1)


class Session:
    def __init__(
        self, directory: Path, options: Options, signals: StopSignals, stack: contextlib.ExitStack
    ) -> None:
        self.signals = signals
        self.stack = stack
        self.resumed = read_checkpoint(options.resume) if options.resume else None
        if not (options.epochs or options.steps):
            limits = self.resumed.limits if self.resumed else {"epochs": 1, "steps": None}
            options = replace(options, epochs=limits["epochs"], steps=limits["steps"])
        self.options = options
        self.writer = CheckpointWriter(get_checkpoint_file(options.output), options.resume)
        job, self.step_options = open_workload(directory)
        start = self.resumed.position if self.resumed else Position()
        self.loader = stack.enter_context(
            StepLoader(job, start, options.epochs, self.step_options.accumulation_steps)
        )
        self.held_out = read_held_out_sample(job)
        self.components = create_components(job, self.loader.example)
        self.checkpoints = Interval(CHECKPOINT_SECONDS, MAX_TASK_FRACTION, options.checkpoint_every)
        self.evaluations = Interval(EVALUATION_SECONDS, MAX_TASK_FRACTION, options.evaluate_every)
        self.evaluated_step = 0

    def run_steps(self, step: CompiledStep, run_step: StepFunction) -> Iterator[tuple[int, Tensor]]:
        """Call `run_step` on each step's micro-batches, and yield the step's number and its loss."""
        self._start_training(step, run_step)
        recovery = self.recovery
        steps = iter(self.loader)
        while recovery.step < (self.options.steps or math.inf) and (item := next(steps, None)):
            position, micro_batches = item
            loss = self._take_step(position, micro_batches)
            if loss is None:
                print_line(f"Training ends with the schedule, after step {recovery.step}.")
                recovery.restore()
                break
            if recovery.is_due():
                self._update_recovery()
            yield recovery.step, loss
        if not recovery.step:
            raise TrainingError(
                f"data() has fewer batches than ACCUMULATION_STEPS = {self.loader.accumulation_steps}."
            )
        self.signals.call_deferred(self.progress.read_losses)
        self.progress.print_summary(step.compiled_step_count, self.loader.wait_seconds)

    def report_held_out_loss(self) -> None:
        """Evaluate `test_data()`, and undo whatever that does to the model and to the random generators."""
        step = self.recovery.step
        if not self.held_out or step == self.evaluated_step:
            return
        self._update_recovery()
        with self.evaluations.time_task():
            try:
                loss = compute_held_out_loss(self.components.objective, self.held_out)
            except Exception as error:
                print_line(str(convert_error(f"step {step}: no held-out loss", error)))
            else:
                print_line(f"step {step}: held-out loss {'is not finite' if loss is None else f'{loss:.4f}'}")
            self.recovery.restore()
        self.evaluated_step = step

    def save_checkpoint(self) -> None:
        self._update_recovery()
        with self.checkpoints.time_task():
            self.signals.call_deferred(self._write_checkpoint)

    def _start_training(self, step: CompiledStep, run_step: StepFunction) -> None:
        state = TrainingState(self.components, step)
        limits = {"epochs": self.options.epochs, "steps": self.options.steps}
        if resumed := self.resumed:
            if unrestored := state.resume(resumed.state, resumed.tensors, resumed.step):
                print_line(f"The checkpoint cannot restore {', '.join(unrestored)}.", sys.stderr)
            print_line(f"Resuming after step {resumed.step}.")
            start = replace(resumed, limits=limits)
            self.resumed = None  # so that its tensors are freed with the next copy
        else:
            start = Checkpoint(0, math.nan, Position(), limits, *state.capture())
        self.recovery = Recovery(state, run_step, start)
        self.progress = Progress(self.options, start.step, start.loss)
        self.written_step = start.step
        self.stack.push(self._save_results)

    def _take_step(self, position: Position, micro_batches: list[Batch]) -> Tensor | None:
        """Return None at the end of the schedule. An error undoes the step."""
        recovery, signals = self.recovery, self.signals
        if self.components.has_schedule_ended():
            self._update_recovery()
            return None
        # With no pending step nothing can be lost, so a long compilation can be interrupted.
        signals.is_deferred = bool(recovery.pending)
        try:
            for optimizer in self.components.optimizers:
                validate_rates(optimizer.param_groups)
            loss = recovery.run_step(micro_batches)
            signals.is_deferred = True
            recovery.add_step(PendingStep(position, micro_batches, loss))
        except Exception as error:
            signals.is_deferred = True
            if isinstance(cause := recovery.repeat_pending(), NonFiniteState):
                raise NonFiniteState(f"Training diverged at step {recovery.step + 1}: {cause}.") from None
            if is_schedule_end(error):
                return None
            raise convert_error(
                f"Stopped before batch {position.batch} of epoch {position.epoch}", error
            ) from None
        else:
            self.progress.add_step(loss, position.epoch, self.loader.wait_seconds)
        finally:
            signals.is_deferred = False
        signals.raise_if_received()
        return loss

    def _update_recovery(self) -> None:
        self.signals.install_handlers()  # a framework or the workload may have replaced them
        self.signals.call_deferred(self.recovery.update)

    def _write_checkpoint(self) -> None:
        self.progress.read_losses()  # so that `--losses` has the row from which a resumed run continues
        if self.recovery.checkpoint.step != self.written_step:
            self.writer.write(self.recovery.checkpoint)
            self.written_step = self.recovery.checkpoint.step

    def _save_results(self, error_type: type[BaseException] | None, *_: object) -> None:
        """Also after a signal or an error. A divergence keeps the earlier checkpoint, to resume from."""
        self.signals.is_deferred = True
        has_diverged = error_type is NonFiniteState
        try:
            self.recovery.update()
        except NonFiniteState:
            has_diverged = True
            raise
        finally:
            if self.recovery.checkpoint.step:
                _save_weights(
                    self.options.output, self.recovery.checkpoint, self.recovery.state.initial_buffers
                )
                if has_diverged:
                    self.progress.read_losses()
                else:
                    self._write_checkpoint()
        if not error_type:
            self.signals.raise_if_received()


def _save_weights(file: Path, checkpoint: Checkpoint, initial_buffers: dict[str, Tensor]) -> None:
    """Tensors outside the model get a second file, so that `file` loads strictly into the model."""
    changed_buffers = {  # one of another shape is a cache
        name
        for name, tensor in checkpoint.tensors.items()
        if (initial := initial_buffers.get(name)) is not None
        and initial.shape == tensor.shape
        and not initial.equal(tensor)
    }
    outputs = [
        (MODEL_PREFIX, file, f"the weights after step {checkpoint.step}"),
        (GLOBALS_PREFIX, get_globals_file(file), "the trained tensors outside the model"),
    ]
    for prefix, path, description in outputs:
        arrays = {
            name.removeprefix(prefix): tensor.numpy()
            for name, tensor in checkpoint.tensors.items()
            if name.startswith(prefix) or (prefix == GLOBALS_PREFIX and name in changed_buffers)
        }
        if arrays or prefix == MODEL_PREFIX:
            save_archive(path, arrays)
            print_line(f"Saved {path}: {description}")
        else:
            rename_existing_file(path)  # `bench adopt --weights` would load another run's along with `file`
