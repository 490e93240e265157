"""Which rows train, which choose, and which certify."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from lropt_dsl.arrays import Array
from lropt_dsl.calibration.certificate import allowed_violations, rows_needed, smallest_eta
from lropt_dsl.errors import DataError
from lropt_dsl.sets.scenarios import among

LEARNING_ROWS = 10  # The fewest rows to leave for fitting a set.
CERTIFIED_SHARE, VALIDATED_SHARE = 0.3, 0.15


@dataclass(frozen=True)
class Split:
    """Three disjoint arrays of row numbers."""

    training: Array
    validation: Array
    certificate: Array


def copied(rows: Array, points: Array) -> Array:
    """Which rows to take for the source of some points.

    A value that recurs does not show which of its rows were copied. As large a share of them is
    taken as of the rows that occur once, so that the rest are still a fair sample.
    """
    spent = among(rows, points) if len(points) else np.zeros(len(rows), dtype=bool)
    if not spent.any():
        return spent
    units = abs(points).max(axis=0)
    weights = (2 + np.cos(np.arange(len(units)))) / np.where(units > 0, units, 1)
    keys = np.einsum("ij,j->i", rows, weights)  # Equal just for equal rows, and quick to sort.
    _, value, counts = np.unique(keys, return_inverse=True, return_counts=True)
    once = counts[value] == 1
    found = (spent & once).sum()  # If these are few, the points are known values and no copy.
    is_copy = found >= max(5, len(np.unique(points, axis=0)) / 2)
    share = found / once.sum() if is_copy else 0
    return (spent & once) | (~once & (np.random.default_rng(0).random(len(rows)) < share))


def unspent_first(spent: Array, needed: int, rng: np.random.Generator) -> tuple[Array, int]:
    """A random order of the rows that ends with those in a mask, and how many come before them."""
    order, free = rng.permutation(len(spent)), int((~spent).sum())
    if free < needed and spent.any():
        raise DataError(
            f"The set was made from {spent.sum()} of the {len(spent)} rows of its data, which "
            f"leaves fewer than the {needed} that must be held out. Let the set take its points "
            "and shape from the data, as in `Scenarios() & support`, or give other rows."
        )
    return order[spent[order].argsort(kind="stable")], free


def split_rows(
    spent: Array, eta: float, beta: float | None, holdout: Any, most: int, rng: np.random.Generator
) -> Split:
    """Split rows at random, holding out `holdout` or at `most` so many that are not `spent`."""
    count, needed = len(spent), 0 if beta is None else rows_needed(eta, beta)
    order, free = unspent_first(spent, needed, rng)
    if beta is None:
        if count < LEARNING_ROWS:
            raise DataError(f"data has {count} rows, but train() needs at least {LEARNING_ROWS}.")
        if holdout is not None:
            raise DataError("holdout names rows for the certificate, but beta=None has none.")
        return Split(order, order[:0], order[:0])
    if holdout is None:
        _check_enough(count - LEARNING_ROWS, count, eta, beta, "data has", LEARNING_ROWS)
        size = max(needed, min(int(CERTIFIED_SHARE * count), max(most, 5 * needed)))
        held = order[: _fewest_as_lenient(min(size, count - LEARNING_ROWS, free), eta, beta)]
    else:
        held = _named(holdout, count)
        held = held[~spent[held]]
        _check_enough(len(held), len(held), eta, beta, "holdout has", 0)
    rest = order[~np.isin(order, held)]
    if len(rest) < LEARNING_ROWS:
        raise DataError(f"holdout leaves {len(rest)} rows to learn from. Leave {LEARNING_ROWS}.")
    validated = min(int(VALIDATED_SHARE * count), len(rest) // 3, most)
    return Split(rest[validated:], rest[:validated], held)


def _check_enough(held: int, count: int, eta: float, beta: float, what: str, extra: int) -> None:
    needed = rows_needed(eta, beta)
    if held < needed:
        possible = np.ceil(1000 * smallest_eta(held, beta)) / 1000 if held > 0 else 1
        allowed = f"These rows allow eta={possible:g}." if possible < 1 else "These allow no eta."
        raise DataError(
            f"{what} {count} rows, but certifying eta={eta:g} with beta={beta:g} needs at least "
            f"{needed + extra}. {allowed} Give more rows, raise eta, or pass beta=None to train "
            "without a guarantee."
        )


def _fewest_as_lenient(rows: int, eta: float, beta: float) -> int:
    """The fewest rows that allow as many violations as `rows` do. The others are better spent."""
    allowed = allowed_violations(rows, eta, beta)
    while allowed_violations(rows - 1, eta, beta) == allowed:
        rows -= 1
    return rows


def _named(holdout: Any, count: int) -> Array:
    try:
        index = holdout if isinstance(holdout, slice) else np.asarray(holdout)
        rows = np.arange(count)[index]
    except (IndexError, TypeError):
        rows = np.zeros((), dtype=int)
    if rows.ndim != 1 or len(np.unique(rows)) < len(rows):
        raise DataError(
            f"holdout must pick distinct rows out of {count}, as a slice, a mask or row numbers. "
            "For the last 500 rows, pass slice(-500, None)."
        )
    return rows
