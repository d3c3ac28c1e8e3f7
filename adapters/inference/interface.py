"""`interface.json`: how an adopted model is called, what it returns, and where its rows are."""

import json
from dataclasses import dataclass, field
from pathlib import Path

from ..codec import decode_value, encode_json
from .arguments import CallSignature, TensorType
from .outputs import OutputNode
from .rows import RowLayout

PREPARED_DIRECTORY = "prepared"
PROGRAM_DIRECTORY = "program"
INTERFACE_FILE = "interface.json"  # in `PREPARED_DIRECTORY`


@dataclass(frozen=True)
class Interface:
    call: CallSignature
    output_tree: OutputNode
    output_types: list[TensorType]
    omitted_outputs: list[str]  # the paths of those that are not tensors
    layout: RowLayout | None
    layout_blocker: str  # why there is no `layout`
    vocabulary_sizes: dict[str, int]  # by the path of each input whose every element indexes an embedding
    has_real_inputs: bool = False  # the warm-up batch is the user's, since the model raises on constants
    instruction_sets: list[str] = field(default_factory=list)  # of a program that has machine code
    retains_memory: bool = False  # the backend was timed with the settings of allocator.py

    def write(self, directory: Path) -> None:
        (directory / PREPARED_DIRECTORY / INTERFACE_FILE).write_text(encode_json(self))

    @classmethod
    def read(cls, directory: Path) -> "Interface":
        return decode_value(cls, json.loads((directory / PREPARED_DIRECTORY / INTERFACE_FILE).read_text()))
