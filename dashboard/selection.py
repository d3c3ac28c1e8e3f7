"""The bar at the top of every page, which selects a run and one of its benchmarks."""

import itertools
from dataclasses import dataclass

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from bench.analysis.archive import RECENT_RUN_COUNT, Archive, get_archive
from bench.analysis.results import BenchmarkResult
from bench.errors import UsageError
from bench.storage.run_state import RunState, read_run_state
from bench.storage.runs import find_newest_run
from dashboard import controls
from dashboard.blocks import Link, Text
from dashboard.rendering import render_blocks
from dashboard.run_cache import RunCache
from dashboard.views.runs import build_run_notices, format_run_label


@dataclass(frozen=True)
class Selection:
    cache: RunCache
    run_labels: dict[str, str]  # of all runs by name, newest first
    run: list[BenchmarkResult]
    state: RunState
    control_bar: DeltaGenerator  # to which a page adds its controls

    @property
    def run_name(self) -> str:
        return self.run[0].run_directory.name

    @property
    def archive(self) -> Archive:
        return get_archive(self.cache.results_directory)

    def select_benchmark(self) -> BenchmarkResult:
        with self.control_bar:
            return controls.select_benchmark(self.run)


def select_run(cache: RunCache) -> Selection:
    """Store the newest run in the URL if that names none, so that a copied link keeps its meaning."""
    control_bar = st.container(horizontal=True, vertical_alignment="bottom")
    notices = st.container()
    skipped_messages: list[str] = []
    run_directories = (cache.results_directory / name for name in cache.signatures)
    newest_run = find_newest_run(run_directories, skipped_messages.append)
    if newest_run:
        st.query_params.setdefault("run", newest_run.name)
    name = st.query_params.get("run")
    with notices:
        if unknown_parameters := sorted(set(st.query_params) - controls.URL_PARAMETERS):
            render_blocks([Text(f"Unknown URL parameters are ignored: {', '.join(unknown_parameters)}.")])
        if newest_run is None or name == newest_run.name:
            render_blocks(Text(message, "caption") for message in skipped_messages)
    if name is None:
        raise UsageError(f"no run in {cache.results_directory} can be read.")

    summaries = get_archive(cache.results_directory).read_summaries(cache.signatures, name)
    recent_names = {*itertools.islice(cache.signatures, RECENT_RUN_COUNT), name} & cache.signatures.keys()
    states = {each: read_run_state(cache.results_directory / each) for each in recent_names}
    labels = {
        each: format_run_label(each, summaries.get(each), states.get(each)) for each in cache.signatures
    }
    with control_bar:
        controls.select_run("Run", "run", labels)
    run = cache.load_run(name)
    newest_link = None
    if newest_run and newest_run.name != name:
        newest_link = Link(labels[newest_run.name], "", {"run": newest_run.name})
    with notices:
        render_blocks(build_run_notices(run, states[name], newest_link))
    return Selection(cache, labels, run, states[name], control_bar)
