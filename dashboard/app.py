"""The script that Streamlit runs after every change. Its argument is the results directory."""

import sys
from pathlib import Path

import streamlit as st

from bench.errors import UsageError
from dashboard import controls
from dashboard.blocks import STYLESHEET, Code, Text
from dashboard.pages import PAGES
from dashboard.rendering import render_blocks
from dashboard.run_cache import RunCache
from dashboard.selection import select_run

POLL_INTERVAL_S = 2  # for new results
LAYOUT_STYLESHEET = Path(__file__).with_name("layout.css").read_text(encoding="utf-8")


def render_app(results_directory: Path) -> None:
    st.set_page_config(layout="wide")
    pages = [
        st.Page(lambda: None, title=title, url_path="home" if index == 0 else title.lower())
        for index, title in enumerate(PAGES)
    ]
    # Streamlit serves the first page only at `/`, so the path with its name needs a second page.
    first_page_alias = st.Page(lambda: None, title=pages[0].title, url_path=pages[0].title.lower())
    title = st.navigation([*pages, first_page_alias], position="hidden").title
    st.html(f"<style>{STYLESHEET}{LAYOUT_STYLESHEET}</style>")
    cache = RunCache.read(results_directory)
    navigation_bar = st.container(horizontal=True, vertical_alignment="center")
    with st.container():
        try:
            _render_page(title, cache)
        except (UsageError, OSError) as error:
            render_blocks([Text(f"This cannot be shown: {error}")])
    with navigation_bar:  # last, since rendering a page may change the URL
        st.markdown("**stepbench**", width="content")
        for page in pages:  # Streamlit's navigation menu would drop the filters from the URL
            st.page_link(page, query_params=st.query_params.to_dict())
    controls.clear_changed_parameter()
    st.fragment(_rerun_if_stale, run_every=POLL_INTERVAL_S)(cache)


def _render_page(title: str, cache: RunCache) -> None:
    if cache.error:
        raise cache.error
    if cache.signatures:
        PAGES[title](select_run(cache))
    else:
        message = (
            f"There are no runs in {cache.results_directory}. Start one, and it appears here as it goes:"
        )
        render_blocks([Text(message), Code("bench run --all")])


def _rerun_if_stale(cache: RunCache) -> None:
    if cache.is_stale():
        st.rerun()


render_app(Path(sys.argv[1]))
