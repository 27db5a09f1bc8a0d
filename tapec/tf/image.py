"""`tf.image`: two operations that compute their values and, as in TensorFlow, have no gradient."""

from __future__ import annotations

from typing import Any

import numpy as np

from tapec.tf.gradients import without_rule
from tapec.tf.namespaces import refusing

__getattr__ = refusing(__name__)


def adjust_contrast(images: Any, contrast_factor: Any) -> Any:

    def compute(pixels: Any, factor: Any) -> Any:
        mean = pixels.mean((-3, -2), keepdims=True)
        return mean + factor * (pixels - mean)

    return without_rule("AdjustContrastv2", compute, images, contrast_factor)


def adjust_saturation(image: Any, saturation_factor: Any, name: Any = None) -> Any:

    def compute(pixels: Any, factor: Any) -> Any:
        value, spread = pixels.max(-1, keepdims=True), np.ptp(pixels, -1, keepdims=True)
        scale = np.clip(factor, 0, value / np.where(spread > 0, spread, 1))
        return value - scale * (value - pixels)

    return without_rule("AdjustSaturation", compute, image, saturation_factor)
