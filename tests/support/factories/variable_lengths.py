"""Variants of tests/cases/data/length_branch.py, and the results of planted/shapes/unseen_lengths.py."""

import re

from support.backends import create_planted_backend
from support.paths import find_workload


def write_length_branch(directory, lengths, condition="ids.shape[1] > 16"):
    source = find_workload("length_branch").read_text()
    file = directory / "length_branch.py"
    file.write_text(source.replace("[4, 5, 20]", str(lengths)).replace("ids.shape[1] > 16", condition))
    return file


def create_length_probe(like, class_name):
    return create_planted_backend(like, f"shapes.unseen_lengths:{class_name}")


def list_lengths(cell, outcome):
    return sorted(map(int, re.findall(rf"Length (\d+): {outcome}", cell.workarounds)))
