"""Finds where a cell first differs from the reference, and infers the likely cause."""

import math
from dataclasses import dataclass
from enum import Enum, auto

import pandas as pd

from bench.storage.records import RANDOM_KIND

MAX_MARGINAL_SHARE = 3  # the largest error, in tolerances, that rounding is a likely cause of


class MismatchCause(Enum):
    RANDOM_LAYERS = auto()
    NOT_FINITE = auto()
    MARGINAL = auto()
    FORWARD_PASS = auto()
    BUFFERS = auto()
    OPTIMIZER = auto()
    SOME_GRADIENTS = auto()
    ALL_UPDATES = auto()


@dataclass(frozen=True)
class Diagnosis:
    is_in_later_process: bool
    step: int
    cause: MismatchCause
    failed_tensors: list[str]  # in that step, in the order of their checks
    tensor_count: int  # of those that were checked in that step

    @property
    def tensor(self) -> str:
        return self.failed_tensors[0]


def diagnose_mismatch(errors: pd.DataFrame) -> Diagnosis | None:
    """`errors` are one cell's rows of `compute_check_errors`. Return None if none of them failed."""
    failures = errors[errors.verdict == "failed"]
    if failures.empty:
        return None
    first = failures.iloc[0]  # rows are stored in the order of their checks
    is_same_test = (errors.kind == RANDOM_KIND) == (first.kind == RANDOM_KIND)
    step_errors = errors[is_same_test & (errors.process == first.process) & (errors.step == first.step)]
    return Diagnosis(
        is_in_later_process=bool(first.process > errors.process.min()),
        step=int(first.step),
        cause=_infer_cause(step_errors, max_share=failures.share.max()),
        failed_tensors=list(step_errors.tensor[step_errors.verdict == "failed"]),
        tensor_count=len(step_errors),
    )


def _infer_cause(step_errors: pd.DataFrame, max_share: float) -> MismatchCause:
    """Each step starts from the backend's state, so the earliest stage that is wrong in it has the fault."""
    failures = step_errors[step_errors.verdict == "failed"]
    failed_kinds = set(failures.kind)
    if RANDOM_KIND in failed_kinds:
        return MismatchCause.RANDOM_LAYERS
    if not failures.relative_error.map(math.isfinite).all():
        return MismatchCause.NOT_FINITE
    if max_share <= MAX_MARGINAL_SHARE:
        return MismatchCause.MARGINAL
    if failed_kinds & {"loss", "output"}:
        return MismatchCause.FORWARD_PASS
    if failed_kinds == {"buffer"}:
        return MismatchCause.BUFFERS
    is_parameter = step_errors.kind == "parameter"
    has_optimizer_state = (step_errors.kind == "optimizer").any()
    # A wrong gradient changes both a parameter and its optimizer's state.
    if has_optimizer_state and not failed_kinds >= {"parameter", "optimizer"}:
        return MismatchCause.OPTIMIZER
    is_every_update_wrong = (step_errors.verdict[is_parameter] == "failed").all()
    return MismatchCause.ALL_UPDATES if is_every_update_wrong else MismatchCause.SOME_GRADIENTS
