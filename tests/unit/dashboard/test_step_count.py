"""The notations that the dashboard accepts for a number of steps."""

import re

import pytest

from bench.errors import UsageError
from dashboard.step_count import parse_step_count


@pytest.mark.parametrize("text", ["5000000", "5e6", "0.5E+7", "5,000,000", "5_000_000", " 5 000 000 "])
def test_step_count_notations(text):
    assert parse_step_count(text) == 5_000_000


@pytest.mark.parametrize("text", ["0", "-5", "2.5", "5,5", "5M", "1e13", "1e999999999", "nan", "5.000.000"])
def test_invalid_step_count_is_rejected(text):
    with pytest.raises(UsageError, match=re.escape(f"not '{text}'")):
        parse_step_count(text)
