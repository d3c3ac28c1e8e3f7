"""The elements of a page. rendering.py shows them in Streamlit, and report.py writes them to a file.

Every string is plain text, and is escaped when it is rendered.
"""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, Literal
from urllib.parse import urlencode

import pandas as pd

from bench.analysis.results import BenchmarkResult
from dashboard.downloads import Download

if TYPE_CHECKING:
    import altair as alt

STYLESHEET = Path(__file__).with_name("style.css").read_text(encoding="utf-8")

type Highlight = Literal["good", "bad", "marked"]  # classes in style.css
type Highlights = dict[tuple[int, int], Highlight]  # by row index and column index
type LinkContext = Mapping[str, str] | None  # the URL parameters that every link keeps; None for no links


@dataclass(frozen=True)
class Link:
    text: str
    page: str  # its path, which is empty for the first page
    parameters: Mapping[str, str]

    def to_html(self, context: LinkContext) -> str:
        if context is None:
            return escape(self.text)
        url = f"./{self.page}?{urlencode({**self.parameters, **context})}"
        return f'<a class="bench-link" href="{escape(url)}">{escape(self.text)}</a>'


def link_benchmark(text: str, page: str, result: BenchmarkResult, **parameters: str) -> Link:
    key = {name: str(value) for name, value in dataclasses.asdict(result.key).items()}
    return Link(text, page, {"run": result.run_directory.name, **key, **parameters})


@dataclass(frozen=True)
class Text:
    text: str
    style: Literal["plain", "lead", "caption"] = "plain"
    links: Sequence[Link] = ()  # they follow `text`

    def to_html(self, context: LinkContext) -> str:
        if self.links and context is None:
            return ""  # it only introduces them
        links = " · ".join(link.to_html(context) for link in self.links)
        return f'<p class="bench-{self.style}">{escape(self.text)} {links}</p>'


@dataclass(frozen=True)
class Heading:
    text: str
    caption: str = ""

    def to_html(self, context: LinkContext) -> str:
        caption = Text(self.caption, "caption").to_html(context) if self.caption else ""
        return f'<h3 class="bench-heading">{escape(self.text)}</h3>{caption}'


@dataclass(frozen=True)
class Code:
    text: str
    language: str | None = None

    def to_html(self, _: LinkContext) -> str:
        return f"<pre>{escape(self.text)}</pre>"


@dataclass(frozen=True)
class Chart:
    chart: alt.LayerChart
    download: Download | None = None  # offered if no table has the chart's data


@dataclass(frozen=True)
class DetailedEntry:
    """A table entry in bold, followed by a detail in smaller type."""

    text: str
    detail: str | Link


type Entry = str | Link | DetailedEntry | list[Link]


@dataclass(frozen=True)
class Table:
    entries: pd.DataFrame  # each an `Entry`
    download: Download | None = None
    numeric_columns: Sequence[str] = ()  # aligned right
    highlights: Highlights = field(default_factory=dict)
    max_columns: int | None = None  # further ones continue below, where the first column is repeated

    def to_html(self, context: LinkContext) -> str:
        column_count = len(self.entries.columns)
        batches = itertools.batched(range(1, column_count), self.max_columns or column_count, strict=False)
        tables = "".join(self._render_columns([0, *indices], context) for indices in batches)
        return f'<div class="bench-table">{tables}</div>'

    def _render_columns(self, indices: list[int], context: LinkContext) -> str:
        names = self.entries.columns
        alignments = {index: "number" if names[index] in self.numeric_columns else "" for index in indices}
        headers = "".join(f'<th class="{alignments[index]}">{escape(names[index])}</th>' for index in indices)
        rows = []
        for row_index, entries in enumerate(self.entries.to_numpy()):
            row = ""
            for index in indices:
                highlight = self.highlights.get((row_index, index), "")
                content = _render_entry(entries[index], context)
                row += f'<td class="{alignments[index]} {highlight}">{content}</td>'
            rows.append(f"<tr>{row}</tr>")
        return f"<table><thead><tr>{headers}</tr></thead><tbody>{''.join(rows)}</tbody></table>"


@dataclass(frozen=True)
class Row:
    """Columns of blocks, side by side if the window is wide enough."""

    columns: list[list[Block]]
    weights: Sequence[int] = ()  # the columns' relative widths, if they differ


type Block = Text | Heading | Code | Chart | Table | Row


def _render_entry(entry: Entry, context: LinkContext) -> str:
    match entry:
        case DetailedEntry(text, detail):
            return f"<b>{escape(text)}</b> <small>{_render_entry(detail, context)}</small>"
        case Link():
            return entry.to_html(context)
        case list():
            return ", ".join(link.to_html(context) for link in entry)
        case _:
            return escape(str(entry))
