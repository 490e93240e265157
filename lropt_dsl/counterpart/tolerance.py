"""How far above zero a piece may be before it counts as violated, given the solver's error."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from lropt_dsl.arrays import Array
from lropt_dsl.counterpart.form import Form
from lropt_dsl.counterpart.numeric import Point

TOLERANCE = 1e-4  # The most that is allowed, as a share of how far the data moves a piece.
NOISE = 1e-6  # Relative to the numbers beside it, anything less may be the solver's error.


class Probe:
    """A few rows of the data, on which to see how far some pieces move."""

    def __init__(self, pieces: Form, cost: Form, samples: Mapping[Any, Array]) -> None:
        self.pieces, self.cost = pieces, cost
        self.rows = {u: rows[None, :: max(1, len(rows) // 32)] for u, rows in samples.items()}
        self.level = {u: _median(abs(rows[0])) for u, rows in self.rows.items()}
        self.deviation = {u: _median(abs(v[0] - _median(v[0]))) for u, v in self.rows.items()}

    def __call__(self, point: Point, own: Array | None = None) -> tuple[Array, Array]:
        """For each instance and piece, its standard deviation and its tolerance.

        `own` has the values on each instance's own row. They vary only by what the contexts leave
        unexplained, which can be a tiny part of the whole.
        """
        plan, values = point.evaluator.plan(self.pieces), point.values(self.pieces, self.rows)
        values = np.where(np.isfinite(values), values, 0)  # Outside a term's domain.
        size = point.magnitudes(self.pieces, self.level)
        noise = NOISE * point.sizes(self.pieces, 1e-2)
        sway = _typical_deviation(values, 1e-13 * size)
        off = self._is_off(point, size, sway, noise)
        # On flat data, large terms can cancel and leave only noise to move the piece.
        each = [
            self.deviation.get(block.expression, np.zeros(block.size)) for block in plan.symbols
        ]
        slopes = np.where(plan.symbol > 0, abs(point.coefficients(self.pieces)), 0)
        swings = slopes * np.concatenate(each)[plan.place]
        sway = sway * (sway > NOISE * plan.totals(swings))
        if own is not None:
            given = _typical_deviation(own[None], 1e-13 * size.max(axis=0, keepdims=True))
            sway = np.minimum(sway, np.where(given > 0, given, np.inf))
        error = NOISE * size + plan.totals(noise * (plan.symbol == 0))
        allowed = np.where(sway > 0, np.minimum(TOLERANCE * sway, error), NOISE / 10 * size)
        return values.std(axis=1), np.where(off, np.inf, allowed)

    def _is_off(self, point: Point, size: Array, sway: Array, noise: Array) -> Array:
        """Which pieces hold everywhere, since they have no uncertainty or have been set to zero."""
        plan, sizes = point.evaluator.plan(self.pieces), point.sizes
        # The certain part must offset the noise in the rest, which large data magnifies.
        offset = NOISE * sizes(self.pieces) + 1e-2 * sizes(self.pieces, 1.0)
        clear = abs(point.coefficients(self.pieces)) > np.where(plan.symbol > 0, noise, offset)
        off = (plan.totals(1.0 * clear) == 0) | (plan.totals(1.0 * plan.symbol[None]) == 0)
        if (off & (sway > 0)).any():  # Unless small coefficients meet large uncertainty.
            cost = point.magnitudes(self.cost, self.level)
            largest = np.maximum(size.max(axis=1, keepdims=True), cost)
            off &= (sway <= NOISE * size) | (size <= NOISE * largest)
        return off


def _median(rows: Array) -> Array:
    return np.sort(rows, axis=0)[len(rows) // 2]


def _typical_deviation(values: Array, rounding: Array) -> Array:
    """The median distance from the median, among realizations that differ from it at all."""
    values = np.sort(np.where(np.isfinite(values), values, 0), axis=1)
    count = values.shape[1]
    distances = np.sort(abs(values - values[:, [count // 2]]), axis=1)
    equal = (distances <= rounding[:, None]).sum(axis=1, keepdims=True)
    middle = np.take_along_axis(distances, (equal + count - 1) // 2, axis=1)
    return (middle * (equal < count))[:, 0]
