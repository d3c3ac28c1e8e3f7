"""The requests that the host sends to a worker. Each names its reply type and the method that handles it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar, get_args

from ..job_config import JobConfig
from ..verification.footprint import Capacity
from ..workspace import Workspace
from . import replies
from .services import (
    LearningService,
    PredictorExportService,
    ReferenceService,
    SessionService,
    StateTransferService,
    TrainerService,
)

Reply = TypeVar("Reply")
REQUEST_TYPES: dict[str, type["Request[Any]"]] = {}


class Request(Generic[Reply]):
    """Subclass it as a frozen dataclass, with a `name` that identifies it on the wire and in messages."""

    name: ClassVar[str]
    reply_type: ClassVar[Any]

    def __init_subclass__(cls, name: str | None = None) -> None:
        super().__init_subclass__()
        if name:
            cls.name = name
            (cls.reply_type,) = get_args(vars(cls)["__orig_bases__"][0])
            REQUEST_TYPES[name] = cls

    def execute(self, service: Any) -> Reply:
        """Call the handler in the worker. `service` is the object that `Build` created."""
        raise NotImplementedError


class SessionRequest(Request[Reply]):
    """A request whose `service` is the worker's session, which exists before `Build`."""


# Requests to a `SessionService`.


@dataclass(frozen=True)
class Start(SessionRequest[replies.Duration], name="start"):
    """Import `entry`, which is `module:name`, and with it the framework."""

    entry: str
    config: JobConfig
    workspace: Workspace

    def execute(self, service: SessionService) -> replies.Duration:
        return service.start(self.entry, self.config, self.workspace)


@dataclass(frozen=True)
class Build(SessionRequest[replies.Duration], name="build"):
    """Call the entry with the job. The duration excludes the import of the workload file."""

    writes_program: bool = False  # the entry is a backend's `lower` or `compile`, which runs for each shape

    def execute(self, service: SessionService) -> replies.Duration:
        return service.build(self.writes_program)


@dataclass(frozen=True)
class Preload(SessionRequest[None], name="preload"):
    """Make the worker a fork server. Its forks add the duration of these imports to that of `Start`."""

    modules: list[str]
    environ: dict[str, str]  # defaults for the duration of the imports
    config: JobConfig
    workspace: Workspace

    def execute(self, service: SessionService) -> None:
        service.preload(self.modules, self.environ, self.config, self.workspace)


@dataclass(frozen=True)
class Fork(SessionRequest[replies.ForkedWorker], name="fork"):
    """Fork the worker. The new process serves the socket that is sent with this request."""

    environ: dict[str, str]
    cache_directory: Path
    log_file: Path

    def execute(self, service: SessionService) -> replies.ForkedWorker:
        return service.fork(self.environ, self.cache_directory, self.log_file)


@dataclass(frozen=True)
class GetReport(SessionRequest[replies.WorkerReport], name="get_report"):
    packages: list[str]

    def execute(self, service: SessionService) -> replies.WorkerReport:
        return service.get_report(self.packages)


@dataclass(frozen=True)
class SaveGraphs(SessionRequest[None], name="save_graphs"):
    """Write each of `job.graphs`, with local paths redacted."""

    def execute(self, service: SessionService) -> None:
        service.save_graphs()


@dataclass(frozen=True)
class RedactProgram(SessionRequest[replies.SavedProgram], name="redact_program"):
    """Redact the local paths in the program that the entry saved."""

    def execute(self, service: SessionService) -> replies.SavedProgram:
        return service.redact_program()


# Requests to a `LearningService`.


@dataclass(frozen=True)
class ResetState(Request[None], name="reset_state"):
    """Load the initial state."""

    def execute(self, service: LearningService) -> None:
        service.reset_state()


@dataclass(frozen=True)
class TrainSteps(Request[replies.LossCurve], name="train_steps"):
    """Train on each batch in turn, from the current state."""

    batch_indices: list[int]

    def execute(self, service: LearningService) -> replies.LossCurve:
        return service.train_steps(self.batch_indices)


@dataclass(frozen=True)
class SampleRandomSteps(Request[replies.RandomSamples], name="sample_random_steps"):
    """Run two steps on one batch from the initial state, `trial_count` times, with random layers on."""

    trial_count: int
    batch_index: int = 0

    def execute(self, service: LearningService) -> replies.RandomSamples:
        return service.sample_random_steps(self.trial_count, self.batch_index)


# Requests to a `TrainerService`.


@dataclass(frozen=True)
class WarmUp(Request[replies.WarmUpResult], name="warm_up"):
    """Call the step until its duration is steady and it no longer compiles."""

    def execute(self, service: TrainerService) -> replies.WarmUpResult:
        return service.warm_up()


@dataclass(frozen=True)
class CountSettlingCalls(Request[replies.SettlingCalls], name="count_settling_calls"):
    """Count the calls that are slow again after a state is loaded, as one is before every block."""

    call_seconds: float

    def execute(self, service: TrainerService) -> replies.SettlingCalls:
        return service.count_settling_calls(self.call_seconds)


@dataclass(frozen=True)
class GetPeakMemory(Request[replies.PeakMemory], name="get_peak_memory"):
    def execute(self, service: TrainerService) -> replies.PeakMemory:
        return service.get_peak_memory()


@dataclass(frozen=True)
class ObserveStep(Request[replies.GraphBreaks], name="observe_step"):
    """Run one step under `Backend.observe`."""

    def execute(self, service: TrainerService) -> replies.GraphBreaks:
        return service.observe_step()


@dataclass(frozen=True)
class ProfileSteps(Request[None], name="profile_steps"):
    """Write a profile into the cell's output directory."""

    def execute(self, service: TrainerService) -> None:
        service.profile_steps()


@dataclass(frozen=True)
class LoadState(Request[None], name="load_state"):
    """Continue from `state_file`, and from the Python state saved under `key`, or else the initial one."""

    state_file: Path
    key: str

    def execute(self, service: TrainerService) -> None:
        service.load_state(self.state_file, self.key)


@dataclass(frozen=True)
class SaveState(Request[None], name="save_state"):
    state_file: Path
    key: str  # under which the worker saves its Python state

    def execute(self, service: TrainerService) -> None:
        service.save_state(self.state_file, self.key)


@dataclass(frozen=True)
class UnloadState(Request[None], name="unload_state"):
    """Free the state's memory. Every request that runs steps must then load a state first."""

    def execute(self, service: TrainerService) -> None:
        service.unload_state()


@dataclass(frozen=True)
class ComputeStateChecksum(Request[replies.Checksum], name="compute_state_checksum"):
    def execute(self, service: TrainerService) -> replies.Checksum:
        return service.compute_state_checksum()


@dataclass(frozen=True)
class RecordSteps(Request[replies.Checksum], name="record_steps"):
    """Make one call from the current state. The checksum is that of its results."""

    batch_indices: list[int]
    first_probe: int  # the index in `spec.probes` of the first step's hyperparameters
    results_files: list[Path]  # one for each step, or none

    def execute(self, service: TrainerService) -> replies.Checksum:
        return service.record_steps(self.batch_indices, self.first_probe, self.results_files)


@dataclass(frozen=True)
class TimeBlock(Request[replies.BlockResult], name="time_block"):
    """Time `call_count` calls after `warm_up_call_count` untimed ones."""

    warm_up_call_count: int
    call_count: int
    first_call: int = 0  # 0 loads the initial state; otherwise, the calls that blocks have made since then

    def execute(self, service: TrainerService) -> replies.BlockResult:
        return service.time_block(self.warm_up_call_count, self.call_count, self.first_call)


# Requests to a `PredictorExportService`, which also handles `ListWorkloadFiles`.


@dataclass(frozen=True)
class ExportPredictor(Request[None], name="export_predictor"):
    """Write the interface and the prepared files of a predictor into the adopted `directory`."""

    directory: Path
    has_program: bool  # which holds the weights
    needs_graph: bool  # to run it, or to validate inputs without torch

    def execute(self, service: PredictorExportService) -> None:
        service.export_predictor(self.directory, self.has_program, self.needs_graph)


@dataclass(frozen=True)
class WriteTrialInputs(Request[replies.TrialInputs], name="write_trial_inputs"):
    """Write the inputs of several calls, with different batch sizes, into `directory`."""

    directory: Path

    def execute(self, service: PredictorExportService) -> replies.TrialInputs:
        return service.write_trial_inputs(self.directory)


@dataclass(frozen=True)
class MeasureTrialOutputs(Request[replies.StepDistances], name="measure_trial_outputs"):
    """Compare the results file of each of those inputs with float64 and eager."""

    def execute(self, service: PredictorExportService) -> replies.StepDistances:
        return service.measure_trial_outputs()


# Requests to a `ReferenceService`.


@dataclass(frozen=True)
class PrepareWorkload(Request[replies.PreparedWorkload], name="prepare_workload"):
    """Write the spec, the initial state and the batches. `learning_batch_count` needs `test_data()`."""

    batch_size: int | None
    batch_count: int
    learning_batch_count: int
    capacity: Capacity

    def execute(self, service: ReferenceService) -> replies.PreparedWorkload:
        return service.prepare_workload(
            self.batch_size, self.batch_count, self.learning_batch_count, self.capacity
        )


@dataclass(frozen=True)
class ExportGraph(Request[replies.Duration], name="export_graph"):
    """Write the graph for the frameworks that have no torch."""

    def execute(self, service: ReferenceService) -> replies.Duration:
        return service.export_graph()


@dataclass(frozen=True)
class EvaluateState(Request[replies.HeldOutMetrics], name="evaluate_state"):
    """Evaluate the state in `state_file` on `test_data()`."""

    state_file: Path

    def execute(self, service: ReferenceService) -> replies.HeldOutMetrics:
        return service.evaluate_state(self.state_file)


@dataclass(frozen=True)
class LoadStart(Request[None], name="load_start"):
    """Copy the state from which the measured steps start. `key` names the Python state, as in `LoadState`."""

    state_file: Path
    key: str

    def execute(self, service: ReferenceService) -> None:
        service.load_start(self.state_file, self.key)


@dataclass(frozen=True)
class MeasureStep(Request[replies.StepDistances], name="measure_step"):
    """Compare a recorded step with float64 and eager. `is_deterministic` is from the backend's config."""

    batch_index: int
    probe_index: int
    results_file: Path
    after_file: Path
    after_key: str
    is_deterministic: bool

    def execute(self, service: ReferenceService) -> replies.StepDistances:
        return service.measure_step(
            self.batch_index,
            self.probe_index,
            self.results_file,
            self.after_file,
            self.after_key,
            self.is_deterministic,
        )


@dataclass(frozen=True)
class MeasureDiscontinuities(Request[replies.Discontinuities], name="measure_discontinuities"):
    """Measure how far a branch that float32 rounding can flip, as in a ReLU, moves each true update."""

    batch_index: int
    probe_index: int

    def execute(self, service: ReferenceService) -> replies.Discontinuities:
        return service.measure_discontinuities(self.batch_index, self.probe_index)


# Requests to a `StateTransferService`.


@dataclass(frozen=True)
class LoadWeights(Request[None], name="load_weights"):
    """Load `weights_file` into the user's model, to validate it."""

    weights_file: Path

    def execute(self, service: StateTransferService) -> None:
        service.load_weights(self.weights_file)


@dataclass(frozen=True)
class ListWorkloadFiles(Request[replies.WorkloadFiles], name="list_workload_files"):
    """List the workload's code, and the files that it reads."""

    def execute(self, service: StateTransferService) -> replies.WorkloadFiles:
        return service.list_workload_files()
