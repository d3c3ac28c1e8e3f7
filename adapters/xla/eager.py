"""`xla-eager`: the ordinary loop, with each operator compiled and run by itself."""

from torch_xla.experimental.eager import eager_mode_context

from ..job import Job
from .interpreted import Interpreted


class EagerMode(Interpreted):
    pass_identifiers = ("xla_without_xnnpack", *Interpreted.pass_identifiers)

    def __init__(self, job: Job) -> None:
        self.patches.install(eager_mode_context, True)
        super().__init__(job)
