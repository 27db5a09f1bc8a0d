"""`tf.nn`: activations and their losses."""

from __future__ import annotations

from typing import Any

import numpy as np

from tapec.tf.math import reduce_logsumexp, sigmoid, softplus, tanh
from tapec.tf.namespaces import refusing
from tapec.tf.tensors import alike, convert_to_tensor

__all__ = ["sigmoid", "softplus", "tanh"]
__getattr__ = refusing(__name__)


def relu(features: Any, name: Any = None) -> Any:
    x = convert_to_tensor(features)
    return np.where(x <= 0, 0, x)


def leaky_relu(features: Any, alpha: float = 0.2, name: Any = None) -> Any:
    x = convert_to_tensor(features)
    return np.where(x > 0, x, alpha * x)


def elu(features: Any, name: Any = None) -> Any:
    x = convert_to_tensor(features)
    return np.where(x > 0, x, np.expm1(np.where(x > 0, 0, x)))


def log_softmax(logits: Any, axis: int | None = None, name: Any = None) -> Any:
    x = convert_to_tensor(logits)
    return x - reduce_logsumexp(x, -1 if axis is None else axis, keepdims=True)


def softmax(logits: Any, axis: int | None = None, name: Any = None) -> Any:
    return np.exp(log_softmax(logits, axis))


def softmax_cross_entropy_with_logits(
    labels: Any, logits: Any, axis: int = -1, name: Any = None
) -> Any:
    logits, labels = alike(logits, labels)
    return -np.sum(labels * log_softmax(logits, axis), axis)


def sparse_softmax_cross_entropy_with_logits(labels: Any, logits: Any, name: Any = None) -> Any:
    chosen = convert_to_tensor(labels).numpy()[..., None]
    return -np.take_along_axis(log_softmax(logits), chosen, -1)[..., 0]


def sigmoid_cross_entropy_with_logits(labels: Any, logits: Any, name: Any = None) -> Any:
    logits, labels = alike(logits, labels)
    return softplus(logits) - logits * labels
