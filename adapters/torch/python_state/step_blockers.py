"""Decides which kinds of trace cannot reproduce the step, from the analysis of its state and effects."""

from collections.abc import Sequence

from ...errors import BadWorkload
from ...spec import Blockers
from ..eager import Eager
from ..update.optimizers import list_optimizers
from ..update.schedule import has_scheduler
from .analysis import StateAnalysis
from .side_effects import SideEffects
from .snapshot import SCHEDULER_LABEL

SCHEDULER_REMEDY = "return a scheduler from scheduler(optimizer) instead"


def list_blockers(analysis: StateAnalysis, step_state: list[str], effects: SideEffects) -> Blockers:
    def describe_state(variables: Sequence[str]) -> list[str]:
        return [f"{variable}, which changes between steps" for variable in variables]

    options = analysis.eager.options
    aliases = [f"{alias}, a second reference to a tensor of the model" for alias in analysis.find_aliases()]
    aliases += [f"{alias}, a reference to the optimizer" for alias in analysis.find_optimizer_reads()]
    # A scheduler that cannot be tabulated may change what either pass reads, at any later step.
    untraceable = (
        options.scheduler_blockers + effects.data_assignments + effects.cumulative_averages + aliases
    )
    update_blockers = describe_state(step_state) + effects.optimizer_callbacks
    if options.runs_scheduler:
        update_blockers = []  # these describe the hook that steps it
    elif schedule := _find_hidden_schedule(step_state):
        update_blockers = [f"{schedule}, which is hidden in the step ({SCHEDULER_REMEDY})"]
    elif not (update_blockers or options.scheduled):
        _refuse_idle_scheduler(analysis.eager)
    update_blockers += effects.optimizer_tensors + analysis.layout_blockers[:1] + effects.gradient_hooks
    whole_step = untraceable + update_blockers
    model_state = describe_state(analysis.find_model_state()) if step_state else []
    writes = [f"the change of {name} in place ({line})" for name, line in effects.written_parameters.items()]
    return Blockers(
        whole_step=whole_step,
        model_passes=model_state + untraceable + effects.recomputed_buffers,
        dynamo=effects.recomputed_buffers,
        parameter_writes=effects.data_assignments + writes,
        translation=whole_step + effects.activation_hooks + effects.recomputed_buffers + writes,
    )


def _find_hidden_schedule(step_state: list[str]) -> str | None:
    markers = (SCHEDULER_LABEL, "['lr']")
    return next((variable for marker in markers for variable in step_state if marker in variable), None)


def _refuse_idle_scheduler(eager: Eager) -> None:
    if eager.optimizer and any(map(has_scheduler, list_optimizers(eager.optimizer))):
        raise BadWorkload(
            "a learning rate scheduler is created with the optimizer, and nothing steps it. "
            "Return it from scheduler(optimizer), or remove it"
        )
