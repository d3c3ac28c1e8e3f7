"""`torch-wholestep`: the captured step through Inductor, replayed as one CUDA graph on a GPU."""

import contextlib
import weakref
from collections.abc import Sequence
from typing import ClassVar

import torch
from torch import Tensor
from torch.fx import GraphModule

from ..allocator import retain_freed_memory
from ..backend import Program, PureBackend
from ..job import Job
from ..shapes.programs import NeedsStaticShapes
from . import inductor
from .compiler_logs import record_generated_code
from .dynamic_shapes.guard import GuardedBackend
from .dynamic_shapes.sizes import try_symbolic_sizes


class WholeStep(GuardedBackend, PureBackend):
    def __init__(self, job: Job) -> None:
        super().__init__(job)
        if job.device == "cuda" and job.has_variable_shapes:
            raise NeedsStaticShapes("a CUDA graph has fixed shapes")
        retain_freed_memory(job)
        with try_symbolic_sizes(job) as sizes, contextlib.ExitStack() as patches:
            patches.enter_context(inductor.configure_inductor(job))
            patches.enter_context(record_generated_code(job.report))
            graph, example = patches.enter_context(inductor.capture_with_passes(job, sizes, runs_python=True))
            if job.device == "cuda":
                move_graph(graph, example[0].device)
            if sizes:
                self.program = sizes.compile_graph(graph)
                self.guard = sizes.guard
            else:
                self.program = inductor.compile_static_graph(job, graph, example)
            if job.device == "cuda":
                self.program = CudaGraphProgram(self.program, example, job)
            # Inductor may defer a part of its work to the first call, which needs the patches too.
            if job.spec.shapes:  # they must not apply to the program of the next shape
                self.program(*example)
            else:
                self.patches.enter_context(patches.pop_all())


def move_graph(graph: GraphModule, device: torch.device) -> None:
    """Compute on `device` what the model computes on the CPU, as in `torch.rand(n).to(x.device)`.

    A CUDA graph cannot record that transfer, and would replay one value of a random scalar for ever.
    """
    for node in graph.graph.nodes:
        if node.op == "get_attr" and torch.is_tensor(constant := getattr(graph, node.target)):
            setattr(graph, node.target, constant.to(device))
        elif "device" in node.kwargs:
            node.update_kwarg("device", device)
            if "pin_memory" in node.kwargs:
                node.update_kwarg("pin_memory", False)
    graph.recompile()


def _copy_tensors(targets: Sequence[Tensor], sources: Sequence[Tensor]) -> None:
    """`_foreach_copy_` launches a kernel for each tensor, unless they all have one dtype."""
    for dtype in dict.fromkeys(target.dtype for target in targets):
        indices = [index for index, target in enumerate(targets) if target.dtype == dtype]
        torch._foreach_copy_([targets[index] for index in indices], [sources[index] for index in indices])


class CudaGraphProgram:
    """A pure step as a CUDA graph, which reads and writes fixed addresses."""

    # By the `id` of a job, whose shapes share the state's tensors: otherwise each switch would copy them.
    first_programs: ClassVar = weakref.WeakValueDictionary[int, "CudaGraphProgram"]()

    def __init__(self, program: Program, example: Sequence[Tensor], job: Job) -> None:
        changing_count = len(job.spec.changing_names)
        carried_count = len(job.spec.carried_names)
        self.job = job.parent or job  # the reference keeps its `id` unique
        self.state = list(example[:carried_count])
        self.state = self.first_programs.setdefault(id(self.job), self).state
        self.batch = list(example[carried_count:])
        example = [*self.state, *self.batch]
        self.graph = torch.cuda.CUDAGraph()
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            program(*example)  # autotuning and cuBLAS's initialization cannot be recorded
        # By default the recording fails if any thread calls CUDA, as a DataLoader's `pin_memory` does.
        with torch.cuda.graph(self.graph, stream=stream, capture_error_mode="thread_local"):
            outputs = program(*example)
            _copy_tensors(self.state[:changing_count], outputs)
        self.outputs = [*self.state[:changing_count], *outputs[changing_count:]]

    def __call__(self, *tensors: Tensor) -> Sequence[Tensor]:
        carried_count = len(self.state)
        if carried_count and tensors[0] is not self.state[0]:  # a state was loaded since the last step
            torch._foreach_copy_(self.state, list(tensors[:carried_count]))
        torch._foreach_copy_(self.batch, list(tensors[carried_count:]))
        self.graph.replay()
        return self.outputs
