"""Rebalances the cones that stand for squares, powers, quotients and logarithms.

Most say `first^alpha second^(1 - alpha) >= |body|`. CVXPY writes `z'z <= t` so, with the legs t
and 1, and far from unit scale rounding loses one of the two. The set stays the same when the legs
are multiplied by `k^(1 - alpha)` and `k^-alpha`, for any k. A second-order cone holds its legs as
their sum and their difference. `first >= second exp(body / second)` with a constant second leg is
the case alpha = 0, in which the body also gains `second log k`.
"""

from dataclasses import dataclass, replace

import numpy as np

from lropt_dsl.arrays import Array
from lropt_dsl.solvers.logarithms import Links, logarithms
from lropt_dsl.solvers.program import Numbers, Pattern
from lropt_dsl.solvers.scaling import Scaling, equilibrated

FAR = 10.0  # Legs within two to this power of each other are left as they are.


@dataclass(frozen=True)
class Legs:
    """The cones that have legs: second-order ones, then power cones, then exponential ones."""

    first: Array  # The row of each first leg.
    second: Array
    alpha: Array
    rotated: int  # How many are second-order cones.
    entry: Array  # A's nonzeros in their first rows. Each is followed by one in the next row.

    @staticmethod
    def of(pattern: Pattern, numbers: Numbers) -> "Legs | None":
        cones, row, sizes = pattern.cones, pattern.row, abs(numbers.A)
        if not (cones.soc or cones.p3d or cones.exp):
            return None
        lengths = np.array(cones.soc, dtype=int)
        tops = (cones.zero + cones.nonneg + lengths.cumsum() - lengths)[lengths > 2]
        twins = np.flatnonzero((sizes[:-1] == sizes[1:]) & (row[:-1] + 1 == row[1:]))
        twins = twins[pattern.column[twins] == pattern.column[twins + 1]]
        counts, paired = (np.bincount(r, minlength=pattern.shape[0]) for r in (row, row[twins]))
        tops = tops[(counts[tops] + counts[tops + 1] == 2 * paired[tops]) & (counts[tops] > 0)]
        if not (len(tops) or cones.p3d or cones.exp):
            return None
        end = pattern.shape[0] - sum(len(alphas) + 1 for alphas in cones.pnd)
        triples = np.arange(end - 3 * (cones.exp + len(cones.p3d)), end, 3)
        logs, powers = triples[: cones.exp], np.append(tops, triples[cones.exp :])
        logs = logs[counts[logs + 1] == 0]
        alpha = np.concatenate([np.full(len(tops), 0.5), cones.p3d, np.zeros(len(logs))])
        first, second = np.append(powers, logs + 2), np.append(powers, logs) + 1
        entry = twins[np.isin(row[twins], tops)]
        return Legs(first, second, alpha, len(tops), entry) if len(first) else None

    def turned(self, numbers: Numbers, factor: float) -> Numbers:
        """With sums and differences, times `factor`, in each second-order cone's first rows."""
        A, b = _turned(numbers.A, self.entry, factor), self.turned_rows(numbers.b, factor)
        return replace(numbers, A=A, b=b)

    def turned_rows(self, vector: Array, factor: float) -> Array:
        return _turned(vector, self.first[: self.rotated], factor)


def _turned(vector: Array, at: Array, factor: float) -> Array:
    one, two, result = vector[at], vector[at + 1], vector.copy()
    result[at], result[at + 1] = factor * (one + two), factor * (one - two)
    return result


@dataclass(frozen=True)
class Boost:
    """Each cone's k, as a base-2 logarithm, and the units of the variables that go with them."""

    legs: Legs
    tilt: Array
    units: Array

    def scaling(self, pattern: Pattern, numbers: Numbers) -> Scaling:
        """Units for the boosted program, in which a leg's coefficient could pass for noise."""
        rough = Scaling(np.ones(pattern.shape[0]), self.units, 1.0)
        found = equilibrated(pattern, rough.applied(pattern, self.applied(pattern, numbers)))
        return replace(found, columns=found.columns * self.units)

    def _factors(self, height: int) -> Array:
        factors, legs = np.ones(height), self.legs
        factors[legs.first] = 2 ** (self.tilt * (1 - legs.alpha))
        factors[legs.second] = 2 ** (-self.tilt * legs.alpha)
        return factors

    def _shifts(self) -> tuple[Array, Array]:
        """The row of each exponential cone's second leg, and its log k."""
        logs = self.legs.alpha == 0
        return self.legs.second[logs], np.log(2) * self.tilt[logs]

    def applied(self, pattern: Pattern, numbers: Numbers) -> Numbers:
        own, factors = self.legs.turned(numbers, 0.5), self._factors(pattern.shape[0])
        b, (second, shift) = own.b * factors, self._shifts()
        b[second - 1] += shift * b[second]
        return self.legs.turned(replace(own, A=own.A * factors[pattern.row], b=b), 1)

    def duals(self, boosted: Array) -> Array:
        """The program's own duals, by the transpose of the map that is applied to b."""
        own = self.legs.turned_rows(boosted, 0.5) * self._factors(len(boosted))
        second, shift = self._shifts()
        own[second] += shift * own[second - 1]
        return self.legs.turned_rows(own, 1)

    def corrected(self, pattern: Pattern, numbers: Numbers, x: Array) -> "Boost | None":
        """The boost that balances the legs at a solution, if this one is far from doing so."""
        legs, tilt, cost = self.legs, self.tilt, abs(numbers.cost(x, pattern))
        slack = abs(legs.turned(numbers, 0.5).measured_from(x, pattern).b) + 1e-300
        first, second = np.log2(slack[legs.first]), np.log2(slack[legs.second])
        # A leg of zero suggests no size. So a step is short, unless it undoes an earlier one.
        ideal = np.clip(second - first, np.minimum(tilt - 20, 0), np.maximum(tilt + 20, 0))
        # Unboosted, a small leg does harm only if the cost is as small, and a large one always.
        matters = (tilt != 0) | (np.maximum(first, second) > FAR) | (0 < cost < 1e-4)
        wrong = matters & (abs(ideal - tilt) > 7)
        tilt = np.where(wrong, 2 * np.round(ideal / 2), tilt)
        return replace(self, tilt=tilt) if wrong.any() else None


def balanced(pattern: Pattern, numbers: Numbers) -> Boost | None:
    """The boost that gives each cone's legs the size that the other rows suggest for its body."""
    if (legs := Legs.of(pattern, numbers)) is None:
        return None
    groups = pattern.groups()
    body = groups[legs.first]
    first, second = groups[-1] + 1 + np.arange(2 * len(body)).reshape(2, -1)
    groups[legs.first], groups[legs.second] = first, second
    weights = np.array([legs.alpha, 1 - legs.alpha, -np.ones(len(body))])
    links = Links(np.array([first, second, body]), weights)
    rows, units, _ = logarithms(pattern, legs.turned(numbers, 0.5), groups, links=links)
    tilt = 2 * np.round((rows[legs.first] - rows[legs.second]) / 2)
    return Boost(legs, tilt * (abs(tilt).max() >= FAR), 2 ** np.round(units))
