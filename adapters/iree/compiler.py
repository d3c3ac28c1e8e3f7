"""Compiles MLIR to a `.vmfb` file."""

import re
from dataclasses import dataclass

from iree.compiler import CompilerToolError, compile_str

from ..errors import CellError, Unsupported
from ..job import Job
from .runtime import SUFFIX


@dataclass(frozen=True)
class Target:
    flags: tuple[str, ...]
    retry_flag: str  # added for a second attempt, if the compiler fails
    retry_workaround: str


TARGETS = {
    "cpu": Target(
        flags=(
            "--iree-hal-target-device=local",
            "--iree-hal-local-target-device-backends=llvm-cpu",
            "--iree-llvmcpu-target-cpu=host",
            "--iree-opt-data-tiling",
        ),
        retry_flag="--iree-opt-data-tiling=false",
        retry_workaround="Data tiling: IREE 3.14 fails to compile this program with it, so it is turned off",
    ),
    "cuda": Target(
        # IREE 3.14 cannot compile for sm_90. The driver translates sm_80's PTX for any newer GPU.
        flags=("--iree-hal-target-device=cuda", "--iree-cuda-target=sm_80"),
        retry_flag="--iree-codegen-llvmgpu-use-reduction-vector-distribution=false",
        retry_workaround=(
            "Reductions: IREE 3.14's fast GPU code for them fails to compile here, so it is turned off"
        ),
    ),
}
# IREE 3.14 puts scalar arithmetic, such as each gradient's norm, into one dispatch. That fails at run time
# if it has more than 32 bindings, unless its outputs may share one.
SHARED_BINDINGS_FLAG = "--iree-stream-resource-alias-mutable-bindings"
MAX_CAUSE_CHARACTERS = 200


def compile_mlir(job: Job, source: bytes, dialect: str, is_retry: bool = False) -> None:
    """Compile `source` to `job.program_file`. If that fails, retry once with the target's `retry_flag`."""
    target = TARGETS[job.device]
    flags = [*target.flags, SHARED_BINDINGS_FLAG]
    if is_retry:
        flags.append(target.retry_flag)
    try:
        program = compile_str(source, input_type=dialect, extra_args=flags)
    except CompilerToolError as error:
        causes = re.findall(r"error: (.*)", str(error))
        legalization_errors = "\n".join(cause for cause in causes if cause.startswith("failed to legalize"))
        operators = sorted(set(re.findall(r"\b(?:aten|stablehlo)\.\w+", legalization_errors)))
        if operators:
            raise Unsupported(f"IREE's compiler cannot lower {', '.join(operators)}") from error
        if is_retry or "'torch." in legalization_errors:
            cause = causes[0][:MAX_CAUSE_CHARACTERS] if causes else "it named no cause"
            raise CellError(f"IREE's compiler failed: {cause}") from error
        compile_mlir(job, source, dialect, is_retry=True)
        job.workarounds.add(target.retry_workaround)
    else:
        job.program_file(SUFFIX).write_bytes(program)


def compile_stablehlo(job: Job) -> None:
    compile_mlir(job, job.lowered_file.read_bytes(), "stablehlo")
