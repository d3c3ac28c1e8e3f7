"""Total time against steps."""

import altair as alt
import numpy as np
import pandas as pd

from bench.analysis.recommendations import Option, Recommendation
from bench.reporting.formatting import format_count
from bench.reporting.recommendations import format_overtaking
from dashboard.charts.layout import combine_layers, compute_log_domain, create_log_axis, label_backends
from dashboard.charts.styles import TEXT_COLOR, add_style_columns, encode_color, encode_dash

HEIGHT_PX = 460
MAX_LINES = 6
POINTS_PER_LINE = 48


def plot_total_times(recommendation: Recommendation) -> alt.LayerChart:
    """Plot a line for the baseline and for each of the quickest backends."""
    baseline = recommendation.baseline
    alternatives = [option for option in recommendation.options if option != baseline]
    options = [baseline, *alternatives][:MAX_LINES]
    crossings = _build_crossings(options)
    job_steps = recommendation.steps
    low, high = compute_log_domain(
        [job_steps, job_steps / 10, *crossings.steps], lower_padding=2, upper_padding=3
    )
    x_domain = (max(low, 1), high)
    lines = pd.DataFrame(
        {
            "backend": option.backend,
            "steps": steps,
            "seconds": option.estimate_total_s(steps),
            "width": 4 if option == baseline else 1.8,
        }
        for option in options
        for steps in np.geomspace(*x_domain, POINTS_PER_LINE)
    )
    lines = add_style_columns(lines)
    y_domain = compute_log_domain(lines.seconds)
    line_ends = lines.drop_duplicates("backend", keep="last")
    job = pd.DataFrame({"steps": [job_steps], "label": f"your job: {format_count(job_steps, 'step')}"})

    x = alt.X("steps", **create_log_axis("steps", x_domain))
    y_axis = create_log_axis("total time, s", y_domain)
    y = alt.Y("seconds", **y_axis)
    width = alt.StrokeWidth("width:Q", scale=None)
    rings = alt.Chart(crossings).mark_point(color=TEXT_COLOR, size=70, opacity=1)
    return combine_layers(
        alt.Chart(job).mark_rule(color=TEXT_COLOR, opacity=0.5).encode(x=x),
        alt.Chart(job).mark_text(color=TEXT_COLOR, align="right", dx=30, y=-8).encode(x=x, text="label:N"),
        alt.Chart().mark_line().encode(x, y, encode_color(), encode_dash(), width, detail="backend:N"),
        *label_backends(line_ends, x, "seconds", y_axis, HEIGHT_PX),
        rings.encode(x, y, tooltip="crossing:N"),
        data=lines,
        height=HEIGHT_PX,
    )


def _build_crossings(options: list[Option]) -> pd.DataFrame:
    """Return the points at which `options` overtake the baseline."""
    rows = []
    for option in options:
        steps = option.overtakes_after
        if isinstance(steps, int) and steps > 0:
            label = f"{option.backend} overtakes after {format_overtaking(option)} steps"
            rows.append((steps, option.estimate_total_s(steps), label))
    crossings = pd.DataFrame(rows, columns=["steps", "seconds", "crossing"])
    return crossings.astype({"steps": float, "seconds": float})
