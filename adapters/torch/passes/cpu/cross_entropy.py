"""The gradient of cross entropy in one pass over the scores.

Autograd builds a matrix with one value in each row, and sums those rows for the gradient of the softmax.
"""

import torch
from torch import Tensor
from torch.nn import _reduction

from ..context import PassContext

aten = torch.ops.aten
LOSS_GRADIENTS = (aten.nll_loss_backward.default, aten.nll_loss2d_backward.default)


def fuse_cross_entropy_gradients(context: PassContext) -> None:
    graph = context.graph
    for node in graph.find_nodes(op="call_function", target=aten._log_softmax_backward_data.default):
        loss_grad, log_probabilities, dim, _ = node.args
        if loss_grad.target not in LOSS_GRADIENTS:
            continue
        grad, _, targets, class_weights, *options = loss_grad.args
        rank = node.meta["val"].ndim
        if class_weights is None and rank > 1 and dim % rank == 1:
            node.target = _compute_score_grad
            node.args = (grad, log_probabilities, targets, *options)
    graph.eliminate_dead_code()


def _compute_score_grad(
    grad: Tensor,
    log_probabilities: Tensor,
    targets: Tensor,
    reduction: int,
    ignored: int,
    target_count: Tensor,
) -> Tensor:
    if reduction == _reduction.get_enum("mean"):
        grad = grad / target_count
    scale = torch.where(targets != ignored, grad, 0).unsqueeze(1)
    class_count = log_probabilities.shape[1]
    classes = torch.arange(class_count, dtype=torch.int32).view(-1, *[1] * (targets.ndim - 1))
    probabilities = log_probabilities.exp()
    return torch.where(classes == targets.unsqueeze(1).int(), probabilities - 1, probabilities) * scale
