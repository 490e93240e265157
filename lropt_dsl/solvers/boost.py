"""Rebalances the cones that stand for squares.

CVXPY writes `z'z <= t` as the cone `(t + 1, t - 1, 2 z)`, which compares t with 1. Far from unit
scale, rounding then loses one of the two. The same set is `(t / k + k, t / k - k, 2 z)` for any k.
"""

from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp

from lropt_dsl.arrays import Array
from lropt_dsl.solvers.scaling import Numbers, Pattern, equilibrated


@dataclass(frozen=True)
class Boost:
    """For some cones: the first row, the sign that makes `first + sign * next` constant, and k."""

    first: Array
    sign: Array
    factor: Array

    def mixed(self, vector: Array) -> Array:
        """The hyperbolic rotation, which is symmetric, on a vector with an entry for each row."""
        one, two, result = vector[self.first], self.sign * vector[self.first + 1], vector.copy()
        constant, moving = (one + two) * self.factor, (one - two) / self.factor
        result[self.first] = (constant + moving) / 2
        result[self.first + 1] = self.sign * (constant - moving) / 2
        return result

    def applied(self, pattern: Pattern, numbers: Numbers) -> Numbers:
        factors = np.ones(pattern.shape[0])
        factors[self.first] = factors[self.first + 1] = self.factor
        return replace(numbers, A=numbers.A / factors[pattern.row], b=self.mixed(numbers.b))

    def corrected(self, pattern: Pattern, numbers: Numbers, x: Array) -> "Boost | None":
        """The boost that balances the legs at a solution, if this one is far too large for it."""
        slack = numbers.measured_from(x, pattern).b
        one, two = slack[self.first], self.sign * slack[self.first + 1]
        ideal = np.sqrt(abs(one - two) / (2 * numbers.b[self.first]))
        ideal = np.maximum(ideal, np.minimum(1, self.factor / 1000))
        wrong = ideal < self.factor / 10
        return replace(self, factor=np.where(wrong, ideal, self.factor)) if wrong.any() else None


def squares(pattern: Pattern, numbers: Numbers) -> tuple[Array, Array]:
    """The first row and the sign of each cone that has a constant leg and a moving one."""
    sizes, cones = np.array(pattern.cones.soc, dtype=int), pattern.cones
    first = (cones.zero + cones.nonneg + sizes.cumsum() - sizes)[sizes > 2]
    first = first[(abs(numbers.b[first]) == abs(numbers.b[first + 1])) & (numbers.b[first] > 0)]
    if not len(first):
        return first, first
    A = sp.csr_array((numbers.A, (pattern.row, pattern.column)), pattern.shape)
    sign = np.sign(numbers.b[first + 1])
    left = abs(A[first] + sp.diags_array(sign) @ A[first + 1]).sum(axis=1)
    found = (left == 0) & (abs(A[first]).sum(axis=1) > 0)
    return first[found], sign[found]


def balanced(pattern: Pattern, numbers: Numbers) -> Boost | None:
    """The boost that puts each square's legs at the size that the other rows suggest for z."""
    first, sign = squares(pattern, numbers)
    if not len(first):
        return None
    legs = np.isin(np.arange(pattern.shape[0]), [first, first + 1])
    without = replace(numbers, A=numbers.A * ~legs[pattern.row], b=numbers.b * ~legs)
    if not without.b.any():
        return None
    factor = 2 ** np.round(
        -np.log2(equilibrated(pattern, without).rows[first] * 2 * numbers.b[first])
    )
    far = (factor > 30) | (factor < 1 / 30)
    return Boost(first[far], sign[far], factor[far]) if far.any() else None
