"""Parses the number of steps that a user types."""

import re
from decimal import Decimal

from bench.config import MAX_STEPS
from bench.errors import UsageError

NUMBER_PATTERN = re.compile(r"(\d+|\d{1,3}([,_ ]\d{3})+)(\.\d+)?([eE]\+?\d{1,2})?")


def parse_step_count(text: str) -> int:
    if NUMBER_PATTERN.fullmatch(text.strip()):
        count = Decimal(re.sub(r"[,_\s]", "", text))
        if 1 <= count <= MAX_STEPS and count == int(count):
            return int(count)
    raise UsageError(
        f"steps must be an integer from 1 to {MAX_STEPS:,}, such as 5000000 or 5e6, not '{text}'."
    )
