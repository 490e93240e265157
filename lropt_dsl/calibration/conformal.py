"""Split conformal calibration: the size at which a set covers a new row."""

from fractions import Fraction
from math import ceil

import numpy as np

from lropt_dsl.arrays import Array
from lropt_dsl.calibration.splits import unspent_first
from lropt_dsl.errors import DataError

FITTING_ROWS = 3  # The fewest from which a center and a spread are estimated.


def _exact(alpha: float) -> Fraction:
    """The fraction that the user meant: 0.45 is 9/20, not the float just above it.

    An alpha that would round to 0 or 1 is taken as it is.
    """
    return Fraction(alpha).limit_denominator(10**12) % 1 or Fraction(alpha)


def conformal_rank(rows: int, alpha: float) -> int:
    """`ceil((rows + 1)(1 - alpha))`, in exact arithmetic."""
    return ceil((rows + 1) * (1 - _exact(alpha)))


def calibration_split(spent: Array, alpha: float, fits: bool, seed: int) -> tuple[Array, Array]:
    """Disjoint rows to fit a shape on, and to calibrate on. `spent` rows are among the first."""
    rows, least = len(spent), ceil(1 / _exact(alpha)) - 1
    needed = least + FITTING_ROWS * fits
    if rows < needed:
        raise DataError(
            f"data has {rows} rows, but coverage at alpha={alpha:g} needs at least {needed}. "
            "Give more rows, a larger alpha, or the set's radius."
        )
    held = max(least, min(rows // 2, 1000), rows // 10) if fits else rows
    order, free = unspent_first(spent, least, np.random.default_rng(seed))
    held = min(held, rows - FITTING_ROWS * fits, free)
    return np.sort(order[held:]), np.sort(order[:held])


def conformal_quantile(scores: Array, alpha: float) -> float:
    """The score that a new exchangeable row stays within, with probability at least 1 - alpha."""
    rank = conformal_rank(len(scores), alpha)
    if rank > len(scores):
        raise DataError(
            f"{len(scores)} rows are held out, but coverage at alpha={alpha:g} needs at least "
            f"{ceil(1 / _exact(alpha)) - 1}. Give more rows, or a larger alpha."
        )
    quantile = float(np.partition(scores, rank - 1)[rank - 1])
    if not np.isfinite(quantile):
        raise DataError(
            f"No size of the set covers {1 - alpha:.0%} of the data: {np.isinf(scores).mean():.0%} "
            "of the rows lie outside its fixed bounds, or off the directions that its scale spans. "
            "Widen the bounds or the scale."
        )
    return quantile
