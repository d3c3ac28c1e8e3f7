"""The pages. Each renders its controls, and then the blocks of its view."""

import itertools
from collections.abc import Iterator

import streamlit as st

from bench.analysis import chart_data
from bench.analysis.history import add_time_and_machine
from bench.analysis.overview import build_overviews
from bench.analysis.recommendations import Start, find_obstacle, recommend_backend
from bench.analysis.results import BenchmarkResult
from bench.analysis.sweeps import find_sweeps
from bench.errors import UsageError
from bench.reporting.cell_text import format_machine
from bench.storage.records import CellRecord
from dashboard import controls
from dashboard.blocks import Block, Heading, Text
from dashboard.file_browser import render_file_browser
from dashboard.rendering import render_blocks, render_caption
from dashboard.selection import Selection
from dashboard.views import correctness, decide, faults, history, inspect, overview, runs, speed, sweeps
from dashboard.views.inspect import InspectedCell

MAX_SUGGESTED_RUNS = 5


def render_overview_page(selection: Selection) -> None:
    with selection.control_bar:
        steps, start = controls.select_job()
    for run_overview in build_overviews(selection.run):
        render_blocks(overview.build_winner(run_overview))
        render_blocks(_build_remedy(selection, run_overview.results, start))
        render_blocks(overview.build_tables(run_overview, steps, start))


def render_decide_page(selection: Selection) -> None:
    result = selection.select_benchmark()
    with selection.control_bar:
        steps, start = controls.select_job()
    recommendation = recommend_backend(result, steps, start)
    render_blocks(
        [
            *decide.build_recommendation(result, recommendation),
            *_build_remedy(selection, [result], start),
            *decide.build_costs(result, recommendation),
            *faults.build_fault_table([result]),
        ]
    )


def _build_remedy(selection: Selection, results: list[BenchmarkResult], start: Start) -> Iterator[Block]:
    if not (obstacles := {result: each for result in results if (each := find_obstacle(result, start))}):
        return
    yield from runs.build_remedy(obstacles, selection.state)
    answered_benchmarks = selection.archive.find_answered_benchmarks(selection.cache.signatures)
    answered_runs = list(itertools.islice(answered_benchmarks, MAX_SUGGESTED_RUNS))
    yield from runs.build_answered_runs(answered_runs)


def render_speed_page(selection: Selection) -> None:
    result = selection.select_benchmark()
    title = Text(f"{result.key.title}, on {format_machine(result.machine)}", "lead")
    render_blocks([title, *speed.build_charts(result)])
    render_blocks(
        [
            *sweeps.build_sweeps(result, find_sweeps(result, selection.run)),
            *speed.build_shapes(result),
            *speed.build_table(result),
        ]
    )


def render_correctness_page(selection: Selection) -> None:
    result = selection.select_benchmark()
    errors = chart_data.compute_check_errors(result)
    render_blocks([*correctness.build_summary(result, errors), *correctness.build_overview(result, errors)])
    first_mismatch = next((cell.backend for cell in result.cells if cell.status == "mismatch"), None)
    cell = _select_cell(result, default_backend=first_mismatch)
    render_blocks(
        [*correctness.build_cell_details(result, cell, errors), *correctness.build_notes(selection.run)]
    )


def render_inspect_page(selection: Selection) -> None:
    result = selection.select_benchmark()
    with selection.control_bar:
        inspected_cells = [InspectedCell(result, _select_cell(result))]
    with st.container(horizontal=True, vertical_alignment="bottom"):
        inspected_cells += _select_other_cells(selection, result)
    render_blocks(inspect.build_summary(inspected_cells))
    files = [inspected.list_files() for inspected in inspected_cells]
    shows_files_first = not inspected_cells[0].cell.is_verified  # for its log
    first_section, second_section = st.container(), st.container()
    with first_section if shows_files_first else second_section:
        columns = st.columns(len(inspected_cells), gap="medium")
        for index, inspected in enumerate(inspected_cells):
            with columns[index]:
                render_file_browser(("file", "other_file")[index], inspected.cell, files[index])
    with second_section if shows_files_first else first_section:
        render_blocks(
            [
                *inspect.build_operator_table(inspected_cells, files),
                *inspect.build_properties(inspected_cells),
            ]
        )


def _select_other_cells(selection: Selection, result: BenchmarkResult) -> list[InspectedCell]:
    """Return the cell for the second column, if there is one. By default it follows the first's filters."""
    backend_slot = st.container(width=controls.WIDTH_PX)
    benchmark_slot = st.container(width=controls.WIDTH_PX)
    run_name = controls.select_run("Of the run", "other_run", {"": controls.SAME} | selection.run_labels)
    run = selection.cache.load_run(run_name) if run_name else selection.run
    results = {each.key.title: each for each in run}
    if result.key.title in results:
        results = {controls.SAME: results[result.key.title]} | results
    with benchmark_slot:
        other = controls.select_option("Of the benchmark", "other_benchmark", results)
    with backend_slot:
        cell = controls.select_option("Beside it", "other", {"nothing": None} | other.cells_by_backend)
    return [InspectedCell(other, cell)] if cell else []


def render_history_page(selection: Selection) -> None:
    _render_run_comparison(selection)
    render_blocks([Heading("One cell over time")])
    with st.container(horizontal=True, vertical_alignment="bottom"):
        result = controls.select_benchmark(selection.run)
        all_cells = selection.archive.read_cells(selection.cache.signatures)
        cells = add_time_and_machine(result.select_rows(all_cells))
        backend_cells = cells[cells.backend == _select_cell(result).backend]
        if backend_cells.empty:
            raise UsageError("the run has just changed.")
        machines = {format_machine(machine): machine for machine in backend_cells.machine.unique()}
        machine = controls.select_option(
            "Machine",
            "machine",
            machines,
            default=format_machine(result.machine),
            width=controls.RUN_WIDTH_PX,
        )
    render_blocks(
        [
            *history.build_timeline(result, backend_cells[backend_cells.machine == machine], machine),
            *history.build_machine_matrix(result, cells),
        ]
    )
    if unreadable_runs := selection.archive.unreadable_runs:
        render_caption(f"Left out, as they cannot be read: {', '.join(sorted(unreadable_runs))}.")


def _render_run_comparison(selection: Selection) -> None:
    signatures = selection.cache.signatures
    if "old_run" not in st.query_params and (
        name := selection.archive.find_previous_run(signatures, selection.run)
    ):
        st.query_params["old_run"] = name
    labels = {name: label for name, label in selection.run_labels.items() if name != selection.run_name}
    with selection.control_bar:
        old_name = controls.select_run("Compared with", "old_run", {"": "nothing"} | labels)
    with st.container():
        if not old_name:
            render_caption(
                "To see what got slower or faster, choose a run that shares a benchmark with this one."
            )
            return
        try:
            comparison = selection.cache.compare_runs(old_name, selection.run_name)
        except UsageError as error:
            render_blocks([Text(f"There is no comparison: {error}")])
        else:
            render_blocks(history.build_comparison(comparison, selection.run))


def _select_cell(result: BenchmarkResult, default_backend: str | None = None) -> CellRecord:
    return controls.select_option("Backend", "backend", result.cells_by_backend, default_backend)


PAGES = {
    "Overview": render_overview_page,
    "Decide": render_decide_page,
    "Speed": render_speed_page,
    "Correctness": render_correctness_page,
    "Inspect": render_inspect_page,
    "History": render_history_page,
}
