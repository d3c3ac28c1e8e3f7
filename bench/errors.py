"""The error type for invalid input."""

import difflib
from collections.abc import Collection


class UsageError(Exception):
    """The user's input is invalid. The message gives the cause and the remedy."""


def build_unknown_name_error(kind: str, name: str, choices: Collection[str], **synonyms: str) -> UsageError:
    """Suggest the choice that is closest to `name` or to its entry in `synonyms`, or else list `choices`."""
    lowercase_name = name.lower()
    matches = difflib.get_close_matches(synonyms.get(lowercase_name, lowercase_name), choices, n=1)
    hint = f"Did you mean '{matches[0]}'?" if matches else f"Choose from: {', '.join(choices)}."
    return UsageError(f"unknown {kind} '{name}'. {hint}")
