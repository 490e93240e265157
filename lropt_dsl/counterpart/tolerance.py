"""How far above zero a piece may be before it counts as violated, given the solver's error."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from lropt_dsl.arrays import Array
from lropt_dsl.counterpart.form import Form
from lropt_dsl.counterpart.numeric import Algebra, Plan, Point

SHARE = 1e-3  # The most that is allowed, as a share of how far the data moves a piece.
MARGIN = 30  # The bounds on the solver's error are about this many times its usual size.


class Probe:
    """A few rows of the data, on which to see how far some pieces move."""

    def __init__(self, pieces: Form, samples: Mapping[Any, Array]) -> None:
        count = max(map(len, samples.values()), default=1)
        chosen = [some := np.arange(0, count, max(1, count // 32))]
        for rows in samples.values():  # An entry with rare events must show one.
            still = np.flatnonzero(np.ptp(rows[some], axis=0) == 0)
            chosen.append(abs(rows[:, still] - rows[0, still]).argmax(axis=0))
        index, self.pieces = np.unique(np.concatenate(chosen)), pieces
        self.rows = {u: rows[None, index] for u, rows in samples.items()}
        self.deviation = {u: _deviation(v, 0 * v[:, 0]) for u, v in self.rows.items()}
        self.level = {
            u: np.maximum(np.sort(abs(v), axis=1)[:, len(index) // 2], self.deviation[u])
            for u, v in self.rows.items()
        }

    def __call__(
        self, point: Point, errors: Mapping[Any, Array], own: Mapping[Any, Array] | None = None
    ) -> tuple[Array, Array]:
        """For each instance and piece, its standard deviation and its tolerance.

        Args:
            point: The decisions.
            errors: A bound on the solver's error in each.
            own: Each instance's own realization, if it meets no other.
        """
        pieces, plan, nudged = self.pieces, point.evaluator.plan(self.pieces), point.nudged(errors)
        level = self.level if own is None else {u: abs(rows[:, 0]) for u, rows in own.items()}
        values, sizes = point.values(pieces, self.rows), abs(point.coefficients(pieces))
        noise, typical = point.uncertainties(pieces, nudged), _by_coefficient(plan, level, 1.0)
        error, clear = plan.totals(noise * typical), sizes > noise
        if any(block.width for block in plan.symbols):  # A nonlinear term passes errors on.
            with np.errstate(invalid="ignore"):
                moves = np.nan_to_num(abs(nudged.values(pieces, self.rows) - values), posinf=0)
            error = (
                np.maximum(error, moves.max(axis=1)) + 1e-7 * plan.totals(sizes * typical) + 1e-100
            )
        # A piece holds everywhere if it has no uncertainty, or has been set to zero.
        off = (plan.totals(1.0 * clear) == 0) | (plan.totals(1.0 * plan.symbol[None]) == 0)
        # Beside a large offset, the bound on the error can exceed all that the data does.
        sizes = np.where(clear, sizes, 0)
        slopes = np.where(plan.symbol > 0, sizes, 0)
        swing = plan.totals(slopes * _by_coefficient(plan, self.deviation, 0.0))
        swing = np.where(swing > 0, swing, plan.totals(sizes * typical))
        sway = _deviation(values, error / MARGIN)
        if own is not None:  # A context may explain nearly all of the movement.
            paired = point.values(pieces, own).swapaxes(0, 1)
            given = _deviation(paired, error.mean(axis=0, keepdims=True) / MARGIN)
            sway = np.where(given > 0, given, sway)
        moved = np.where(sway > 0, sway, np.where(swing > 0, swing, np.inf))
        spreads = np.where(np.isfinite(values), values, 0).std(axis=1)
        return spreads, np.where(off, np.inf, np.fmin(error, SHARE * moved))


def _by_coefficient(plan: Plan, numbers: Mapping[Any, Array], certain: float) -> Array:
    """For each coefficient, the number of the entry that it multiplies; 0 for a nonlinear term."""
    each = [numbers.get(block.expression, np.zeros((1, block.size))) for block in plan.symbols[1:]]
    return Algebra().join([np.full((1, 1), certain), *each])[:, plan.place]


def _deviation(values: Array, least: Array) -> Array:
    """Along axis 1, the median distance from the median, among those above `least`; or else 0."""
    values = np.sort(np.where(np.isfinite(values), values, 0), axis=1)  # Off a term's domain.
    count = values.shape[1]
    distances = np.sort(abs(values - values[:, [count // 2]]), axis=1)
    equal = (distances <= least[:, None]).sum(axis=1, keepdims=True)
    middle = np.take_along_axis(distances, (equal + count - 1) // 2, axis=1)
    return (middle * (equal < count))[:, 0]
