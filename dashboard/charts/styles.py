"""A backend's color, dash pattern and marker, which depend on nothing but its name."""

from dataclasses import dataclass

import altair as alt
import pandas as pd

from bench.registry import BACKENDS

# They are far apart in Oklab, and show on both themes. In the registry's order, the backends that usually
# lead get the most different hues.
PALETTE = [
    *("#E69F00", "#2E75D4", "#AA7788", "#7744BB", "#009E73", "#99AA77", "#D53E3E", "#6688AA", "#99AACC"),
    *("#B05FD8", "#00BBBB", "#997700", "#FF77AA", "#775566", "#557755", "#DD9988", "#FF6600", "#BB1188"),
    *("#007700", "#994422", "#8888FF", "#00AAFF", "#995599", "#006688", "#DD88FF", "#DD44AA", "#77BB00"),
    "#009900",
]
# The two lengths are coprime, so backends with similar colors differ in at least one of these.
DASH_PATTERNS = [[1, 0], [7, 3], [2, 2], [9, 3, 2, 3]]
SHAPES = ["circle", "square", "triangle-up", "diamond", "triangle-down", "cross", "triangle-right"]
GRAY = "#888888"
TEXT_COLOR = "currentColor"  # that of the text around the chart, in either theme


@dataclass(frozen=True)
class Style:
    color: str = GRAY
    dash: int = 0  # an index of DASH_PATTERNS
    shape: str = SHAPES[0]


STYLES = {
    backend: Style(PALETTE[index % len(PALETTE)], index % len(DASH_PATTERNS), SHAPES[index % len(SHAPES)])
    for index, backend in enumerate(BACKENDS)
}


def get_style(backend: str) -> Style:
    return STYLES.get(backend, Style())


def add_style_columns(data: pd.DataFrame) -> pd.DataFrame:
    styles = list(map(get_style, data.backend))
    return data.assign(
        color=[style.color for style in styles],
        dash=[style.dash for style in styles],
        marker=[style.shape for style in styles],
    )


def encode_color() -> alt.Color:
    return alt.Color("color:N", scale=None)


def encode_shape() -> alt.Shape:
    return alt.Shape("marker:N", scale=None)


def encode_dash() -> alt.StrokeDash:
    scale = alt.Scale(domain=list(range(len(DASH_PATTERNS))), range=DASH_PATTERNS)
    return alt.StrokeDash("dash:N", scale=scale, legend=None)
