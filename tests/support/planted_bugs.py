"""The planted bugs that verification must detect, and a fast way to verify many backends."""

import contextlib
import copy
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from adapters.errors import CellError
from adapters.worker.requests import Build, Request
from bench.config import Interpreter
from bench.environments.installation import Environment
from bench.environments.overlays import ensure_overlay
from bench.environments.spec import EnvironmentSpec
from bench.registry import PREPARER
from bench.runner.benchmark_runner import BenchmarkRunner
from bench.runner.cell import CellState
from bench.runner.plan import PlanOptions, create_plan
from bench.runner.startup_verification import verify_startup
from bench.runner.toolchains import Toolchains
from support.backends import create_planted_backend, get_environment_pythons
from support.commands import create_silent_progress
from support.forking import ForkingBuilder
from support.paths import find_workload


@dataclass(frozen=True)
class PlantedBug:
    entry: str
    reason: str  # the start of the mismatch reason, on the first of `workloads`
    workloads: tuple[str, ...] = ("xor", "mnist", "vit")


ADAM = str(find_workload("adam_options"))
TIED = str(find_workload("tied_weights"))
DROPOUT = str(find_workload("dropout"))
BUGS = {
    "one layer is never updated": PlantedBug(
        "torch_bugs:SkipsOneLayer", "step 1: the update of 3.weight is missing"
    ),
    "step 3 skips its update": PlantedBug(
        "torch_bugs:SkipsOneUpdate", "step 3: the update of 0.weight is missing"
    ),
    "a gradient 1% too large": PlantedBug(
        "torch_bugs:LargeGradient", "step 1: the update of 0.weight is off"
    ),
    "learning rate 1% off": PlantedBug(
        "torch_bugs:LargeLearningRate", "step 1: the update of 0.weight is off"
    ),
    "momentum dropped": PlantedBug("torch_bugs:NoMomentum", "step 1: the update of 0.weight is off"),
    "momentum not carried": PlantedBug("torch_bugs:ForgetsMomentum", "step 2: the update of 0.weight is off"),
    "no bias correction": PlantedBug(
        "torch_bugs:UncorrectedAdam", "step 1: the update of 0.weight is off", (ADAM,)
    ),
    "first batch frozen": PlantedBug("torch_bugs:FrozenBatch", "step 2: the loss is off"),
    "stale statistics": PlantedBug(
        "torch_bugs:StaleStatistics", "step 1: the update of 4.running_mean is missing", ("xor",)
    ),
    "biased statistics": PlantedBug(
        "torch_bugs:BiasedStatistics", "step 1: the update of 4.running_var is off", ("xor",)
    ),
    "eval mode": PlantedBug("torch_bugs:EvalMode", "step 1: the loss is off", ("xor",)),
    "untied weights": PlantedBug("torch_bugs:Untied", "step 1: the update of embed.weight is off", (TIED,)),
    "frozen dropout mask": PlantedBug(
        "torch_dropout:FrozenMask", "step 1, with random layers on: the loss never varies", (DROPOUT,)
    ),
    "NaN at step 3": PlantedBug("torch_bugs:NotANumber", "step 3: the update of 6.weight is not finite"),
    "1% off from step 5": PlantedBug("torch_bugs:WrongFromStepFive", "step 5: the update of 6.weight is off"),
}
# By class in tests/planted/torch_step_option_bugs.py, the start of the mismatch reason.
STEP_OPTION_BUGS = {
    "FrozenRate": "step 2: the update of",
    "FrozenMomentum": "step 2: the update of",
    "SharedRate": "step 1: the update of",
    "SkipsClipping": "step 1: the update of",
    "AlwaysRescales": "step 2: the update of",
    "ClipsEachTensor": "step 1: the update of",
    "DropsMicroBatch": "step 1: the update of",
    "RepeatsMicroBatch": "step 1: the loss is off",
    "SumsGradients": "step 2: the update of",
    "SkipsLossParameter": "step 1: the update of workload_globals.loss.log_temperature is missing",
}


@dataclass(frozen=True)
class RunAccuracyTest(Request[dict[str, bool]], name="run_accuracy_test"):
    """planted/torch_same.py declares the worker's side of this request."""

    entry: str
    with_optimizer: bool


@dataclass(frozen=True)
class SingleProcessBuilder(ForkingBuilder):
    """Builds every backend in one process, and so imports the framework once."""

    workers: list = field(default_factory=list)

    def open_worker(self, framework, context, entry, process_index=0):
        if not self.workers:
            self.workers.append(super().open_worker(framework, context, entry))
        context.workspace.get_cache_directory(context.config).mkdir(parents=True, exist_ok=True)
        context.workspace.output_directory.mkdir(parents=True, exist_ok=True)
        worker = copy.copy(self.workers[0])
        worker.context = context
        worker.close = lambda: None
        return worker


class PreparedBenchmark:
    """A benchmark that can be prepared repeatedly, and that times nothing.

    With `fork_servers` it forks its workers.
    """

    def __init__(self, directory, workload, backends=("torch-eager",), mode="train", fork_servers=None):
        plan = create_plan(PlanOptions([workload], backends=backends, devices=["cpu"], modes=[mode]))
        (benchmark,) = plan.benchmarks
        pythons = get_environment_pythons()
        interpreters = {name: Interpreter(python) for name, python in pythons.items()}
        self.builder = ForkingBuilder(interpreters, Toolchains(directory), plan.timeout, fork_servers)
        self.single_process_builder = SingleProcessBuilder(
            interpreters, Toolchains(directory), plan.timeout, fork_servers
        )

        progress = create_silent_progress()
        prepared_directory = Path(tempfile.mkdtemp(dir=directory))
        runner = BenchmarkRunner(plan, benchmark, self.builder, directory, prepared_directory, progress)
        self.cells = runner.cells
        self.reference = runner.reference

        # Dependencies are installed only for a managed environment.
        environment = Environment(pythons[PREPARER.name], spec=EnvironmentSpec(PREPARER))
        overlay = ensure_overlay(
            PREPARER, benchmark.workload.dependencies, {PREPARER.name: environment}, progress
        )
        self.packages_directory = overlay.directory if overlay else None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.reference.close()
        for worker in self.single_process_builder.workers:
            worker.close()

    def prepare(self, seed):
        """Write new weights, batches and optimizer state to the files that the workers read."""
        reference = self.reference
        context = reference.context.replace_config(seed=seed)
        reference.context = context.replace_workspace(packages_directory=self.packages_directory)
        vars(reference).pop("random_samples", None)  # a cached property
        reference.worker.context = reference.context
        reference.worker.start(PREPARER.preparer)
        reference.worker.send(Build())
        exports_graph = any(cell.backend.needs_graph for cell in self.cells)
        reference.prepare(self.packages_directory, batch_size=None, exports_graph=exports_graph)

    def create_context(self, cell_index=0):
        context = self.cells[cell_index].context.replace_config(seed=self.reference.context.config.seed)
        return context.replace_workspace(packages_directory=self.packages_directory)

    def find_mismatch_reason(self, entry):
        """Verify the class `entry` of tests/planted. Return "" if it passes, and raise any other error."""
        cell = CellState(create_planted_backend("torch-eager", entry), self.create_context())
        with contextlib.ExitStack() as stack:
            result = verify_startup(
                self.single_process_builder,
                self.reference,
                cell.backend,
                cell.context,
                process_index=0,
                stack=stack,
                baseline_curve=(),
            )
        if isinstance(result.outcome, CellError):
            raise result.outcome
        return cell.with_startup(result).reason

    def find_step_option_reasons(self):
        """Return the mismatch reason of each of `STEP_OPTION_BUGS`."""
        return {
            name: self.find_mismatch_reason(f"torch_step_option_bugs:{name}") for name in STEP_OPTION_BUGS
        }

    def is_caught_by_same(self, entry, with_optimizer):
        framework = self.cells[0].backend.framework
        worker = self.single_process_builder.open_worker(framework, self.create_context(), entry)
        worker.start("torch_same:AccuracyTest")
        worker.send(Build())
        return not worker.send(RunAccuracyTest(entry, with_optimizer))["passed"]
