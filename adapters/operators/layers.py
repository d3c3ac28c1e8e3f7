"""Entries for products, norms, attention, dropout and cross entropy."""

import math
from collections.abc import Sequence

import numpy as np

from ..backend import Tensor
from . import batch_norm
from .reductions import Reductions

Results = list[Tensor | None]
REDUCTION_NONE, REDUCTION_MEAN = 0, 1  # ATen's values of `reduction`; any other is the sum


class Layers(Reductions):
    def mm(self, x: Tensor, mat2: Tensor) -> Tensor:
        return x @ mat2

    bmm = mm

    def linear(self, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        return x @ weight.T if bias is None else x @ weight.T + bias.astype("float32")

    # Norms

    def _standardize(self, x: Tensor, dim_count: int, eps: float) -> Tensor:
        """Standardize over the last `dim_count` dimensions."""
        dims = range(-dim_count, 0)
        centered = x - self.mean(x, dims, keepdim=True)
        return centered * self.rsqrt(self.mean(centered * centered, dims, keepdim=True) + eps)

    def layer_norm(
        self,
        x: Tensor,
        normalized_shape: Sequence[int],
        weight: Tensor | None = None,
        bias: Tensor | None = None,
        eps: float = 1e-5,
    ) -> Tensor:
        return _apply_affine(self._standardize(x, len(normalized_shape), eps), weight, bias, normalized_shape)

    def group_norm(
        self,
        x: Tensor,
        num_groups: int,
        weight: Tensor | None = None,
        bias: Tensor | None = None,
        eps: float = 1e-5,
    ) -> Tensor:
        output = self._standardize(x.reshape(x.shape[0], num_groups, -1), 1, eps).reshape(x.shape)
        return _apply_affine(output, weight, bias, _get_channel_shape(x))

    def _apply_batch_norm(
        self, x: Tensor, *tensors: Tensor | None, momentum: float, eps: float
    ) -> list[Tensor]:
        """Return the output in training mode, followed by any new running statistics."""
        return batch_norm.compose_batch_norm(x, *tensors, momentum=momentum, eps=eps)

    def native_batch_norm_legit_functional(
        self,
        x: Tensor,
        weight: Tensor | None,
        bias: Tensor | None,
        training: bool,
        momentum: float,
        eps: float,
        running_mean: Tensor = None,
        running_var: Tensor = None,
    ) -> Results:
        """Return the output, two results that only ATen's backward reads, and the running statistics."""
        running = [running_mean, running_var]
        if not training:
            return [
                *self.native_batch_norm_legit_no_training(x, weight, bias, running_mean, running_var, 0, eps),
                *running,
            ]
        output, *statistics = self._apply_batch_norm(x, weight, bias, *running, momentum=momentum, eps=eps)
        return [output, None, None, *statistics]

    native_batch_norm_legit = native_batch_norm_legit_functional

    def native_batch_norm_legit_no_training(
        self,
        x: Tensor,
        weight: Tensor | None,
        bias: Tensor | None,
        running_mean: Tensor,
        running_var: Tensor,
        momentum: float,
        eps: float,
    ) -> Results:
        mean = running_mean.reshape(_get_channel_shape(x))
        var = running_var.reshape(_get_channel_shape(x))
        return [batch_norm.normalize_centered(x - mean, var, weight, bias, eps), None, None]

    # Dropout and attention

    def _apply_dropout(self, x: Tensor, p: float) -> Tensor:
        return x * (self.rand(x.shape) >= p).astype(x.dtype) / (1 - p)

    def native_dropout(self, x: Tensor, p: float, train: bool | None) -> Results:
        if train is False or not p:
            return [x, None]
        return [x * 0 if p == 1 else self._apply_dropout(x, p), None]

    def scaled_dot_product_attention(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        attn_mask: Tensor | None = None,
        dropout_p: float = 0,
        is_causal: bool = False,
        scale: float | None = None,
    ) -> Tensor:
        scores = query @ self.xp.swapaxes(key, key.ndim - 1, key.ndim - 2)
        scores = scores.astype("float32") * (query.shape[-1] ** -0.5 if scale is None else scale)
        masked_score = self._to_tensor(-math.inf, scores)
        has_keys = None
        if is_causal:
            causal_mask = np.triu(np.full(scores.shape[-2:], -np.inf, np.float32), 1)
            scores = scores + self._create_constant(causal_mask)
        if attn_mask is not None:
            # A query that may attend to nothing gets zeros from PyTorch, where a softmax would give NaN.
            is_bool = attn_mask.dtype == np.bool_
            has_keys = self.any(attn_mask if is_bool else attn_mask > -math.inf, -1, keepdim=True)
            zero = self._to_tensor(0, scores)
            additive_mask = self.where(attn_mask, zero, masked_score) if is_bool else attn_mask
            scores = scores + self.where(has_keys, additive_mask, zero)
        weights = self.native_dropout(self.softmax(scores, -1), dropout_p, train=True)[0]
        output = self.to_copy(weights, value.dtype) @ value
        return output if has_keys is None else output * has_keys.astype(output.dtype)

    # Losses

    def nll_loss_forward(
        self, x: Tensor, target: Tensor, weight: Tensor | None, reduction: int, ignore_index: int
    ) -> list[Tensor]:
        """Return the loss and the total weight. Classes are the second dimension, or the only one."""
        is_counted = target != ignore_index
        dim = min(x.ndim - 1, 1)
        classes = target.astype("int32") * is_counted.astype("int32")
        scores = self.gather(x, dim, self.xp.expand_dims(classes, dim)).reshape(target.shape)
        weights = is_counted.astype(x.dtype)
        if weight is not None:
            weights = weights * weight[classes.reshape(-1)].reshape(target.shape)
        losses = self.where(is_counted, -scores * weights, weights)
        total = self.sum(weights)
        if reduction == REDUCTION_NONE:
            return [losses, total]
        return [self.sum(losses) / total if reduction == REDUCTION_MEAN else self.sum(losses), total]

    nll_loss2d_forward = nll_loss_forward


def _get_channel_shape(x: Tensor) -> list[int]:
    return [1, -1] + [1] * (x.ndim - 2)


def _apply_affine(x: Tensor, weight: Tensor | None, bias: Tensor | None, shape: Sequence[int]) -> Tensor:
    x = x if weight is None else x * weight.reshape(shape)
    return x if bias is None else x + bias.reshape(shape)
