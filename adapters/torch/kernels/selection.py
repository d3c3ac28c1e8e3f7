"""Selects the fastest implementation of an operator by timing each on this machine.

Implementations round differently. A selection is stored, so that every later process computes the same bits.
"""

import contextlib
import functools
import hashlib
import json
import os
import re
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch._dispatch.python import no_python_dispatcher
from torch._inductor.codecache import write_atomic
from torch._inductor.runtime.cache_dir_utils import cache_dir
from torch.utils._python_dispatch import _disable_current_modes

DIRECTORY_VARIABLE = "STEPBENCH_KERNEL_CACHE"
LIBRARY_SETTINGS = ("ATEN_", "DNNL_", "ONEDNN_", "MKL_ENABLE_")  # prefixes of environment variables
MIN_SPEEDUP = 1.1  # over the default; a smaller one may be noise
MIN_ROUNDS = 3  # of which the first may compile
MIN_SECONDS = 0.04  # for the rounds after the first


def select_fastest(operator_name: str, candidates: Mapping[str, Callable[..., Any]], *args: Any) -> str:
    """Return a key of `candidates`, whose first is the default. Tensors in `args` may be fake."""
    if len(candidates) == 1:
        return next(iter(candidates))
    key = [*_describe_machine(), torch.get_num_threads(), operator_name, *candidates, *map(_describe, args)]
    file = _get_directory() / f"{hashlib.sha256(repr(key).encode()).hexdigest()}.json"
    if not file.exists():
        seconds = _time_candidates(candidates, args)
        default = next(iter(candidates))
        fastest = min(seconds, key=lambda name: seconds[name] / (MIN_SPEEDUP if name == default else 1))
        record = {"selected": fastest, "seconds": seconds, "key": key}
        write_atomic(str(file), json.dumps(record), encode_utf_8=True)
    return str(json.loads(file.read_text(encoding="utf-8"))["selected"])


def get_hint(size: Any) -> int:
    """Return a symbolic size's value in the example. A guard is needless where both branches are correct."""
    return int(size.node.hint if isinstance(size, torch.SymInt) else size)


def _get_directory() -> Path:
    """Where the user's cache is read-only, selections last as long as the compiled code."""
    with contextlib.suppress(OSError, RuntimeError):  # the latter without a home directory
        user_cache = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
        directory = Path(os.environ.get(DIRECTORY_VARIABLE) or Path(user_cache, "stepbench", "kernels"))
        directory.mkdir(parents=True, exist_ok=True)
        if os.access(directory, os.W_OK):
            return directory
    return Path(cache_dir())


@functools.cache
def _describe_machine() -> list[str]:
    first_processor = Path("/proc/cpuinfo").read_text().partition("\n\n")[0]
    identity = re.findall(
        r"^(?:model name|cpu family|model|CPU part)\s*: (.*)", first_processor, re.MULTILINE
    )
    settings = [f"{name}={value}" for name, value in os.environ.items() if name.startswith(LIBRARY_SETTINGS)]
    return [*identity, torch.backends.cpu.get_cpu_capability(), str(torch.__version__), *sorted(settings)]


def _describe(argument: Any) -> Any:
    if not isinstance(argument, Tensor):
        return argument
    return [list(map(get_hint, argument.shape)), list(map(get_hint, argument.stride()))]


def _time_candidates(candidates: Mapping[str, Callable[..., Any]], args: Sequence[Any]) -> dict[str, float]:
    """Return the shortest time of each. They alternate, so that other load affects all alike."""
    seconds = dict.fromkeys(candidates, float("inf"))
    descriptions = list(map(_describe, args))
    with _disable_current_modes(), torch._C.DisableTorchFunction(), no_python_dispatcher(), torch.no_grad():
        values = [
            _create_tensor(*description) if isinstance(argument, Tensor) else argument
            for argument, description in zip(args, descriptions, strict=True)
        ]
        round_count, deadline = 0, 0.0
        while round_count < MIN_ROUNDS or time.perf_counter() < deadline:
            for name, run_candidate in candidates.items():
                start_time = time.perf_counter()
                run_candidate(*values)
                seconds[name] = min(seconds[name], time.perf_counter() - start_time)
            round_count += 1
            deadline = deadline or time.perf_counter() + MIN_SECONDS
    return seconds


def _create_tensor(shape: Sequence[int], strides: Sequence[int]) -> Tensor:
    tensor = torch.empty_strided(shape, strides, dtype=torch.float32)
    tensor.untyped_storage().fill_(0x3C)  # each value is about 0.01
    return tensor
