"""Reduces each framework's profile to one table of seconds by operator, and reads the traces of XLA."""

import csv
import gzip
import json
import re
import shutil
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

TABLE_FILE = "operators.csv"
TRACE_FILE = "trace.json.gz"
BETWEEN_OPERATORS = "(between operators)"
XLA_END_PREFIX = "end: "
XLA_CONTROL_FLOW = ("while", "call", "conditional")

Event = dict[str, Any]  # of a Chrome trace, whose times are in microseconds


@dataclass(frozen=True)
class Span:
    operator: str
    start_us: float
    end_us: float
    is_container: bool = False  # it has only the time in which no other operator runs


def write_operator_times(directory: Path, times: Iterable[tuple[str, float]]) -> None:
    """Write the sum of each operator's seconds, unless `times` is empty."""
    totals: dict[str, float] = defaultdict(float)
    for operator, seconds in times:
        totals[operator] += seconds
    if totals:
        with (directory / TABLE_FILE).open("w", encoding="utf-8", newline="") as stream:
            rows = sorted(totals.items(), key=lambda row: row[1], reverse=True)
            csv.writer(stream).writerows([("operator", "seconds"), *rows])


def attribute_time(spans: Iterable[Span]) -> Iterator[tuple[str, float]]:
    """Divide the elapsed time between the operators that are running, so that none counts twice."""
    boundaries = [
        (time, change, span) for span in spans for time, change in ((span.start_us, 1), (span.end_us, -1))
    ]
    boundaries.sort(key=lambda boundary: (boundary[0], -boundary[1]))
    running: Counter[Span] = Counter()
    for index, (time, change, span) in enumerate(boundaries[:-1]):
        running += Counter({span: change})  # drops a span that has ended
        innermost = [each for each in running if not each.is_container] or list(running)[-1:]
        operators = [each.operator for each in innermost] or [BETWEEN_OPERATORS]
        seconds = (boundaries[index + 1][0] - time) / 1e6
        yield from ((operator, seconds / len(operators)) for operator in operators)


def create_span(operator: str, event: Event) -> Span:
    return Span(operator, event["ts"], event["ts"] + event["dur"])


def summarize_xla_profile(directory: Path) -> None:
    """Leave only the trace and the table in `directory`. The profiler names its files after the host."""
    (trace,) = directory.glob("plugins/profile/*/*.trace.json.gz")
    events = json.loads(gzip.decompress(trace.rename(directory / TRACE_FILE).read_bytes()))["traceEvents"]
    shutil.rmtree(directory / "plugins")
    write_operator_times(directory, attribute_time(find_xla_spans(events)))


def find_xla_spans(events: list[Event]) -> Iterator[Span]:
    """On the CPU, an instruction's event may cover only its launch. A second event marks its end."""
    starts_us: dict[str, float] = {}
    for event in sorted((event for event in events if event.get("ph") == "X"), key=lambda event: event["ts"]):
        instruction = event["name"].removeprefix(XLA_END_PREFIX)
        if instruction == event["name"]:
            starts_us[instruction] = event["ts"]
        elif instruction in starts_us:
            operator = _format_instruction(instruction)
            yield Span(operator, starts_us.pop(instruction), event["ts"], operator in XLA_CONTROL_FLOW)


def _format_instruction(name: str) -> str:
    """Convert a name such as `copy_add_fusion.3.clone` or `wrapped_iota.1`."""
    name = name.partition(".")[0].removeprefix("wrapped_")
    if name == "ynn_fusion":
        return "YNNPACK kernel (product, convolution or sum)"
    if match := re.fullmatch(r"(.+)_fusion", name):
        return f"fused {match[1].replace('_', ', ')}"
    return "convolution" if name == "conv_general_dilated" else name.replace("_", "-")
