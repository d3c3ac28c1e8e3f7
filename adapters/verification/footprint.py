"""Estimates the memory and the disk space that verification needs, and refuses a model that cannot fit."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from ..errors import BadWorkload

PROCESS_BYTES = 2**29  # of a worker that has only imported its framework
ACTIVATION_COPIES = 2  # the reference's are float64


@dataclass(frozen=True)
class Footprint:
    """Temporary tensors are left out, so each figure is a lower bound."""

    state_bytes: int  # the weights, buffers and optimizer state
    gradient_bytes: int
    activation_bytes: int = 0  # that the forward pass retains for the backward pass

    @property
    def reference_bytes(self) -> int:
        """A state in float64, which counts twice, the state before the step, and a step in float32."""
        return 4 * self.state_bytes + self.gradient_bytes + ACTIVATION_COPIES * self.activation_bytes

    @property
    def memory_bytes(self) -> int:
        """The reference, and one backend."""
        return self.reference_bytes + self.state_bytes + self.gradient_bytes + PROCESS_BYTES

    @property
    def disk_bytes(self) -> int:
        """The initial state, and the one that is being compared."""
        return 2 * self.state_bytes


def estimate_footprint(state: Mapping[str, Any], trained_names: Iterable[str]) -> Footprint:
    """`state` holds arrays or tensors."""
    return Footprint(
        state_bytes=sum(value.nbytes for value in state.values()),
        gradient_bytes=sum(state[name].nbytes for name in trained_names),
    )


@dataclass(frozen=True)
class Capacity:
    """What is free before the workload is read."""

    memory_bytes: float = math.inf
    disk_bytes: float = math.inf

    def validate_footprint(self, footprint: Footprint) -> None:
        contents, subject = f"a state of {_format_bytes(footprint.state_bytes)}", "model"
        if footprint.activation_bytes:
            contents += f" and activations of {_format_bytes(footprint.activation_bytes)}"
            subject = "batch"
        for resource, required_bytes, free_bytes, remedy in (
            ("memory", footprint.memory_bytes, self.memory_bytes, "use a machine with more"),
            ("temporary disk space", footprint.disk_bytes, self.disk_bytes, "set TMPDIR to a larger disk"),
        ):
            if required_bytes > free_bytes:
                raise BadWorkload(
                    f"verifying this model needs at least {_format_bytes(required_bytes)} of {resource}, for "
                    f"{contents} or more, and {_format_bytes(free_bytes)} are free. "
                    f"Make the {subject} smaller, or {remedy}"
                )


def _format_bytes(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:.0f} MB"
