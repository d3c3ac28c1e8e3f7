"""The paths of the files that the host, the preparer and a cell's workers exchange."""

from dataclasses import dataclass
from pathlib import Path

from .job_config import JobConfig
from .spec import Spec


@dataclass(frozen=True)
class Workspace:
    workload_file: Path
    prepared_directory: Path  # temporary; the preparer fills it
    output_directory: Path  # the cell's directory in the run
    toolchain_directory: Path  # lasts for the run, and holds nothing of any model
    packages_directory: Path | None = None  # the workload's dependencies
    weights_file: Path | None = None  # from `bench adopt --weights`; it replaces the weights of `model()`
    cache_directory: Path | None = None  # for compiled code, if `prepared_directory` may be read-only

    @property
    def spec_file(self) -> Path:
        return self.prepared_directory / "spec.json"

    @property
    def initial_state_file(self) -> Path:
        return self.prepared_directory / "initial.state"

    @property
    def perturbed_state_file(self) -> Path:
        return self.prepared_directory / "perturbed.state"

    @property
    def state_dict_file(self) -> Path:
        """The model's state dict with the values of `weights_file`, before `eval()` may merge any."""
        return self.prepared_directory / "state_dict.pt"

    @property
    def schedule_file(self) -> Path:
        return self.prepared_directory / "schedule.npy"

    @property
    def update_graph_file(self) -> Path:
        return self.prepared_directory / "update.json"

    def read_spec(self) -> Spec:
        return Spec.read(self.spec_file)

    def get_batch_file(self, index: int | str) -> Path:
        return self.prepared_directory / f"batch{index}.npz"

    def get_state_file(self, config: JobConfig) -> Path:
        """Return the file of the state from which a backend starts."""
        is_perturbed = config.is_deterministic and self.read_spec().has_perturbed_state
        return self.perturbed_state_file if is_perturbed else self.initial_state_file

    def get_graph_file(self, config: JobConfig, batch_shape_index: int = 0) -> Path:
        """The exported graph has fixed shapes, so there is one for each of `ShapeMix.batch_shapes`."""
        stem = "deterministic" if config.is_deterministic and config.is_training else "graph"
        return self.prepared_directory / f"{stem}{batch_shape_index or ''}.json"

    def get_cache_directory(self, config: JobConfig) -> Path:
        """Return the directory that a cell's processes share. The first finds no compiled code in it."""
        parent_name = "deterministic" if config.is_deterministic else "cache"
        return self.cache_directory or self.prepared_directory / parent_name / self.output_directory.name

    def get_artifact_directory(self, config: JobConfig) -> Path:
        """Return the directory for programs and graphs. A run does not store those that are only verified."""
        return self.get_cache_directory(config) if config.is_deterministic else self.output_directory

    def get_program_file(self, config: JobConfig, suffix: str) -> Path:
        stem = "step" if config.is_training else "forward"
        return self.get_artifact_directory(config) / f"{stem}{suffix}"

    def format_environ(self, config: JobConfig, templates: dict[str, str]) -> dict[str, str]:
        """Fill in `{threads}` and `{cache}` in a manifest's environment variables."""
        cache = self.get_cache_directory(config)
        return {name: value.format(threads=config.threads, cache=cache) for name, value in templates.items()}


def get_constants_file(graph_file: Path) -> Path:
    return graph_file.with_suffix(".npz")


def get_results_file(inputs_file: Path) -> Path:
    """Return the file with a predictor's outputs for `inputs_file`."""
    return inputs_file.with_suffix(".results.npz")
