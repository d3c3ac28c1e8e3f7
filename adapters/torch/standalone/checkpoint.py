"""A checkpoint of `train.py`: a safetensors file, in which one tensor of bytes holds the rest as JSON."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from ...standalone.errors import TrainingError
from ...standalone.output_files import write_atomically
from .step_loader import Position

METADATA_KEY = "stepbench_checkpoint"
FORMAT_VERSION = "1"  # the value of that key
JSON_TENSOR = "json"  # the metadata could not hold more than 100 MB


@dataclass(frozen=True)
class Checkpoint:
    step: int
    loss: float  # of that step
    position: Position
    limits: dict[str, int | None]  # the options `epochs` and `steps`
    state: dict[str, Any]  # from `TrainingState.capture`, as JSON data that refers to `tensors`
    tensors: dict[str, Tensor]


def read_checkpoint(file: Path) -> Checkpoint:
    if not file.is_file():
        raise TrainingError(f"Cannot resume from {file}: there is no such file.")
    try:
        with safetensors.safe_open(file, "pt") as reader:
            if (reader.metadata() or {}).get(METADATA_KEY) != FORMAT_VERSION:
                raise TrainingError(f"Cannot resume from {file}: this version of train.py did not write it.")
            tensors = {name: reader.get_tensor(name).clone() for name in reader.keys()}  # noqa: SIM118
        fields = json.loads(tensors.pop(JSON_TENSOR).numpy().tobytes())
    except (safetensors.SafetensorError, OSError, ValueError) as error:
        raise TrainingError(
            f"Cannot resume from {file}: it is truncated, or no checkpoint ({error})."
        ) from None
    return Checkpoint(**fields | {"position": Position(*fields["position"]), "tensors": tensors})


class CheckpointWriter:
    """Replaces only the checkpoint that this run has resumed or written."""

    def __init__(self, file: Path, resumed_file: Path | None) -> None:
        self.file = file
        self.replaceable_identity = _get_identity(resumed_file) if resumed_file else None

    def write(self, checkpoint: Checkpoint) -> None:
        fields = {name: value for name, value in vars(checkpoint).items() if name != "tensors"}
        content = torch.frombuffer(bytearray(json.dumps(fields), "ascii"), dtype=torch.uint8)
        tensors = checkpoint.tensors | {JSON_TENSOR: content}
        may_overwrite = _get_identity(self.file) == self.replaceable_identity
        try:
            with write_atomically(self.file, may_overwrite) as partial_file:
                safetensors.torch.save_file(tensors, partial_file, {METADATA_KEY: FORMAT_VERSION})
        except (safetensors.SafetensorError, OSError) as error:
            raise TrainingError(f"Cannot write {self.file}: {error}") from None
        self.replaceable_identity = _get_identity(self.file)


def _get_identity(file: Path) -> tuple[int, int] | None:
    return (file.stat().st_ino, file.stat().st_mtime_ns) if file.exists() else None
