"""Previews and downloads a cell's graphs, profile, log and saved program."""

from pathlib import Path

import streamlit as st

from bench.config import LOG_FILE
from bench.storage.records import CellRecord
from dashboard.blocks import Heading, Text
from dashboard.controls import select_option
from dashboard.rendering import render_blocks, render_caption

MAX_PREVIEW_BYTES = 100_000
PROFILE_PREFIX = "profile/"


def render_file_browser(parameter: str, cell: CellRecord, files: dict[str, Path]) -> None:
    """Render a select box of `files`, whose selection is stored in the URL's `parameter`."""
    if not files:
        render_blocks([Text(f"This run has no log, graph or program of {cell.backend}.")])
        return
    render_blocks([Heading(f"Files of {cell.backend}")])
    logs = [name for name in files if name.endswith(LOG_FILE)]
    default = logs[-1] if logs and not cell.is_verified else None  # the reference's, if that failed
    label = "Graphs, profile, log and saved program"
    name = select_option(label, parameter, {name: name for name in files}, default, width="stretch")
    file = files[name]
    size = file.stat().st_size
    st.download_button(
        label=f"Download ({size:,} bytes)",
        data=file.read_bytes,
        file_name=file.name,
        key=f"download {parameter}",
        on_click="ignore",
        icon=":material/download:",
    )
    if name not in logs and not name.startswith(PROFILE_PREFIX):
        render_caption("Programs and graphs can hold weights and data of the workload.")
    if size == 0:
        render_caption("This file is empty.")
    elif name not in logs and _is_binary(file):
        render_caption("This file is not text.")
    else:
        # The end of a log has the error, and the start of a graph has its arguments.
        _render_preview(file, size, shows_end=name in logs)
    if file.name.startswith(("trace.json", "trace-shape")):
        render_caption("It is a Chrome trace, which opens in Perfetto.")


def _is_binary(file: Path) -> bool:
    with file.open("rb") as stream:
        return b"\0" in stream.read(MAX_PREVIEW_BYTES)


def _render_preview(file: Path, size: int, shows_end: bool) -> None:
    with file.open("rb") as stream:
        if shows_end:
            stream.seek(max(size - MAX_PREVIEW_BYTES, 0))
        st.code(stream.read(MAX_PREVIEW_BYTES).decode(errors="replace"), language=None, height=420)
    if size > MAX_PREVIEW_BYTES:
        render_caption(f"These are its {'last' if shows_end else 'first'} {MAX_PREVIEW_BYTES:,} bytes.")
