"""Widgets whose values are stored in the URL, so that a link shows what its sender saw, or else an error."""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Literal

import streamlit as st

from bench.analysis.recommendations import Start
from bench.analysis.results import BenchmarkResult
from bench.config import DEFAULT_STEPS
from bench.errors import UsageError
from dashboard.rendering import JOB_PARAMETERS, render_caption
from dashboard.step_count import parse_step_count

# By the field of BenchmarkKey, which is also the URL parameter.
FILTER_LABELS = {
    "workload": "Workload",
    "device": "Device",
    "batch_size": "Batch size",
    "precision": "Precision",
    "mode": "Mode",
}
URL_PARAMETERS = {
    *FILTER_LABELS,
    *JOB_PARAMETERS,
    *("run", "old_run", "backend", "machine", "file", "other", "other_run", "other_benchmark", "other_file"),
}
# What a change removes from the URL, since it was chosen in relation to the previous value.
DEPENDENT_PARAMETERS = {name: ["other_benchmark"] for name in FILTER_LABELS} | {
    "run": ["old_run", "other_run", "other_benchmark"]
}
CHANGED_PARAMETER = "changed parameter"  # in the session state, for the script run that follows the change
START_LABELS: dict[str, str] = {
    Start.COLD: "cold: it compiles first",
    Start.WARM: "warm: it was compiled before",
}
SAME = "the same"
NARROW_WIDTH_PX = 130
WIDTH_PX = 210
RUN_WIDTH_PX = 590


def _store_in_url(parameter: str, options: Sequence[str] | None = None) -> None:
    value = st.session_state[parameter]
    # After two quick changes, a browser may send a value that the first change removed from `options`.
    if options is None or value in options:
        stale_names = DEPENDENT_PARAMETERS.get(parameter, [])
        kept = {name: each for name, each in st.query_params.items() if name not in stale_names}
        st.query_params.from_dict(kept | {parameter: str(value)})
        st.session_state[CHANGED_PARAMETER] = parameter


def clear_changed_parameter() -> None:
    st.session_state.pop(CHANGED_PARAMETER, None)


def select_option[T](
    label: str,
    parameter: str,
    options: Mapping[str, T],
    default: str | None = None,
    format_option: Callable[[str], str] = str,
    width: int | Literal["stretch"] = WIDTH_PX,
    hides_only_option: bool = False,
) -> T:
    """Render a select box of the keys of `options`, and return the value of the selected key.

    Raise `UsageError` if the URL's `parameter` is not a key. If the user's change of another filter removed
    that key, reset `parameter` instead, and show a notice.
    """
    names = list(options)
    default = default or names[0]
    name = st.query_params.get(parameter, default)
    is_hidden = hides_only_option and len(names) == 1
    if name not in options and CHANGED_PARAMETER in st.session_state:
        del st.query_params[parameter]
        if not is_hidden:
            render_caption(f"This selection has no {parameter}={name}, so that was reset.")
        name = default
    is_missing = name not in options
    if is_missing or not is_hidden:
        st.session_state[parameter] = None if is_missing else name
        st.selectbox(
            label,
            names,
            index=None if is_missing else 0,
            format_func=format_option,
            key=parameter,
            on_change=_store_in_url,
            args=(parameter, names),
            width=width,
        )
    if is_missing:
        raise UsageError(f'there is no {parameter}={name} here. Choose another value under "{label}".')
    return options[name]


def select_run(label: str, parameter: str, labels: Mapping[str, str]) -> str:
    """Return a key of `labels`."""
    names = {name: name for name in labels}
    return select_option(label, parameter, names, format_option=labels.__getitem__, width=RUN_WIDTH_PX)


def select_job() -> tuple[int, Start]:
    """The steps are a text field, since Streamlit 1.69's integer field parses 5e6 as 5."""
    text = st.query_params.get("steps") or str(DEFAULT_STEPS)
    st.session_state["steps"] = text
    st.text_input(
        "Steps in your job", key="steps", on_change=_store_in_url, args=("steps",), width=NARROW_WIDTH_PX
    )
    starts = {start.value: start for start in Start}
    start = select_option("Start", "start", starts, format_option=START_LABELS.__getitem__)
    steps = parse_step_count(text)
    # A click on a download button commits the field, and would get the file of the previous number.
    edited_field = f".st-key-steps input:not([value={json.dumps(text, ensure_ascii=False)}])"
    st.html(f"<style>.stMain:has({edited_field}) .stDownloadButton {{ pointer-events: none }}</style>")
    return steps, start


def select_benchmark(results: list[BenchmarkResult]) -> BenchmarkResult:
    """Render a filter for each key field. Each offers the values that match the preceding filters."""
    for field, label in FILTER_LABELS.items():
        results_by_value: dict[str, list[BenchmarkResult]] = {}
        for result in results:
            results_by_value.setdefault(str(getattr(result.key, field)), []).append(result)
        is_workload = field == "workload"
        width = WIDTH_PX if is_workload else NARROW_WIDTH_PX
        results = select_option(
            label, field, results_by_value, width=width, hides_only_option=not is_workload
        )
    return results[0]
