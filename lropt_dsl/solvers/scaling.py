"""Units for a cone program in which its numbers are near 1.

Solvers stop on absolute tolerances and limit their own rescaling, so a model in micrograms or in
billions can come back "optimal" and wrong. The units found here do not depend on the model's own.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from lropt_dsl.arrays import Array

COMFORTABLE = 300.0  # Rows and columns whose largest entries are within this factor of 1 stay.
SWEEPS, RELAXATION = 40, 1.6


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
    return units * (1e-6 * np.maximum(steps, 1) + 1e-8 * largest)


def is_comfortable(pattern: Pattern, numbers: Numbers) -> bool:
    """Whether the program can be solved as it is."""
    sizes = abs(numbers.A)
    largest = [_largest(pattern.row, sizes), _largest(pattern.column, sizes)]
    cost = max(abs(numbers.q).max(initial=0), abs(numbers.P).max(initial=0))
    peaks = np.concatenate([*largest, [abs(numbers.b).max(initial=0), cost]])
    return bool(((peaks == 0) | ((peaks > 1 / COMFORTABLE) & (peaks < COMFORTABLE))).all())


@dataclass(frozen=True)
class Links:
    """Triples of row labels, by columns, whose logarithms have a weighted sum of zero."""

    labels: Array
    weights: Array


def logarithms(
    pattern: Pattern,
    numbers: Numbers,
    groups: Array,
    whole: Array | None = None,
    links: Links | None = None,
) -> tuple[Array, Array, bool]:
    """Factors that bring the geometric mean of each row and column of [A, b] near 1.

    The variables listed in `whole` are integers, and so keep their unit as the 1 beside b does.

    Returns:
        The base-2 logarithm of the factor on each row and on each variable, and whether
        they rest on bounds alone.
    """
    # A semidefinite matrix takes a factor for each of its rows and columns: D X D.
    width, (entries, ends) = pattern.shape[1], pattern.triangles()
    labels, halves = (
        groups.max(initial=-1) + 1 + np.arange(len(entries)),
        np.zeros(sum(pattern.cones.psd)),
    )
    groups = groups.copy()
    groups[entries] = labels
    row, column, size = groups[pattern.row], pattern.column, abs(numbers.A)
    # Rounding noise says nothing about units. Nor does a bound, which may be very loose.
    offsets = _largest(groups, abs(numbers.b))
    share = size / (_largest(column, size)[column] + 1e-300)
    residue = (_largest(row, share)[row] < 2e-15) & (offsets[row] <= 2e-15 * offsets.max(initial=0))
    real = ~residue & ((share > 1e-13) | (size > 1e-13 * _largest(row, size)[row]))
    row, column, size = row[real], column[real], size[real]
    lengths, constant = np.bincount(row, minlength=len(offsets)), np.zeros(len(offsets), dtype=bool)
    if links is not None:
        constant[links.labels] = (lengths[links.labels] == 0) & (offsets[links.labels] > 0)
    bounds = lengths <= 1
    given = (offsets > 1e-13 * offsets[~bounds].max(initial=0)) & np.isfinite(offsets) & ~constant
    on_bounds = not (given & ~bounds).any()
    telling = np.flatnonzero(constant | (given if on_bounds else given & ~bounds))
    row, column = np.append(row, telling), np.append(column, np.full(len(telling), width))
    whole = column[:0] if whole is None else whole
    column[np.isin(column, whole)] = width
    logs = np.log2(np.append(size, offsets[telling]))
    rows, columns = np.zeros(len(offsets)), np.zeros(width + 1)
    per_row = np.maximum(np.bincount(row, minlength=len(rows)), 1)
    per_column = np.maximum(np.bincount(column, minlength=width + 1), 1)
    # Least squares, by successive over-relaxation. A size is slow to travel along a chain of links.
    for _ in range(SWEEPS if links is None else 10 * SWEEPS):
        best = -np.bincount(row, logs + columns[column], len(rows)) / per_row
        if links is not None:
            slopes = links.weights / per_row[links.labels]
            excess = (links.weights * best[links.labels]).sum(axis=0)
            best[links.labels] -= slopes * excess / (slopes * links.weights).sum(axis=0)
        if len(labels):
            weights = np.bincount(row, minlength=len(rows))[labels] + 1e-9
            misses = weights * (best[labels] - halves[ends].sum(axis=0))
            pulls, totals = (np.bincount(ends.ravel(), np.tile(v, 2)) for v in (misses, weights))
            halves += pulls / totals / 2
            best[labels] = halves[ends].sum(axis=0)
        rows -= RELAXATION * (rows - best)
        error = columns + np.bincount(column, logs + rows[row], width + 1) / per_column
        columns -= RELAXATION * error
        if abs(error).max() < 0.05:
            break
    columns[whole] = columns[-1]
    rows += columns[-1]
    rows[labels] = np.round(halves + columns[-1] / 2)[ends].sum(axis=0)
    return rows[groups], columns[:-1] - columns[-1], on_bounds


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
    spanned = _largest(pattern.row, abs(numbers.A * x[pattern.column]))
    # The cost is small beside the terms of the rows that bind, not just beside an unused penalty.
    binding = abs(answer.z[: len(spanned)])
    groups = pattern.groups()[: len(spanned)]
    stakes = _largest(groups, spanned) @ _largest(groups, binding) if len(spanned) else 0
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
    offsets = _largest(groups, np.nan_to_num(rows * abs(numbers.b), posinf=0))
    return rows / np.maximum(1, offsets[groups] / 2**10)


def _largest(labels: Array, sizes: Array) -> Array:
    result = np.zeros(labels.max(initial=-1) + 1)
    np.maximum.at(result, labels, sizes)
    return result
