"""Numbers, durations and lists as text."""

import math

import pytest

from bench.reporting import formatting


@pytest.mark.parametrize(
    ("formatter", "value", "expected"),
    [
        (formatting.format_loss, None, ""),
        (formatting.format_loss, 0.001234, "0.00123"),
        (formatting.format_loss, -150.2, "-150"),
        (formatting.format_loss, 3e20, "3.00e+20"),
        (formatting.format_number, 0.5, "0.500"),
        (formatting.format_number, 99.94, "99.9"),
        (formatting.format_number, 99.96, "100"),
        (formatting.format_number, 12345.6, "12346"),
        (formatting.format_number, None, ""),
        (formatting.format_number, math.nan, ""),
        (formatting.format_relative_error, 0.0, "0"),
        (formatting.format_relative_error, 1.2e-7, "1e-07"),
        (formatting.format_relative_error, math.inf, "inf"),
        (formatting.format_seconds, 9.876, "9.88 s"),
        (formatting.format_seconds, 10.4, "10 s"),
        (formatting.format_duration, 0.004, "0.00 s"),
        (formatting.format_duration, 119, "119 s"),
        (formatting.format_duration, 120, "2.00 min"),
        (formatting.format_duration, 3 * 86400, "3.00 days"),
        (formatting.join_words, [], ""),
        (formatting.join_words, ["a"], "a"),
        (formatting.join_words, ["a", "b", "c"], "a, b and c"),
        (formatting.strip_control_characters, "a\x1b[2J\n\x9bé", "a [2J  é"),
    ],
)
def test_formatter_output(formatter, value, expected):
    assert formatter(value) == expected


def test_small_interval_bound_has_two_digits():
    assert formatting.format_interval_bounds(0.09876, 0.1234) == "0.099–0.123"
