"""`torch-export`: the whole step as a `.pt2` file."""

import torch

from ..backend import PureBackend
from ..job import Job
from ..shapes.programs import supports_dynamic_shapes
from .capture import capture
from .dynamic_shapes.guard import GuardedBackend, save_guard
from .dynamic_shapes.sizes import try_symbolic_sizes

SUFFIX = ".pt2"


@supports_dynamic_shapes
def save_program(job: Job) -> None:
    with try_symbolic_sizes(job) as sizes:
        export_graph = sizes.export_graph if sizes else torch.export.export
        program = export_graph(*capture(job, job.device, sizes=sizes))
        program.example_inputs = None  # or the file would hold the weights and a batch of the user's data
        torch.export.save(program, job.program_file(SUFFIX))
        if sizes:
            save_guard(sizes.guard, job.program_file(SUFFIX))
    job.graphs["exported.txt"] = program.__str__


class Exported(GuardedBackend, PureBackend):
    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.load_guard(job.program_file(SUFFIX))
        self.program = torch.export.load(job.program_file(SUFFIX)).module()
