"""Defaults, limits and frozen settings that several layers share."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

MODES = ("train", "infer")
PRECISIONS = ("fp32", "tf32", "bf16")
CRASH_STATUSES = ("failed", "timeout")
PROCESS_COUNT = 3  # per cell
LOSER_PROCESS_COUNT = 2  # for a cell that is clearly slower than the leader
# Additional processes aim for a confidence interval within this fraction of a speedup: with `--budget`, of
# each over the baseline; and by default, of the leader's over the fastest stock backend.
SPEEDUP_MARGIN = 0.03
LEADER_MARGIN = 0.05
DEFAULT_BUDGET_S = 60  # per benchmark, for additional processes and for repeating disturbed rounds
QUICK_BUDGET_S = 15  # the default with `--quick`
DEFAULT_TIMEOUT_S = 600  # per request to a worker
DEFAULT_STEPS = 100_000  # the length of the training job that a recommendation assumes
MAX_STEPS = 10**12
MAX_THREADS = 4096  # on a node whose core count is not known yet
DEFAULT_VARIANT = "default"  # in the `tuned` column, if no variant was faster
DEFAULT_THRESHOLD_PERCENT = 5.0  # `bench compare` reports no smaller change
LOG_FILE = "log.txt"  # in each cell's directory
REFERENCE_DIRECTORY = "reference"  # beside the cells' directories

SbatchOptions = Mapping[str, str | bool]  # long options; the value of a flag is a bool
SBATCH_HARDWARE_PREFIXES = ("partition", "constraint", "nodelist", "gres", "gpus", "exclusive", "cpus")


@dataclass(frozen=True)
class Interpreter:
    python: Path
    is_managed: bool = False  # built by stepbench, and not named by `--python`

    @property
    def command(self) -> list[str]:
        # -I excludes PYTHONPATH and the user's site-packages. The user's interpreter may rely on both.
        return [str(self.python), "-I"] if self.is_managed else [str(self.python)]


@dataclass(frozen=True)
class SlurmConfig:
    """The `--slurm` options, after Slurm has accepted them."""

    options: SbatchOptions
    threads: int | None  # None lets each node choose
    gpu_options: SbatchOptions | None  # what a job adds to get a GPU; None if Slurm has none for `options`

    @property
    def hardware_selection(self) -> tuple[int | None, SbatchOptions]:
        """The thread count, and the options that determine a job's hardware."""
        options = {
            key: value for key, value in self.options.items() if key.startswith(SBATCH_HARDWARE_PREFIXES)
        }
        return self.threads, options
