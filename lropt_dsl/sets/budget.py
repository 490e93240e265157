"""The budget set of Bertsimas and Sim."""

from itertools import combinations, product
from math import comb
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from lropt_dsl.arrays import Array, gather, number, summing
from lropt_dsl.sets.ball import Ball
from lropt_dsl.sets.directions import Constraints, Directions


class Budget(Ball):
    """The set `{center + radius * scale z : ||z||_inf <= 1, ||z||_1 <= gamma}`.

    At most `gamma` entries reach their extreme at once. `center` and `scale` are as for
    `NormBall`. The radius is 1 if a scale is given. With data and no scale, the scale is each
    entry's standard deviation, and the radius is calibrated to cover 95% of new rows.

    Examples:
        >>> Budget(1.5, center=[0, 0], scale=1).contains([[1, 0.5], [1, 1]])
        array([ True, False])
    """

    gamma: float

    def __init__(self, gamma: float, center: Any = None, scale: Any = None) -> None:
        gamma = number(gamma, "gamma", 0, 1e300)
        self._set(gamma=gamma)
        # With no budget the set is its center, which a zero scale says for any unit body.
        self._define(center, scale if gamma else 0.0, None if scale is None and gamma else 1.0)

    def structure(self) -> tuple[Any, ...]:
        return (*super().structure(), self.gamma)

    def gauge(self, z: Array) -> Array:
        return np.maximum(abs(z).max(axis=-1), abs(z).sum(axis=-1) / (self.gamma or 1))

    def unit_support(self, directions: Directions, constraints: Constraints) -> cp.Expression:
        # The sum of the gamma largest |a_j| is the least gamma t + sum_j max(|a_j| - t, 0).
        row, count = directions.row, directions.count
        if np.bincount(row).max() <= self.gamma:
            return directions.norms(1, constraints)
        sizes = directions.entries.magnitudes(constraints, sp.eye_array(len(row), format="csr"))
        threshold, excess = cp.Variable(count), cp.Variable(len(row))
        constraints += [threshold >= 0, excess >= 0, sizes <= excess + gather(threshold, row)]
        return self.gamma * threshold + summing(row, count) @ excess

    def unit_membership(self, z: cp.Expression, radius: Any) -> Constraints:
        return [cp.norm_inf(z) <= radius, cp.norm1(z) <= self.gamma * radius]

    def unit_maximizers(self, directions: Array) -> Array:
        rank = np.argsort(-abs(directions), axis=1).argsort(axis=1)
        return np.sign(directions) * np.clip(self.gamma - rank, 0, 1)

    def unit_vertices(self, dimension: int, limit: int) -> Array | None:
        full, rest = divmod(min(self.gamma, dimension), 1)
        moved = int(full) + (rest > 0)
        if comb(dimension, moved) * 2**moved * (moved if rest else 1) > limit:
            return None
        sizes = 1 - (1 - rest) * np.eye(moved) if rest else np.ones((1, moved))
        signed = (sizes[:, None] * list(product((-1, 1), repeat=moved))).reshape(-1, moved)
        axes = np.eye(dimension)
        return np.vstack([signed @ axes[list(c)] for c in combinations(range(dimension), moved)])
