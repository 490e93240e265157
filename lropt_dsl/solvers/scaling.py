"""Units for a cone program in which its numbers are near 1.

Solvers stop on absolute tolerances and limit their own rescaling, so a model in micrograms or in
billions can come back "optimal" and wrong. The units found here do not depend on the model's own.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from lropt_dsl.arrays import Array, largest_by
from lropt_dsl.solvers.logarithms import logarithms
from lropt_dsl.solvers.program import Numbers, Pattern

COMFORTABLE = 300.0  # Rows and columns whose largest entries are within this factor of 1 stay.


@dataclass(frozen=True)
class Scaling:
    """Factors on the rows and the cost, and the unit of each variable."""

    rows: Array
    columns: Array
    cost: float
    origin: Array | None = None  # What the variables are measured from, if not from zero.

    def applied(self, pattern: Pattern, numbers: Numbers) -> Numbers:
        if self.origin is not None:
            numbers = numbers.measured_from(self.origin, pattern)
        columns, (i, j) = self.columns, pattern.upper
        return Numbers(
            numbers.A * self.rows[pattern.row] * columns[pattern.column],
            numbers.b * self.rows,
            numbers.P * self.cost * columns[i] * columns[j],
            numbers.q * self.cost * columns,
        )


def error_bounds(x: Array, scaling: Scaling | None) -> Array:
    """A generous bound on the error in each entry of a solution that was found in some units."""
    units = 1.0 if scaling is None else scaling.columns
    steps = abs(x if scaling is None or scaling.origin is None else x - scaling.origin) / units
    largest = steps.max(axis=-1, keepdims=True, initial=0)
    # An entry that should be zero is approached from inside, and so is the slowest to settle.
    return units * (np.where(steps < 1e-5, 1e-6, 1e-7) * np.maximum(steps, 1) + 1e-9 * largest)


def is_comfortable(pattern: Pattern, numbers: Numbers) -> bool:
    """Whether the program can be solved as it is."""
    sizes = abs(numbers.A)
    largest = [largest_by(pattern.row, sizes), largest_by(pattern.column, sizes)]
    cost = max(abs(numbers.q).max(initial=0), abs(numbers.P).max(initial=0))
    peaks = np.concatenate([*largest, [abs(numbers.b).max(initial=0), cost]])
    return bool(((peaks == 0) | ((peaks > 1 / COMFORTABLE) & (peaks < COMFORTABLE))).all())


def equilibrated(pattern: Pattern, numbers: Numbers, whole: Array | None = None) -> Scaling:
    """The powers of two nearest to `logarithms`, with a factor that brings the cost near 1."""
    rows, units, on_bounds = logarithms(pattern, numbers, pattern.groups(), whole)
    rows, units = 2 ** np.round(rows), 2 ** np.round(units)
    linear = abs(numbers.q * units)
    curved = abs(numbers.P) * units[pattern.upper[0]] * units[pattern.upper[1]]
    if on_bounds and (numbers.b >= 0).all() and linear.any() and curved.any():
        # Only loose bounds have spoken, and a quadratic cost may stop far short of them.
        shrink = 2 ** np.round(np.log2(min(1, linear.max() / curved.max())))
        rows, units = rows / shrink, units * shrink
        linear, curved = linear * shrink, curved * shrink**2
    costs = np.append(linear, curved)
    costs = costs[costs > 1e-9 * costs.max(initial=0)]
    cost = 2 ** -np.round(np.log2(costs).mean()) if len(costs) else 1.0
    return Scaling(_capped(pattern, numbers, rows), units, float(cost))


def magnified(
    pattern: Pattern, numbers: Numbers, scaling: Scaling | None, answer: Any
) -> Scaling | None:
    """Units in which a solution and its cost are near 1, if in the given ones they are tiny."""
    x, cost, origin = answer.x, answer.obj_val, None if scaling is None else scaling.origin
    extent = abs(x if scaling is None else x / scaling.columns).max(initial=0)
    size = max(abs(cost), float(abs(numbers.q) @ abs(x)))
    old = 1.0 if scaling is None else scaling.cost
    shrink = max(extent, 1e-6) if extent < 1e-2 else 1.0
    if shrink == 1 and not 0 < old * size < 1e-2:
        return None
    units = scaling or Scaling(np.ones_like(numbers.b), np.ones_like(numbers.q), 1.0)
    spanned = largest_by(pattern.row, abs(numbers.A * x[pattern.column]))
    # The cost is small beside the terms of the rows that bind, not just beside an unused penalty.
    binding = abs(answer.z[: len(spanned)])
    groups = pattern.groups()[: len(spanned)]
    stakes = largest_by(groups, spanned) @ largest_by(groups, binding) if len(spanned) else 0
    if shrink == 1 and old * size < 1e-4 and stakes > 1e3 * size:  # So solve for the correction.
        origin, shrink = x, max(old * size, 1e-5)
    factor = 1 / max(size, 1e-6 * (shrink**2 if origin is None else 1) / old) if size else old
    shifted = numbers if origin is None else numbers.measured_from(origin, pattern)
    rows, (entries, ends) = units.rows / shrink, pattern.triangles()
    if len(entries) and origin is not None:  # Bring each matrix's diagonal nearer to 1.
        diagonal = abs(rows * shifted.b)[entries[ends[0] == ends[1]]]
        rows[entries] /= np.sqrt(diagonal.clip(1e-3, 1e3))[ends].prod(axis=0)
    rows = _capped(pattern, shifted, rows)
    return Scaling(rows, units.columns * shrink, factor, origin)


def _capped(pattern: Pattern, numbers: Numbers, rows: Array) -> Array:
    """Row factors under which no bound is huge, since a loose one would set the tolerances."""
    groups = pattern.groups()
    offsets = largest_by(groups, np.nan_to_num(rows * abs(numbers.b), posinf=0))
    return rows / np.maximum(1, offsets[groups] / 2**10)
