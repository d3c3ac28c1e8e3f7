"""Workload files with a PEP 723 block."""

import json

SMALL_WORKLOAD = """import torch
def model(): return torch.nn.Linear(4, 2)
def data(): return torch.randn(64, 4), torch.randint(2, (64,))
"""


def format_block(*dependencies, toml=""):
    lines = ["/// script", f"dependencies = {json.dumps(dependencies)}", *toml.splitlines(), "///"]
    return "".join(f"# {line}\n" for line in lines)
