"""Writes what a predictor loads beside its program, and compares the predictor with eager PyTorch."""

import contextlib
import functools
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from ...arrays import Array, load_array_list, save_array_list, save_state
from ...errors import Mismatch
from ...inference.interface import PREPARED_DIRECTORY, Interface
from ...inference.rows import Axes, RowLayout
from ...job import Job
from ...operators.graph_validator import GraphValidator
from ...shapes.mix import get_shape
from ...worker import replies
from ...worker.services import PredictorExportService
from ...workspace import Workspace, get_constants_file, get_results_file
from ..eager import Eager
from ..graph_export.serialization import write_validation_graph
from ..reference.distances import measure_results
from ..reference.eager_variants import Float64Eager, Tf32Eager
from ..standalone.workload_files import FileTracker
from .independence import DependentRows, find_row_layout, iterate_input_axes, sample_rows
from .structure import describe_array, describe_call, describe_output, find_vocabulary_sizes

MAX_POOLED_BATCHES = 3


class PredictorExport(PredictorExportService):
    def __init__(self, job: Job) -> None:
        self.job = job.replace_config(is_deterministic=False)  # the weights are not perturbed
        self.file_tracker = FileTracker(job.workspace)
        self.eager = Tf32Eager(self.job) if job.config.precision == "tf32" else Eager(self.job)
        self.float64_eager = Float64Eager(self.job)
        self.layout: RowLayout | None = None
        self.has_real_inputs = False
        self.trial_inputs: dict[Path, list[Array]] = {}

    def list_workload_files(self) -> replies.WorkloadFiles:
        """This process has not called `data()`, so they include only what the model reads."""
        return replies.WorkloadFiles(self.file_tracker.list_opened_files())

    def export_predictor(self, directory: Path, has_program: bool, needs_graph: bool) -> None:
        destination = replace(self.job.workspace, prepared_directory=directory / PREPARED_DIRECTORY)
        destination.prepared_directory.mkdir(parents=True)
        self._write_prepared_files(destination, has_program, needs_graph)

        example = self.job.load_batch(0)
        objective = self.eager.objective
        output_tree, omitted_paths = describe_output(objective.call_model(self.eager.put_inputs(example)))
        layout_blocker = ""
        try:
            forward = functools.partial(_compute_outputs, self.float64_eager)
            self.layout = find_row_layout(
                forward, self._load_equal_batches(0), self._list_input_axes(example)
            )
        except DependentRows as error:
            layout_blocker = str(error)
        call = describe_call(objective, example)
        output_types = list(map(describe_array, _compute_outputs(self.eager, example)))
        sizes = find_vocabulary_sizes(
            objective, dict(zip(call.inputs, map(torch.tensor, example), strict=True))
        )
        interface = Interface(
            call,
            output_tree,
            output_types,
            omitted_paths,
            self.layout,
            layout_blocker,
            sizes,
            self.has_real_inputs,
        )
        interface.write(directory)

    def write_trial_inputs(self, directory: Path) -> replies.TrialInputs:
        layout = self.layout
        cases = []
        shapes = self.job.spec.shapes
        for step in [0, shapes.sampled_steps[-1]] if shapes else [0]:
            cases += [self.job.load_batch(step), *(self._sample_cases(layout, step) if layout else [])]
        for index, inputs in enumerate(cases):
            file = directory / f"inputs{index}.npz"
            save_array_list(file, inputs)
            self.trial_inputs[file] = inputs
        batch_sizes = {layout.count_rows(get_shape(inputs)) for inputs in cases} if layout else set()
        return replies.TrialInputs(list(self.trial_inputs), sorted(batch_sizes))

    def measure_trial_outputs(self) -> replies.StepDistances:
        """The cases are measured together, since the relative error of a single number can be large."""
        cases = []
        for file, inputs in self.trial_inputs.items():
            actual = load_array_list(get_results_file(file))
            eager = _compute_outputs(self.eager, inputs)
            # `squeeze()` drops the batch dimension of one row, which a predictor keeps.
            if get_shape(map(np.squeeze, actual)) != get_shape(map(np.squeeze, eager)):
                raise Mismatch(f"the outputs have the shapes {get_shape(actual)}, and not {get_shape(eager)}")
            cases.append((actual, eager, _compute_outputs(self.float64_eager, inputs)))
        actual, eager, reference = (
            [np.concatenate(parts, axis=None) for parts in zip(*outputs, strict=True)]
            for outputs in zip(*cases, strict=True)
        )
        return replies.StepDistances(
            measure_results("output", actual=actual, eager=eager, reference=reference)
        )

    def _write_prepared_files(self, destination: Workspace, has_program: bool, needs_graph: bool) -> None:
        """The weights are stored once: in the program, in the state dict, or in the state."""
        job, workspace = self.job, self.job.workspace
        replace(job.spec, batch_count=1, has_perturbed_state=False).write(destination.spec_file)
        shapes = job.spec.shapes
        steps = {0, *shapes.sampled_steps, *shapes.timed_steps} if shapes else {0}
        files = []
        state_names = set() if has_program else set(job.initial_state)
        if needs_graph:
            if not workspace.get_graph_file(job.config).exists():
                write_validation_graph(job)
            validator = GraphValidator(job)
            state_names |= validator.state_names
            for shape_index, step in enumerate(shapes.first_batches if shapes else [0]):
                if (graph_file := workspace.get_graph_file(job.config, shape_index)).exists():
                    files += [graph_file, get_constants_file(graph_file)]
                    steps.add(step)
        elif not has_program and workspace.weights_file:
            files.append(workspace.state_dict_file)
            entries = self.eager.model.state_dict().items()
            state_names -= {key for key, value in entries if torch.is_floating_point(value)}
        save_state(destination.initial_state_file, ((name, job.initial_state[name]) for name in state_names))
        for step in steps:
            save_array_list(destination.get_batch_file(step), self._create_placeholder_batch(step))
        for file in files:
            shutil.copyfile(file, destination.prepared_directory / file.name)

    def _create_placeholder_batch(self, step: int) -> list[Array]:
        """Return inputs that the model accepts, for the warm-up. The user's rows may be private."""
        batch = self.job.load_batch(step)
        # 1 is a valid length, mask and divisor. An input that is all 0 may index a table of one row.
        ones = [np.full_like(array, array.any()) for array in batch]
        zeros = list(map(np.zeros_like, batch))
        for candidate in (ones, zeros):
            with contextlib.suppress(Exception):
                if len(_compute_outputs(self.eager, candidate)) == len(_compute_outputs(self.eager, batch)):
                    return candidate
        self.has_real_inputs = True
        return batch

    def _list_input_axes(self, example: list[Array]) -> list[Axes]:
        """`compute_loss` may transpose a batch or change its rows, and an iterator states no batch size."""
        spec = self.job.spec
        if spec.signature.tree is None:
            return [[0] * len(example)]
        is_known = not spec.signature.is_prebatched and any(spec.batch_size in each.shape for each in example)
        return list(
            iterate_input_axes(example, [spec.batch_size, *([] if is_known else example[0].shape[:2])])
        )

    def _load_equal_batches(self, step: int) -> list[list[Array]]:
        spec = self.job.spec
        steps = spec.shapes.list_equal_steps(step) if spec.shapes else range(spec.batch_count)
        return list(map(self.job.load_batch, steps[:MAX_POOLED_BATCHES]))

    def _sample_cases(self, layout: RowLayout, step: int) -> list[list[Array]]:
        batches = self._load_equal_batches(step)
        batch_size = layout.count_rows(get_shape(batches[0]))
        cases = [sample_rows(layout, batches, 2 * batch_size + 1)]
        with contextlib.suppress(Exception):  # after `squeeze()`, the model may fail on one row
            single_row = sample_rows(layout, batches, 1)
            _compute_outputs(self.eager, single_row)
            cases.append(single_row)
        return cases


def _compute_outputs(eager: Eager, inputs: Sequence[Array]) -> list[Array]:
    return [eager.fetch(output).copy() for output in eager.step(eager.put_inputs(inputs))]
