"""The columns that describe a workload's step: its accumulation, clipping, schedule and shapes."""

from collections import Counter
from dataclasses import replace

from adapters.shapes.mix import MAX_SHAPE_COUNT, ShapeMix
from adapters.spec import Spec
from adapters.step.options import Hyperparameter, StepOptions
from bench.storage.records import CellRecord


def add_step_columns(record: CellRecord, spec: Spec) -> CellRecord:
    return replace(
        record,
        accumulation_steps=spec.options.accumulation_steps,
        max_grad_norm=spec.options.max_grad_norm,
        schedule=_describe_schedule(spec.options),
        shape_count=len(spec.shapes.batch_shapes) if spec.shapes else 1,
        shapes=_count_shapes(spec.shapes) if spec.shapes else None,
    )


def _describe_schedule(options: StepOptions) -> dict[str, tuple[float, float]] | None:
    """Return None without a scheduler. One that cannot be tabulated may have no known range."""
    if not (options.scheduled or options.runs_scheduler):
        return None
    has_several_groups = any(hyperparameter.group for hyperparameter in options.scheduled)
    return {
        _format_name(hyperparameter, has_several_groups): (hyperparameter.low, hyperparameter.high)
        for hyperparameter in options.scheduled
    }


def _format_name(hyperparameter: Hyperparameter, has_several_groups: bool) -> str:
    element = "" if hyperparameter.element is None else f"[{hyperparameter.element}]"
    group = f" of group {hyperparameter.group}" if has_several_groups else ""
    return f"{hyperparameter.key}{element}{group}"


def _count_shapes(mix: ShapeMix) -> dict[str, float]:
    """Return the fraction of the micro-batches that has each of the most frequent shapes."""
    counts = Counter(index for step in mix.steps for index in step)
    return {
        ", ".join(map(str, mix.batch_shapes[index])): count / counts.total()
        for index, count in counts.most_common(MAX_SHAPE_COUNT)
    }
