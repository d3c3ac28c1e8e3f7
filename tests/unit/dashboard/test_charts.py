"""The charts have a style and a label for every backend of the registry."""

import itertools

import pandas as pd

from bench.registry import BACKENDS
from dashboard.charts.speed import plot_sweep
from dashboard.charts.styles import add_style_columns

CELLS = pd.DataFrame({"backend": list(BACKENDS)})


def test_each_backend_has_a_distinct_color_and_a_distinct_dash_or_marker():
    styles = add_style_columns(CELLS)
    assert styles.color.is_unique
    assert not styles.duplicated(["dash", "marker"]).any()


def test_style_does_not_depend_on_other_backends():
    styles = add_style_columns(CELLS)
    assert add_style_columns(CELLS[::-2]).equals(styles[::-2])


def test_labels_of_equally_fast_backends_are_separate_and_inside_the_chart():
    cells = CELLS.assign(baseline="base", value="8", speedup=1.0, speedup_low=0.5, speedup_high=2.0)
    labels = plot_sweep(cells, "batch size", ["8"]).layer[-1]
    low, high = labels.encoding.y.to_dict()["scale"]["domain"]
    positions = labels.data.label_position.sort_values()
    assert positions.between(low, high).all()
    assert min(upper / lower for lower, upper in itertools.pairwise(positions)) > 1.05
