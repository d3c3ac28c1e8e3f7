"""`torch-aoti`: the whole step as an AOTInductor package."""

import contextlib
from pathlib import Path

import torch
from torch._inductor.cpp_builder import CppBuilder
from torch.utils import cpp_extension

from ..allocator import retain_freed_memory
from ..backend import PureBackend
from ..errors import Unavailable
from ..job import Job
from ..shapes.programs import supports_dynamic_shapes
from . import inductor
from .compiler_logs import record_generated_code
from .dynamic_shapes.guard import GuardedBackend, save_guard
from .dynamic_shapes.sizes import try_symbolic_sizes
from .passes.patching import get_patch_target, patch_attribute, patch_environment_variable

SUFFIX = ".pt2"


class _HeadersPrecompiled(BaseException):
    """Not an `Exception`, which Inductor would wrap in one of its own."""


def _compile_package(program: torch.export.ExportedProgram, file: Path) -> None:
    torch._inductor.aoti_compile_and_package(program, package_path=str(file))


def start_up(job: Job) -> None:
    """Precompile AOTInductor's headers, which differ from those of `torch.compile`.

    This stops before the C++ wrapper, which takes seconds to compile and which no later program reuses.
    """
    build = get_patch_target(CppBuilder, "build")

    def build_until_wrapper(builder: CppBuilder) -> None:
        if builder.get_target_file_path().endswith(".wrapper.o"):
            raise _HeadersPrecompiled
        build(builder)

    with inductor.configure_inductor(job):
        if job.device == "cuda" and cpp_extension.CUDA_HOME is None:
            raise Unavailable("AOTInductor needs the CUDA toolkit. Install it, or set CUDA_HOME to its path")
        program = torch.export.export(*inductor.create_trivial_graph(job.device))
        with (
            patch_attribute(CppBuilder, "build", build_until_wrapper),
            contextlib.suppress(_HeadersPrecompiled),
        ):
            _compile_package(program, job.workspace.toolchain_directory / "trivial.pt2")


@supports_dynamic_shapes
def save_program(job: Job) -> None:
    with (
        inductor.configure_inductor(job),
        record_generated_code(job.report),
        try_symbolic_sizes(job) as sizes,
        inductor.capture_with_passes(job, sizes) as (graph, example),
    ):
        export_graph = sizes.export_graph if sizes else torch.export.export
        _compile_package(export_graph(graph, example), job.program_file(SUFFIX))
        if sizes:
            sizes.collect_guards()
            save_guard(sizes.guard, job.program_file(SUFFIX))


class Package(GuardedBackend, PureBackend):
    def __init__(self, job: Job) -> None:
        super().__init__(job)
        retain_freed_memory(job)
        self.load_guard(job.program_file(SUFFIX))
        # The loader unpacks the package in TMPDIR, and a worker is killed before it cleans up.
        with patch_environment_variable("TMPDIR", str(job.cache_directory)):
            package = torch._inductor.aoti_load_package(str(job.program_file(SUFFIX)))
        # The package's `__call__` parses its signature from JSON at every call.
        self.program = lambda *tensors: package.loader.run(tensors)
