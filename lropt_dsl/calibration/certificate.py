"""The binomial certificate: what violations on unseen rows say about fresh data."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import ceil, log

import numpy as np
from scipy.special import bdtr


@dataclass(frozen=True)
class Certificate:
    """With probability at least `1 - beta`, the violation probability is at most `eta`.

    It is issued only if `BinomialCDF(violations; rows, eta) <= beta`.

    Attributes:
        eta: The bound on the probability that any uncertain constraint is violated.
        beta: The probability, over i.i.d. data, that the bound is wrong.
        rows: How many held-out rows were tested.
        violations: How many of them the installed set's decision violated.
    """

    eta: float
    beta: float
    rows: int
    violations: int


def rows_needed(eta: float, beta: float) -> int:
    """The fewest rows that can certify `eta`, which they do if none is violated."""
    return ceil(log(beta) / np.log1p(-eta))


def smallest_eta(rows: int, beta: float) -> float:
    """The least eta that `rows` rows can certify."""
    return float(1 - beta ** (1 / rows))


def allowed_violations(rows: int, eta: float, beta: float) -> int:
    """The largest k with `BinomialCDF(k; rows, eta) <= beta`, or -1."""
    counts = np.arange(min(rows, ceil(eta * rows + 10 * np.sqrt(rows))) + 1)
    return int((bdtr(counts, rows, eta) <= beta).sum()) - 1


def last_passing(
    sizes: Sequence[float], violations: Callable[[float], int], rows: int, eta: float, beta: float
) -> tuple[float, Certificate] | None:
    """Test sizes in the order given, and return the last one before the first failure.

    A wrong promise needs the first unsafe size in the list to pass, which has probability at most
    beta however long the list is. The order must not depend on the rows that `violations` uses.
    """
    allowed, result = allowed_violations(rows, eta, beta), None
    for size in sizes:
        count = violations(size)
        if count > allowed:
            break
        result = size, Certificate(eta, beta, rows, count)
    return result
