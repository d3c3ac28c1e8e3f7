"""`torch-script`: the whole step's FX graph as a TorchScript file."""

import warnings
from typing import Any

import torch

from ..backend import PureBackend
from ..errors import Unavailable
from ..job import Job
from ..shapes.programs import supports_dynamic_shapes
from ..torch.capture import capture
from ..torch.dynamic_shapes.guard import GuardedBackend, save_guard
from ..torch.dynamic_shapes.sizes import try_symbolic_sizes
from ..torch.passes.registry import apply_passes

SUFFIX = ".pt"


@supports_dynamic_shapes
def save(job: Job) -> None:
    if not hasattr(torch.jit, "script"):
        raise Unavailable(f"torch {torch.__version__} has no torch.jit.script. Choose a release before 2.16")
    with try_symbolic_sizes(job) as sizes:
        with apply_passes(job, "reference_clamp"):
            module, _ = capture(job, job.device, sizes=sizes)
        script = _script_graph(module)
    script.save(job.program_file(SUFFIX))
    if sizes:
        save_guard(sizes.guard, job.program_file(SUFFIX))
    job.graphs["torchscript.py"] = lambda: script.code


def _script_graph(module: torch.fx.GraphModule) -> Any:
    for node in module.graph.nodes:
        # TorchScript picks an operator's overload itself, and cannot parse a call that names one.
        node.target = getattr(node.target, "overloadpacket", node.target)
    module.recompile()
    with warnings.catch_warnings():  # torch 2.9 warns about the annotations in GraphModule's `__init__`
        warnings.filterwarnings("ignore", "The TorchScript type system")
        return torch.jit.script(module)


class Scripted(GuardedBackend, PureBackend):
    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.load_guard(job.program_file(SUFFIX))
        self.program = torch.jit.load(job.program_file(SUFFIX)).forward
