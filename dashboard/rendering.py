"""Renders blocks in Streamlit. Text is passed as escaped HTML, since Streamlit parses strings as Markdown."""

import itertools
from collections.abc import Iterable

import streamlit as st

from dashboard.blocks import Block, Chart, Code, Heading, LinkContext, Row, Table, Text
from dashboard.downloads import Download

JOB_PARAMETERS = ("steps", "start")  # they apply to any run and benchmark


def render_blocks(blocks: Iterable[Block]) -> None:
    context = {name: st.query_params[name] for name in JOB_PARAMETERS if name in st.query_params}
    for is_prose, group in itertools.groupby(blocks, lambda block: isinstance(block, Text | Heading)):
        if is_prose:
            st.html("".join(block.to_html(context) for block in group if isinstance(block, Text | Heading)))
        else:
            for block in group:
                _render_block(block, context)


def render_caption(text: str) -> None:
    render_blocks([Text(text, "caption")])


def _render_block(block: Block, context: LinkContext) -> None:
    match block:
        case Row(columns, weights):
            for container, column in zip(
                st.columns(weights or len(columns), gap="medium"), columns, strict=True
            ):
                with container:
                    render_blocks(column)
        case Code(text, language):
            st.code(text, language=language, wrap_lines=True)
        case Chart(chart, download):
            st.vega_lite_chart(spec=chart.to_dict(validate=False), width="stretch")
            _render_download_button(download)
        case Table(download=download):
            st.html(block.to_html(context))
            _render_download_button(download)


def _render_download_button(download: Download | None) -> None:
    if download is None:
        return
    st.download_button(
        label=f"{download.name}.csv",
        data=download.encode,
        file_name=download.file_name,
        key=f"{download.name} of {download.result.key}",
        mime="text/csv",
        on_click="ignore",
        type="tertiary",
        icon=":material/download:",
    )
