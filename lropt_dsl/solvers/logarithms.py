"""Factors that bring the geometric mean of each row and column of [A, b] near 1."""

from dataclasses import dataclass

import numpy as np

from lropt_dsl.arrays import Array, largest_by
from lropt_dsl.solvers.program import Numbers, Pattern

SWEEPS, RELAXATION = 40, 1.6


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
    """Fit the factors by least squares on logarithms. The rows of a group share one.

    The variables listed in `whole` are integers, and so keep their unit as the 1 beside b does.

    Returns:
        The base-2 logarithm of the factor on each row and on each variable, and whether they rest
        on bounds alone.
    """
    # A semidefinite matrix X may become D X D, so its entry (i, j) gets `halves[i] + halves[j]`.
    (entries, ends), groups = pattern.triangles(), groups.copy()
    groups[entries] = labels = groups.max(initial=-1) + 1 + np.arange(len(entries))
    row, column, logs, on_bounds = _evidence(pattern, numbers, groups, links)
    whole, width = column[:0] if whole is None else whole, pattern.shape[1]
    column[np.isin(column, whole)] = width
    rows, columns = np.zeros(groups.max(initial=-1) + 1), np.zeros(width + 1)
    halves, counts = np.zeros(sum(pattern.cones.psd)), np.bincount(row, minlength=len(rows))
    per_row = np.maximum(counts, 1)
    per_column = np.maximum(np.bincount(column, minlength=width + 1), 1)
    # Successive over-relaxation. A size is slow to travel along a chain of links.
    for _ in range(SWEEPS if links is None else 10 * SWEEPS):
        best = -np.bincount(row, logs + columns[column], len(rows)) / per_row
        if links is not None:
            slopes = links.weights / per_row[links.labels]
            excess = (links.weights * best[links.labels]).sum(axis=0)
            best[links.labels] -= slopes * excess / (slopes * links.weights).sum(axis=0)
        if len(labels):
            weights = counts[labels] + 1e-9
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


def _evidence(
    pattern: Pattern, numbers: Numbers, groups: Array, links: Links | None
) -> tuple[Array, Array, Array, bool]:
    """The group, column and logarithm of the numbers that tell of units. b is the last column.

    Rounding noise does not tell. A bound, which may be very loose, does only if nothing else does.
    """
    row, column, size = groups[pattern.row], pattern.column, abs(numbers.A)
    offsets = largest_by(groups, abs(numbers.b))
    share, faint = size / (largest_by(column, size)[column] + 1e-300), 2e-15
    residue = (largest_by(row, share)[row] < faint) & (offsets <= faint * offsets.max(initial=0))[
        row
    ]
    real = ~residue & ((share > 1e-13) | (size > 1e-13 * largest_by(row, size)[row]))
    row, column, size = row[real], column[real], size[real]
    lengths, constant = np.bincount(row, minlength=len(offsets)), np.zeros(len(offsets), dtype=bool)
    if links is not None:
        constant[links.labels] = (lengths[links.labels] == 0) & (offsets[links.labels] > 0)
    bounds = lengths <= 1
    given = (offsets > 1e-13 * offsets[~bounds].max(initial=0)) & np.isfinite(offsets) & ~constant
    on_bounds = not (given & ~bounds).any()
    telling = np.flatnonzero(constant | (given if on_bounds else given & ~bounds))
    column = np.append(column, np.full(len(telling), pattern.shape[1]))
    return np.append(row, telling), column, np.log2(np.append(size, offsets[telling])), on_bounds
