"""Mixes of shapes, from sequence lengths."""

import numpy as np

from adapters.shapes.mix import find_shape_mix


def create_batch(length):
    return [np.zeros((2, length), np.float32)]


def create_shape_mix(lengths, accumulation_steps=1):
    return find_shape_mix(list(map(create_batch, lengths)), accumulation_steps)
