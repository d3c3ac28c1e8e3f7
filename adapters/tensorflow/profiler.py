"""Writes a Chrome trace from TensorFlow's profiler, whose own output only TensorBoard's plugin reads."""

import gzip
import json
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

import tensorflow as tf
from tensorflow.tsl.profiler.protobuf.xplane_pb2 import XSpace

from ..backend import Steps
from ..profiles import (
    TRACE_FILE,
    Event,
    Span,
    attribute_time,
    create_span,
    find_xla_spans,
    write_operator_times,
)

PICOSECONDS_PER_MICROSECOND = 1e6
# The event of an operator in eager mode or in a graph. Those of whole functions start with `__`.
OPERATOR_PATTERN = re.compile(r"(?:EagerLocalExecute: |[^:\s]+:)(?!__)_?(\w+)")


def write_profile(steps: Steps, directory: Path, has_operator_times: bool) -> None:
    """On a GPU an operator's event covers only its launch."""
    with tempfile.TemporaryDirectory() as output_directory:
        with tf.profiler.experimental.Profile(output_directory):
            steps()
        (profile_file,) = Path(output_directory).rglob("*.xplane.pb")
        space = XSpace.FromString(profile_file.read_bytes())
    events = list(_convert_events(space))
    with gzip.open(directory / TRACE_FILE, "wt", encoding="utf-8") as file:
        json.dump({"traceEvents": events}, file)
    if has_operator_times:
        write_operator_times(directory, attribute_time([*find_xla_spans(events), *_find_spans(events)]))


def _find_spans(events: list[Event]) -> Iterator[Span]:
    for event in events:
        if match := OPERATOR_PATTERN.fullmatch(event["name"]):
            yield create_span(match[1], event)


def _convert_events(space: XSpace) -> Iterator[Event]:
    """A plane is a device, which becomes a process, and a line is a thread or a stream."""
    for pid, plane in enumerate(space.planes):
        yield {"ph": "M", "name": "process_name", "pid": pid, "args": {"name": plane.name}}
        for tid, line in enumerate(plane.lines):
            yield {"ph": "M", "name": "thread_name", "pid": pid, "tid": tid, "args": {"name": line.name}}
            for event in line.events:
                yield {
                    "ph": "X",
                    "name": plane.event_metadata[event.metadata_id].name,
                    "pid": pid,
                    "tid": tid,
                    "ts": (line.timestamp_ns * 1000 + event.offset_ps) / PICOSECONDS_PER_MICROSECOND,
                    "dur": event.duration_ps / PICOSECONDS_PER_MICROSECOND,
                }
