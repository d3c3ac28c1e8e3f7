"""The replies of a worker. requests.py pairs each with its request."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Duration:
    seconds: float


@dataclass(frozen=True)
class ForkedWorker:
    pid: int


@dataclass(frozen=True)
class WorkerReport:
    versions: dict[str, str]  # of `python`, and of each requested package that is installed
    workarounds: list[str]
    fallbacks: list[str]
    passes: list[str]


@dataclass(frozen=True)
class SavedProgram:
    files: list[Path]  # one, or one for each shape


@dataclass(frozen=True)
class WarmUpResult:
    steps_per_call: int
    call_seconds: float  # of a steady call
    overlap_seconds: float  # the part of a call that could overlap with the next
    unsteady_seconds: float  # the total of the slow calls
    graph_count: int
    cycle_call_count: int = 1  # with variable shapes; `call_seconds` is then the mean over that cycle


@dataclass(frozen=True)
class SettlingCalls:
    call_count: int


@dataclass(frozen=True)
class PeakMemory:
    host_mb: float
    device_mb: float  # 0 for a device without dedicated memory


@dataclass(frozen=True)
class GraphBreaks:
    count: int


@dataclass(frozen=True)
class BlockResult:
    seconds: float
    divergence: str | None  # such as "the loss became nan"
    graph_count: int  # since the worker started


@dataclass(frozen=True)
class LossCurve:
    losses: list[float]


@dataclass(frozen=True)
class RandomSample:
    """Two steps on one batch, from the initial state."""

    first_loss: float
    loss_change: float
    update_norms: dict[str, float]  # under "the weights", and under each of the optimizer's slots


@dataclass(frozen=True)
class RandomSamples:
    samples: list[RandomSample]


@dataclass(frozen=True)
class Checksum:
    value: int


@dataclass(frozen=True)
class PreparedWorkload:
    digest: str
    reference_memory_bytes: int = 0  # that the reference allocates while it verifies


@dataclass(frozen=True)
class HeldOutMetrics:
    accuracy: float | None
    loss: float | None


@dataclass(frozen=True)
class TensorDistance:
    """The L2 distances of one tensor from its float64 value, after one step."""

    tensor: str
    kind: str  # loss, output, parameter, buffer or optimizer
    element_count: int
    has_changed: bool  # on the backend
    update: float  # the distance of its value before the step
    rounding: float  # what storing it in float32 can add
    error: float  # the backend's distance, beyond that rounding
    eager_error: float
    bias: float  # the signed component of the backend's error along the true update
    eager_bias: float


@dataclass(frozen=True)
class StepDistances:
    distances: list[TensorDistance]


@dataclass(frozen=True)
class TrialInputs:
    files: list[Path]  # one for each call
    batch_sizes: list[int]  # empty if the predictor takes only the built ones


@dataclass(frozen=True)
class Discontinuities:
    norms: dict[str, float]  # by tensor


@dataclass(frozen=True)
class WorkloadFiles:
    files: dict[str, Path]  # by relative path in the adopted directory
