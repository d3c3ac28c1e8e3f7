"""The axes, label positions and layers that the charts share."""

import math
from collections.abc import Iterable
from typing import Any, Literal, TypedDict

import altair as alt
import pandas as pd
from altair.utils.schemapi import disable_debug_mode

from dashboard.charts.styles import TEXT_COLOR, encode_color, encode_shape

# In debug mode Altair validates every part of a chart as it is constructed, which is slower than drawing it.
disable_debug_mode()

ROW_HEIGHT_PX = 21
AXIS_HEIGHT_PX = 80
LABEL_HEIGHT_PX = 16
MIN_LABELED_HEIGHT_PX = 360
MARKER_OFFSET_PX = 20
PADDING_PX = {
    "left": 6,
    "right": 6,
    "top": 4,
    "bottom": 12,
}  # Vega underestimates the size of a rotated title

type Domain = tuple[float, float]


class LogAxis(TypedDict):
    """Keyword arguments of `alt.X` or `alt.Y`. Altair converts a dict much faster than its own objects."""

    title: str
    scale: dict[str, Any]
    axis: dict[str, Any]
    type: Literal["quantitative"]


def compute_log_domain(
    values: Iterable[float], lower_padding: float = 1.2, upper_padding: float = 1.2
) -> Domain:
    """Return a domain for the positive, finite `values`. Each padding is a factor."""
    plottable = [float(value) for value in values if 0 < value < math.inf] or [1.0]
    return min(plottable) / lower_padding, max(plottable) * upper_padding


def create_log_axis(title: str, domain: Domain, unit: str = "") -> LogAxis:
    axis = {
        "values": _compute_log_ticks(domain),
        "labelExpr": f"format(datum.value, ',~f') + '{unit}'",
        "labelOverlap": True,
        "labelSeparation": 4,
        "grid": True,
    }
    scale = {"type": "log", "domain": list(domain), "nice": False, "clamp": True}
    return LogAxis(title=f"{title} (log scale)", scale=scale, axis=axis, type="quantitative")


def _compute_log_ticks(domain: Domain) -> list[float]:
    low, high = domain
    mantissas: list[float]
    if high / low > 2000:
        mantissas = [1]
    elif high / low > 5:
        mantissas = [1, 2, 5]
    else:
        mantissas = [1, 1.2, 1.5, 2, 2.5, 3, 4, 5, 6, 8]
    exponents = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    ticks = [mantissa * 10.0**exponent for exponent in exponents for mantissa in mantissas]
    return [tick for tick in ticks if low <= tick <= high]


def encode_rows(field: str = "backend", order: list[str] | None = None) -> alt.Y:
    """Give each value of `field` a row, in `order` or else in the data's."""
    axis = alt.Axis(labelLimit=260, labelOverlap=False, labelFlush=False, ticks=False)
    return alt.Y(f"{field}:N", sort=order, title=None, axis=axis)


def compute_row_chart_height(row_count: int) -> int:
    return ROW_HEIGHT_PX * row_count + AXIS_HEIGHT_PX


def separate_labels(values: Iterable[float], domain: Domain, chart_height_px: int) -> list[float]:
    """Return a position near each of `values` on a log scale, such that no two labels overlap."""
    lower_bound, upper_bound = domain
    min_ratio = (upper_bound / lower_bound) ** (LABEL_HEIGHT_PX / (chart_height_px - AXIS_HEIGHT_PX))
    positions = list(values)
    ascending_indices = sorted(range(len(positions)), key=positions.__getitem__)
    for index in ascending_indices:
        positions[index] = max(positions[index], lower_bound)
        lower_bound = positions[index] * min_ratio
    for index in reversed(ascending_indices):
        positions[index] = min(positions[index], upper_bound)
        upper_bound = positions[index] / min_ratio
    return positions


def label_backends(
    points: pd.DataFrame, x: alt.X, column: str, y_axis: LogAxis, height_px: int
) -> list[alt.Chart]:
    """Name each backend to the right of the plot, with its marker and a line to its row of `points`."""
    low, high = y_axis["scale"]["domain"]
    data = points.assign(label_position=separate_labels(points[column], (low, high), height_px))
    chart = alt.Chart(data)
    y = alt.Y("label_position", **y_axis)
    marker_x = alt.value(alt.expr(f"width + {MARKER_OFFSET_PX}"))
    lines = chart.mark_rule(strokeWidth=0.7, opacity=0.5, aria=False)
    markers = chart.mark_point(filled=True, size=70, opacity=1, aria=False)
    return [
        lines.encode(x, alt.Y(column, **y_axis), encode_color(), x2=marker_x, y2="label_position:Q"),
        markers.encode(y, encode_color(), encode_shape(), x=marker_x),
        chart.mark_text(align="left", dx=9, color=TEXT_COLOR).encode(y, x=marker_x, text="backend:N"),
    ]


def compute_labeled_height(label_count: int) -> int:
    return max(MIN_LABELED_HEIGHT_PX, AXIS_HEIGHT_PX + LABEL_HEIGHT_PX * label_count)


def combine_layers(*layers: alt.Chart, data: pd.DataFrame, height: int) -> alt.LayerChart:
    """Superimpose `layers`. Each layer that was constructed without data uses `data`."""
    return alt.LayerChart(data=data, layer=list(layers), height=height, padding=PADDING_PX)
