"""Speedups, step times, startup times and memory."""

import altair as alt
import pandas as pd

from bench.analysis.chart_data import QUANTILES
from bench.reporting.cell_text import format_interval, format_speedup
from bench.storage.encoding import decode_cell_frame
from dashboard.charts.layout import (
    combine_layers,
    compute_labeled_height,
    compute_log_domain,
    compute_row_chart_height,
    create_log_axis,
    encode_rows,
    label_backends,
)
from dashboard.charts.styles import TEXT_COLOR, add_style_columns, encode_color, encode_dash, encode_shape


def _create_tooltip(column: str, title: str) -> alt.Tooltip:
    return alt.Tooltip(f"{column}:Q", format=".3~g", title=title)


def plot_speedups(cells: pd.DataFrame) -> alt.LayerChart:
    """Plot bars from the baseline to each cell, on a log scale, so that 2× and ½× are equally long."""
    records = decode_cell_frame(cells)
    data = add_style_columns(cells[["backend", "speedup", "speedup_low", "speedup_high"]]).assign(
        origin=1.0,
        label=[format_speedup(cell) for cell in records],
        interval=[format_interval(cell) for cell in records],
        label_position=cells[["speedup", "speedup_high"]].max(axis=1).clip(lower=1),
    )
    low, high = compute_log_domain([1, *data.speedup, *data.speedup_low, *data.label_position])
    label_padding = (high / low) ** 0.12
    axis = create_log_axis(f"speedup over {cells.baseline.iloc[0]}", (low, high * label_padding), unit="×")
    tooltip = [
        alt.Tooltip("backend:N"),
        alt.Tooltip("label:N", title="speedup"),
        alt.Tooltip("interval:N", title="95% interval"),
    ]
    row = alt.Chart().encode(y=encode_rows(), tooltip=tooltip)
    intervals = row.mark_rule(color=TEXT_COLOR, strokeWidth=1.5)
    labels = row.mark_text(align="left", dx=6, color=TEXT_COLOR)
    return combine_layers(
        row.mark_bar(height=14).encode(alt.X("speedup", **axis), encode_color(), x2="origin:Q"),
        intervals.encode(alt.X("speedup_low", **axis), x2="speedup_high:Q"),
        labels.encode(alt.X("label_position", **axis), text="label:N"),
        data=data,
        height=compute_row_chart_height(len(data)),
    )


def plot_distributions(quantiles: pd.DataFrame) -> alt.LayerChart:
    domain = compute_log_domain([*quantiles.p5, *quantiles.p95, *quantiles.step_ms])
    axis = create_log_axis("time per step, ms", domain)
    tooltip = [_create_tooltip("step_ms", "ms per step")]
    tooltip += [_create_tooltip(name, f"{name}, ms") for name in QUANTILES]
    row = alt.Chart().encode(y=encode_rows(), tooltip=["backend:N", *tooltip, "blocks:Q"])
    return combine_layers(
        row.mark_rule(strokeWidth=2).encode(alt.X("p5", **axis), encode_color(), x2="p95:Q"),
        row.mark_bar(height=12).encode(alt.X("p25", **axis), encode_color(), x2="p75:Q"),
        row.mark_tick(color=TEXT_COLOR, size=8, thickness=1, opacity=1).encode(alt.X("step_ms", **axis)),
        data=add_style_columns(quantiles),
        height=compute_row_chart_height(len(quantiles)),
    )


def plot_startup_against_step(cells: pd.DataFrame) -> alt.LayerChart:
    data = add_style_columns(cells[["backend", "step_ms", "cold_start_s"]])
    x_axis = create_log_axis("cold start: toolchain and compile, s", compute_log_domain(data.cold_start_s))
    y_axis = create_log_axis("time per step, ms", compute_log_domain(data.step_ms))
    x = alt.X("cold_start_s", **x_axis)
    tooltip = [_create_tooltip("cold_start_s", "cold start, s"), _create_tooltip("step_ms", "ms per step")]
    points = alt.Chart().mark_point(filled=True, size=90, opacity=1)
    height_px = compute_labeled_height(len(data))
    return combine_layers(
        *label_backends(data, x, "step_ms", y_axis, height_px),
        points.encode(
            x, alt.Y("step_ms", **y_axis), encode_color(), encode_shape(), tooltip=["backend:N", *tooltip]
        ),
        data=data,
        height=height_px,
    )


def plot_memory(cells: pd.DataFrame, column: str, location: str) -> alt.LayerChart:
    data = add_style_columns(cells[["backend", column]].dropna())
    scale = alt.Scale(domain=[0, 1.12 * data[column].max()], nice=False)
    x = alt.X(f"{column}:Q", title=f"peak memory {location}, MiB", scale=scale)
    row = alt.Chart().encode(x, y=encode_rows())
    labels = row.mark_text(align="left", dx=5, color=TEXT_COLOR)
    return combine_layers(
        row.mark_bar(height=14).encode(encode_color()),
        labels.encode(text=alt.Text(f"{column}:Q", format=",.0f")),
        data=data,
        height=compute_row_chart_height(len(data)),
    )


def plot_sweep(cells: pd.DataFrame, setting: str, values: list[str]) -> alt.LayerChart:
    """Plot the speedups of `cells` against their `value` of `setting`, in the order of `values`."""
    data = add_style_columns(cells[["backend", "value", "speedup", "speedup_low", "speedup_high"]])
    y_domain = compute_log_domain([*data.speedup, *data.speedup_low, *data.speedup_high])
    y_axis = create_log_axis(f"speedup over {cells.baseline.iloc[0]}", y_domain, unit="×")
    scale = alt.Scale(type="point", domain=values, padding=0.1)
    x = alt.X("value:O", title=setting, scale=scale, sort=values, axis=alt.Axis(labelAngle=0))
    y = alt.Y("speedup", **y_axis)
    line_ends = data.drop_duplicates("backend", keep="last")
    height_px = compute_labeled_height(len(line_ends))
    tooltip = ["backend:N", alt.Tooltip("value:O", title=setting), alt.Tooltip("speedup:Q", format=".3~g")]
    intervals = alt.Chart().mark_rule()
    points = alt.Chart().mark_point(filled=True, size=70, opacity=1)
    return combine_layers(
        alt.Chart().mark_line().encode(x, y, encode_color(), encode_dash(), detail="backend:N"),
        intervals.encode(x, alt.Y("speedup_low", **y_axis), encode_color(), y2="speedup_high:Q"),
        points.encode(x, y, encode_color(), encode_shape(), tooltip=tooltip),
        *label_backends(line_ends, x, "speedup", y_axis, height_px),
        data=data,
        height=height_px,
    )
