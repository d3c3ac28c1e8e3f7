"""A script that parses its options at import, all with defaults. It must run as under plain Python."""

import argparse

import torch

BATCH_SIZE = 4


def model():
    return torch.nn.Linear(4, 2)


def data():
    return torch.randn(96, 4), torch.randint(2, (96,))


parser = argparse.ArgumentParser()
parser.add_argument("--lr", default=0.01)
arguments = parser.parse_args()
