"""What a backend is built from: its configuration, its workspace, and the report that it adds to."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from .arrays import Array, State, load_array_list, map_state
from .job_config import JobConfig
from .spec import RANDOM_KEY, Spec
from .workspace import Workspace

GraphFormatter = Callable[[], str]


@dataclass
class BuildReport:
    """What a backend records while it builds and runs the step."""

    workarounds: set[str] = field(default_factory=set)
    fallbacks: set[str] = field(default_factory=set)  # operators left to eager execution or to the CPU
    passes: set[str] = field(default_factory=set)  # the identifiers of those that were enabled
    graphs: dict[str, GraphFormatter] = field(default_factory=dict)  # by file name; called outside timing
    workload_import_seconds: float = 0.0  # excluded from the compile time


@dataclass(frozen=True)
class Job:
    config: JobConfig
    workspace: Workspace
    shape_index: int | None = None  # set in the view for one shape, which `select_shape` returns
    parent: "Job | None" = field(default=None, compare=False, repr=False)  # of such a view
    report: BuildReport = field(default_factory=BuildReport, init=False, compare=False, repr=False)
    views: dict[int, "Job"] = field(default_factory=dict, init=False, compare=False, repr=False)

    def replace_config(self, **changes: Any) -> "Job":
        """Return a job with `changes` to the configuration, and an empty report."""
        return Job(replace(self.config, **changes), self.workspace, self.shape_index)

    def select_shape(self, index: int) -> "Job":
        """Return the view whose step 0 has shape `index`, with separate files and graphs."""
        if index not in self.views:
            view = self.views[index] = Job(self.config, self.workspace, index, parent=self)
            view.report.workarounds, view.report.fallbacks = self.workarounds, self.fallbacks
            view.report.passes = self.report.passes
        return self.views[index]

    def list_shape_views(self) -> list["Job"]:
        """Return the view for each shape, or this job alone if it has one shape."""
        shapes = self.spec.shapes
        if shapes is None or self.shape_index is not None:
            return [self]
        return [self.select_shape(index) for index in range(shapes.count)]

    @property
    def has_variable_shapes(self) -> bool:
        """Whether what is built from this job must take several shapes. False in the view for one shape."""
        return self.shape_index is None and self.spec.shapes is not None

    def format_file_name(self, name: str) -> str:
        """In a view, insert the shape's index before the suffixes of `name`."""
        stem, dot, suffixes = name.partition(".")
        return name if self.shape_index is None else f"{stem}-shape{self.shape_index}{dot}{suffixes}"

    @cached_property
    def spec(self) -> Spec:
        """The preparer's spec, with `RANDOM_KEY` in the state if the backend needs it."""
        if self.parent:
            return self.parent.spec
        spec = self.workspace.read_spec()
        needs_key = self.config.keyed and spec.properties.is_random and not self.config.is_deterministic
        return replace(spec, changing_names=[*spec.changing_names, RANDOM_KEY]) if needs_key else spec

    @property
    def has_random_key(self) -> bool:
        return RANDOM_KEY in self.spec.changing_names

    @cached_property
    def initial_state(self) -> State:
        """The weights, buffers and optimizer state from which every backend starts."""
        if self.parent:
            return self.parent.initial_state
        state = map_state(self.workspace.get_state_file(self.config))
        if self.has_random_key:
            state[RANDOM_KEY] = np.array(self.config.seed % 2**30, np.int32)
        return state

    def load_batch(self, index: int) -> list[Array]:
        """Return a micro-batch: the model's inputs, followed in training by the targets."""
        if self.shape_index is not None and (shapes := self.spec.shapes):
            index += shapes.first_steps[self.shape_index] * self.spec.options.accumulation_steps
        return load_array_list(self.workspace.get_batch_file(index))

    def load_inputs(self, index: int, hyperparameters: list[float]) -> list[Array]:
        """Return the inputs of step `index`: its micro-batches, and `hyperparameters` unless it is empty."""
        count = self.spec.options.accumulation_steps
        inputs = [array for offset in range(count) for array in self.load_batch(index * count + offset)]
        return [*inputs, np.array(hyperparameters)] if hyperparameters else inputs

    def load_example_arguments(self) -> list[Array]:
        """Return arguments for a pure step: the changing state, the fixed state and a step's inputs."""
        return [self.initial_state[name] for name in self.spec.carried_names] + self.load_example_inputs()

    def load_example_inputs(self) -> list[Array]:
        inputs = self.load_inputs(0, self.get_probe(0))
        if self.spec.options.has_hyperparameters:
            inputs[-1] = inputs[-1].astype(np.float32)
        return inputs

    def get_probe(self, index: int) -> list[float]:
        """Return the hyperparameters of the verified step `index`."""
        probes = self.spec.probes
        return probes[index % len(probes)] if probes else []

    def get_hyperparameters(self, index: int) -> list[float]:
        """Return those of step `index` from the initial state. The schedule's last row is repeated."""
        options = self.spec.options
        if not options.scheduled:
            return options.build_hyperparameters([])
        position = min(index + 1, len(self._schedule) - 1)  # the initial state is that after one step
        return options.build_hyperparameters(self._schedule[position].tolist())

    @cached_property
    def _schedule(self) -> Array:
        table: Array = np.load(self.workspace.schedule_file, mmap_mode="r")
        return table

    @property
    def cache_directory(self) -> Path:
        return self.workspace.get_cache_directory(self.config)

    # The shortcuts that docs/extending.md documents.

    @property
    def device(self) -> str:
        return self.config.device

    @property
    def variant(self) -> str:
        return self.config.variant

    @property
    def workarounds(self) -> set[str]:
        return self.report.workarounds

    @property
    def fallbacks(self) -> set[str]:
        return self.report.fallbacks

    @property
    def graphs(self) -> dict[str, GraphFormatter]:
        return self.report.graphs

    @property
    def lowered_file(self) -> Path:
        """What one framework writes for another to compile."""
        return self.cache_directory / self.format_file_name("lowered")

    def program_file(self, suffix: str) -> Path:
        return self.workspace.get_program_file(self.config, self.format_file_name(suffix))

    def list_program_files(self) -> list[Path]:
        """Return what `compile` wrote, for one shape or for each. A program may have several files."""
        pattern = self.program_file(".*")
        # Results name the first file, so a graph precedes its weights.
        files = sorted(pattern.parent.glob(pattern.name), key=lambda file: (file.suffix == ".bin", file.name))
        if not files and self.has_variable_shapes:
            return [file for view in self.list_shape_views() for file in view.list_program_files()]
        return files
