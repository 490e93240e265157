"""A cone program, as a pattern of nonzeros and the numbers in it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from lropt_dsl.arrays import Array


@dataclass(frozen=True)
class Pattern:
    """Where the nonzeros are in `min x'Px / 2 + q'x` subject to `b - A x` in some cones."""

    shape: tuple[int, int]
    row: Array  # Of A's nonzeros, which are ordered by column.
    column: Array
    upper: tuple[Array, Array]  # The same for P's upper triangle.
    cones: Any

    def matrix(self, entries: Array) -> sp.csr_array:
        """A, given its nonzeros."""
        return sp.csr_array((entries, (self.row, self.column)), self.shape)

    def triangles(self) -> tuple[Array, Array]:
        """The rows of the semidefinite cones, and each one's row and column in its matrix."""
        ends, start = [np.zeros((2, 0), dtype=int)], 0
        for order in self.cones.psd:
            ends.append(np.array(np.tril_indices(order)) + start)
            start += order
        both, first = np.hstack(ends), self.cones.zero + self.cones.nonneg + sum(self.cones.soc)
        return first + np.arange(both.shape[1]), both

    def groups(self) -> Array:
        """A label for each row. The rows of one cone must share a factor, and so share a label."""
        cones = self.cones
        sizes = [*cones.soc, *(n * (n + 1) // 2 for n in cones.psd)]
        sizes += [3] * (cones.exp + len(cones.p3d)) + [len(alphas) + 1 for alphas in cones.pnd]
        lengths = np.concatenate([np.ones(cones.zero + cones.nonneg), sizes]).astype(int)
        return np.arange(len(lengths)).repeat(lengths)


@dataclass(frozen=True)
class Numbers:
    """The nonzeros of A and P, and the vectors b and q."""

    A: Array
    b: Array
    P: Array
    q: Array

    def measured_from(self, x: Array, pattern: Pattern) -> "Numbers":
        """The program for a step away from x."""
        (i, j), (height, width) = pattern.upper, pattern.shape
        slack = self.b - np.bincount(pattern.row, self.A * x[pattern.column], height)
        bend = np.bincount(i, self.P * x[j], width) + np.bincount(
            j, self.P * x[i] * (i != j), width
        )
        return Numbers(self.A, slack, self.P, self.q + bend)

    def cost(self, x: Array, pattern: Pattern) -> float:
        i, j = pattern.upper
        return float(self.q @ x + (self.P * x[i] * x[j]) @ np.where(i == j, 0.5, 1))
