"""The source of a step's uniform samples.

MegEngine 1.13 cannot restore a generator, a dump holds the seeds as constants, and a trace gives every random
layer the same numbers. It has no bitwise XOR and no exact integer product either, so it cannot hash a key.
"""

import numpy as np

from ..arrays import Array

SAMPLES_PREFIX = "samples"  # of the names of a dump's inputs
SAMPLES_WORKAROUND = (
    "Random layers: MegEngine 1.13 cannot restore a generator, so NumPy samples from a key in the state"
)


def create_generator(key: Array) -> np.random.Generator:
    return np.random.Generator(np.random.SFC64(key.item()))
