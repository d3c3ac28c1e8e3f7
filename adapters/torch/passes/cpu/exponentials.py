"""Inlines the exponentials of softmax and of the activations."""

import torch._inductor.config

from ...kernels import activations
from ..context import PassContext


def inline_exponentials(context: PassContext) -> None:
    context.decompositions.update(activations.create_decompositions())
    context.patches.install(torch._inductor.config.patch, activations.get_inductor_options())
