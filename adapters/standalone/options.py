"""The command line of an adopted `train.py`."""

import argparse
import os
from dataclasses import dataclass
from pathlib import Path

from .output_files import get_checkpoint_file, get_globals_file


@dataclass(frozen=True)
class Options:
    """Paths are absolute, since training runs in the workload's directory."""

    epochs: int | None
    steps: int | None
    output: Path
    losses: Path | None
    checkpoint_every: int | None
    evaluate_every: int | None
    resume: Path | None


def parse_options(description: str) -> Options:
    parser = argparse.ArgumentParser(description=description)
    add = parser.add_argument
    add("--epochs", type=_parse_count, metavar="N", help="default: 1, or as many as --steps takes")
    add("--steps", type=_parse_count, metavar="N", help="stop after this many updates")
    add("-o", "--output", type=_parse_output_file, default="weights.npz", metavar="FILE", help="the weights")
    add("--losses", type=_parse_output_file, metavar="FILE", help="write each step's loss, as CSV")
    add("--checkpoint-every", type=_parse_count, metavar="STEPS", help="default: every 5 minutes")
    add("--evaluate-every", type=_parse_count, metavar="STEPS", help="default: every 30 seconds")
    add(
        "--resume",
        type=lambda text: Path(text).absolute(),
        metavar="CHECKPOINT",
        help="continue that run, up to its --epochs and --steps unless you give others",
    )
    options = Options(**vars(parser.parse_args()))
    output, resume = options.output.resolve(), options.resume and options.resume.resolve()
    if output == resume:
        parser.error("--output and --resume must be different files")
    used_files = (output, get_globals_file(output), get_checkpoint_file(output), resume)
    if options.losses and options.losses.resolve() in used_files:
        parser.error("--losses must be a different file from the weights and the checkpoint")
    return options


def _parse_count(text: str) -> int:
    if not (text.isdecimal() and int(text)):
        raise argparse.ArgumentTypeError(f"must be an integer of at least 1, not {text}")
    return int(text)


def _parse_output_file(text: str) -> Path:
    file = Path(text).absolute()
    if file.is_dir() or not (file.parent.is_dir() and os.access(file.parent, os.W_OK)):
        raise argparse.ArgumentTypeError(f"{file} is not a file in a writable directory")
    return file
