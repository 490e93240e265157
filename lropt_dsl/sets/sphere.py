"""The largest value of a convex quadratic over the unit ball."""

import numpy as np

from lropt_dsl.arrays import Array


def farthest(curvatures: Array, gradients: Array) -> Array:
    """For each row g, the z of length 1 that maximizes `curvatures @ z**2 + 2 g @ z`.

    It is `g / (gaps + t)` for the t > 0 that gives length 1, where `gaps` are the curvatures'
    distances from the largest. If there is no such t, the steepest axis makes up the length.
    """
    top = curvatures.argmax()
    gaps, lengths = curvatures[top] - curvatures, np.linalg.norm(gradients, axis=1, keepdims=True)
    high = 2 * np.maximum(lengths, max(curvatures[top], 1e-140))
    low = 1e-13 * high
    for _ in range(50):
        middle = np.sqrt(low * high)
        short = np.linalg.norm(gradients / (gaps + middle), axis=1, keepdims=True) <= 1
        low, high = np.where(short, low, middle), np.where(short, middle, high)
    z = gradients / (gaps + high)
    rest = (z**2).sum(axis=1) - z[:, top] ** 2
    z[:, top] = np.copysign(np.sqrt(np.maximum(1 - rest, 0)), gradients[:, top])
    return z
