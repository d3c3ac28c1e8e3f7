"""`tensorflow-savedmodel`: the whole step and its variables, reloaded from a SavedModel in a ZIP file."""

import tempfile
import zipfile
from pathlib import Path

import tensorflow as tf

from ..job import Job
from ..shapes.programs import supports_dynamic_shapes
from .device import configure_device
from .function import FunctionBackend, add_graph_defs, trace_shapes
from .operators import Operators
from .variables import StatefulStep

SUFFIX = ".zip"


@supports_dynamic_shapes  # one SavedModel has a function for each shape, and they share its variables
def save_program(job: Job) -> None:
    configure_device(job)
    stateful_step = StatefulStep(job, Operators(job, uses_xla=False))
    module = tf.Module()
    module.state = stateful_step.variables
    module.step = tf.function(stateful_step.run, autograph=False)
    add_graph_defs(job, trace_shapes(job, module.step))
    with (
        tempfile.TemporaryDirectory() as directory,
        zipfile.ZipFile(job.program_file(SUFFIX), "w") as archive,
    ):
        tf.saved_model.save(module, directory, signatures={})
        for path in sorted(Path(directory).rglob("*")):
            archive.write(path, path.relative_to(directory))


class SavedModel(FunctionBackend):
    def __init__(self, job: Job) -> None:
        super().__init__(job)
        with tempfile.TemporaryDirectory() as directory, zipfile.ZipFile(job.program_file(SUFFIX)) as archive:
            archive.extractall(directory)
            self.module = tf.saved_model.load(directory)
        self.variables = dict(self.module.state)
        self.trace_programs(self.module.step)
