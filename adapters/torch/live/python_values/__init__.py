"""Finds the Python values that the user's step uses, to copy them for a build and to guard its program."""
