"""One cell over time."""

import altair as alt
import pandas as pd

from dashboard.charts.layout import combine_layers
from dashboard.charts.styles import TEXT_COLOR, get_style

MIN_DENSE_RUNS = 100  # so many get small points, and one band in place of their intervals
# A verified cell has its backend's marker, and no backend has these.
STATE_SHAPES = {"noisy": "wedge", "mismatch": "M-1,-.6L-.6,-1L1,.6L.6,1ZM1,-.6L.6,-1L-1,.6L-.6,1Z"}


def plot_history(cells: pd.DataFrame, column: str, title: str) -> alt.LayerChart:
    """Plot `column` of the `cells` of one backend on one machine.

    A line joins only cells that are verified, are not noisy, and have the same workload file.
    """
    is_noisy = cells.noisy.eq(True) & (cells.status == "verified")
    data = cells[["run", "workload_hash", "changed", column, "speedup_low", "speedup_high"]].assign(
        state=cells.status.mask(is_noisy, "noisy"),
        # Milliseconds since 1970 need no parsing, and the scale below shows them in UTC, as run ids are.
        time=cells.time.dt.as_unit("ms").astype("int64"),
    )
    style = get_style(cells.backend.iloc[0])
    color = style.color
    x = alt.X(
        "time:T",
        title="time of the run, UTC",
        scale=alt.Scale(type="utc", padding=20),
        axis=alt.Axis(tickCount=4, format="%d %b %y, %H:%M", labelOverlap=True, labelSeparation=8),
    )
    y = alt.Y(f"{column}:Q", title=title)

    is_dense = len(data) >= MIN_DENSE_RUNS
    layers = []
    if (data.changed != "").any():
        changes = alt.Chart().mark_rule(color=TEXT_COLOR, strokeDash=[4, 3]).transform_filter("datum.changed")
        layers.append(changes.encode(x, tooltip="changed:N"))
    verified = alt.Chart().transform_filter("datum.state == 'verified'")
    layers.append(verified.mark_line(color=color, strokeWidth=1).encode(x, y, detail="workload_hash:N"))
    if column == "speedup":
        mark_intervals = verified.mark_area if is_dense else verified.mark_rule
        intervals = mark_intervals(color=color, opacity=0.4, aria=False).encode(detail="workload_hash:N")
        layers.append(intervals.encode(x, alt.Y("speedup_low:Q", title=title), y2="speedup_high:Q"))

    shapes = {"verified": style.shape} | STATE_SHAPES
    states = [state for state in shapes if (data.state == state).any()]
    shape_scale = alt.Scale(domain=states, range=[shapes[state] for state in states])
    shape = alt.Shape("state:N", scale=shape_scale, legend=alt.Legend(orient="top", title=None))
    point_size = 14 if is_dense else 60
    points = alt.Chart().mark_point(filled=True, color=color, size=point_size, opacity=1, aria=False)
    value_tooltip = alt.Tooltip(f"{column}:Q", title=title, format=".3~g")
    layers.append(points.encode(x, y, shape, tooltip=["run:N", value_tooltip, "state:N"]))
    return combine_layers(*layers, data=data, height=300)
