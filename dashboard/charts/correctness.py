"""Loss curves, and errors against their tolerances."""

import altair as alt
import pandas as pd

from bench.analysis.mismatches import Diagnosis
from bench.storage.records import CellRecord
from dashboard.charts.layout import (
    AXIS_HEIGHT_PX,
    combine_layers,
    compute_log_domain,
    compute_row_chart_height,
    create_log_axis,
    encode_rows,
)
from dashboard.charts.styles import GRAY, TEXT_COLOR, add_style_columns, encode_color, get_style

# An error's `share` is its ratio to its tolerance. One outside these limits is drawn at the limit.
MIN_SHARE = 1e-4
MAX_SHARE = 1e2
TENSOR_ROW_HEIGHT_PX = 17
# By the values of the `verdict` column, which CSV files hold.
VERDICT_SYMBOLS = {"passed": "", "excused": "~", "failed": "✗"}
VERDICT_NAMES = {"passed": "passed", "excused": "waived", "failed": "failed"}


def plot_loss_curves(curve: pd.DataFrame, cell: CellRecord, reference_name: str) -> alt.LayerChart:
    """Plot the `loss` of `curve` over its `reference_loss`, for each `step`."""
    column_by_name = {reference_name: "reference_loss", cell.backend: "loss"}  # one entry if they are equal
    data = pd.concat(
        curve[["step"]].assign(loss=curve[column], curve=name) for name, column in column_by_name.items()
    )
    names = list(column_by_name)
    colors = [GRAY + "40", get_style(cell.backend).color]
    widths = [5, 1.5]
    legend = alt.Legend(orient="top", title=None, labelLimit=300)
    line = alt.Chart().mark_line(strokeJoin="round")
    return combine_layers(
        line.encode(
            alt.X("step:Q", title="training step (one optimizer update)"),
            alt.Y("loss:Q", title="training loss of the step", scale=alt.Scale(zero=False)),
            alt.Color("curve:N", scale=alt.Scale(domain=names, range=colors[-len(names) :]), legend=legend),
            alt.StrokeWidth(
                "curve:O", scale=alt.Scale(domain=names, range=widths[-len(names) :]), legend=legend
            ),
        ),
        data=data,
        height=380,
    )


def _prepare_errors(errors: pd.DataFrame) -> pd.DataFrame:
    return errors[["tensor", "step"]].assign(
        verdict=errors.verdict.map(VERDICT_NAMES),
        symbol=errors.verdict.map(VERDICT_SYMBOLS),
        share=errors.share.clip(MIN_SHARE, MAX_SHARE),
    )


def plot_worst_errors(errors: pd.DataFrame) -> alt.LayerChart:
    """Plot a bar for each row of `errors`, which has one row per backend."""
    data = add_style_columns(_prepare_errors(errors).assign(backend=errors.backend))
    labels = (data.symbol + " " + data.verdict).mask(errors.verdict == "passed", "")
    labels = labels.mask(
        (errors.status == "mismatch") & (errors.verdict != "failed"), "✗ failed another test"
    )
    data = data.assign(label=labels, origin=MIN_SHARE, limit=1.0)
    _, high = compute_log_domain([1, *data.share], upper_padding=10)
    axis = create_log_axis("largest error, in tolerances", (MIN_SHARE, high), unit="×")
    row = alt.Chart().encode(
        alt.X("share", **axis), y=encode_rows(), tooltip=["backend:N", "tensor:N", "step:Q"]
    )
    return combine_layers(
        row.mark_bar(height=14).encode(encode_color(), x2="origin:Q"),
        row.mark_text(align="left", dx=5, color=TEXT_COLOR).encode(text="label:N"),
        alt.Chart(data.head(1)).mark_rule(color=TEXT_COLOR, strokeDash=[4, 3]).encode(alt.X("limit", **axis)),
        data=data,
        height=compute_row_chart_height(len(data)),
    )


def plot_tensor_errors(
    errors: pd.DataFrame, tensors: list[str], diagnosis: Diagnosis | None
) -> alt.LayerChart:
    """Plot a grid with a row for each of `tensors`. `errors` has one row per tensor and step."""
    errors = errors[errors.tensor.isin(tensors)]
    is_first_wrong = diagnosis is not None and (errors.tensor == diagnosis.tensor) & (
        errors.step == diagnosis.step
    )
    data = _prepare_errors(errors).assign(
        error=errors.relative_error.map("{:.1e}".format),
        tolerance=errors.tolerance.map("{:.1e}".format),
        is_first_wrong=is_first_wrong,
    )
    # Gray darkens up to the tolerance, and a failure is red and has a cross.
    scale = alt.Scale(
        type="log",
        domain=[MIN_SHARE, 1, 1.001, MAX_SHARE],
        range=["#F2F2F2", "#707070", "#F4A582", "#D6604D"],
    )
    legend = alt.Legend(
        title="error, in tolerances",
        values=[1e-4, 1e-2, 1, 1e2],
        labelExpr="format(datum.value, '~f') + '×'",
        orient="top",
        gradientLength=240,
    )
    grid = alt.Chart().encode(
        alt.X("step:O", title="checked step", axis=alt.Axis(labelAngle=0)),
        encode_rows("tensor", tensors),
        tooltip=["tensor:N", "step:O", "error:N", "tolerance:N", "verdict:N"],
    )
    return combine_layers(
        grid.mark_rect().encode(alt.Color("share:Q", scale=scale, legend=legend)),
        grid.mark_text(color="black").encode(text="symbol:N").transform_filter("datum.symbol"),
        grid.mark_rect(fill=None, stroke=TEXT_COLOR, strokeWidth=2).transform_filter("datum.is_first_wrong"),
        data=data,
        height=TENSOR_ROW_HEIGHT_PX * data.tensor.nunique() + 2 * AXIS_HEIGHT_PX,
    )
