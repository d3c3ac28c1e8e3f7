"""Finds the Python state and the side effects that a trace would omit."""
