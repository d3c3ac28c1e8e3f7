"""Reads the two formats of MegEngine's profiles."""

import json
from collections.abc import Iterator
from pathlib import Path

from ..profiles import Span


def read_graph_spans(file: Path) -> Iterator[Span]:
    """The profile of a graph has each operator's last execution."""
    profile = json.loads(file.read_text(encoding="utf-8"))
    for identifier, times_by_device in profile["profiler"]["device"].items():
        operator = profile["graph_exec"]["operator"][identifier]["type"]
        for seconds in times_by_device.values():
            yield Span(operator, seconds["kern"] * 1e6, seconds["end"] * 1e6)


def read_kernel_spans(file: Path) -> Iterator[Span]:
    """In the trace of eager mode, a kernel has an event for its start and one for its end."""
    starts_us = {}
    for event in json.loads(file.read_text(encoding="utf-8"))["traceEvents"]:
        if event.get("cat") == "Kernel" and event["ph"] == "B":
            starts_us[event["tid"]] = event["ts"]
        elif event.get("cat") == "Kernel" and event["ph"] == "E":
            yield Span(event["name"], starts_us[event["tid"]], event["ts"])
