"""A threshold on the training CVaR that gives a guarantee without held-out rows."""

import numpy as np

from lropt_dsl.arrays import number, whole


def finite_sample_kappa(
    rows: int,
    dimension: int,
    *,
    bound: float,
    lipschitz: float,
    radius: float,
    eta: float = 0.05,
    beta: float = 0.05,
    tolerance: float = 0.0,
    instances: int = 1,
) -> float:
    """A `kappa` below which the CVaR on the training rows themselves bounds the violation.

    Let g(x, u) be the largest uncertain row. With probability at least `1 - beta` over N i.i.d.
    rows, every decision whose CVaR of g on those rows is at most `kappa + tolerance` has
    `P(g > 0) <= eta`, however it was found. The value is the largest, over delta, of

        -tolerance - 4 L delta / eta - (2 G / eta) sqrt(log(M / beta) / (2 N)),
        M = J (1 + 2 R / delta)^n (1 + 2 G / (L delta)).

    To see why, write CVaR as the least mean of `h = a + max(g - a, 0) / eta` over `|a| <= G`.
    Each h spans at most `2 G / eta`, so Hoeffding's inequality gives the last term for M triples
    (instance, x, a) at once. These form a net within delta of every x and `L delta` of every a.
    Moving to the net changes h by at most `2 L delta / eta`, once in each of the two means. So the
    true CVaR is at most 0, and it is never below the quantile.

    This is far more conservative than the certificate that `train()` gives by default, and no
    decision can meet a threshold below `-bound`. It does not cover paired contexts.

    Args:
        rows: N, the number of training rows.
        dimension: n, the number of scalar decisions.
        bound: G, with `|g| <= G` for every decision and realization.
        lipschitz: L, the Lipschitz constant of g in the decisions, in the Euclidean norm.
        radius: R, of a Euclidean ball that holds every feasible decision.
        eta: The violation probability to stay within, which is also the level of the CVaR.
        beta: The probability that the guarantee fails.
        tolerance: How far above `kappa` training may end.
        instances: J, the number of instances of unpaired contexts. The CVaR and the violation
            probability are then taken over these same instances.

    Examples:
        >>> round(finite_sample_kappa(1_000_000, 2, bound=1, lipschitz=1, radius=1), 2)
        -0.17
    """
    rows, dimension = whole(rows, "rows"), whole(dimension, "dimension")
    eta, beta = number(eta, "eta", 0, 1, strict=True), number(beta, "beta", 0, 1, strict=True)
    bound = number(bound, "bound", 0, strict=True)
    lipschitz = number(lipschitz, "lipschitz", 0, strict=True)
    radius, tolerance = number(radius, "radius", 0, strict=True), number(tolerance, "tolerance", 0)
    # Every delta gives a valid threshold. Here it runs over `L delta / G`, which has no units.
    fine = np.geomspace(1e-12, 10, 2000)
    logs = dimension * np.log1p(2 * radius * lipschitz / bound / fine) + np.log1p(2 / fine)
    logs += np.log(whole(instances, "instances") / beta)
    return float(-tolerance - bound / eta * (4 * fine + 2 * np.sqrt(logs / (2 * rows))).min())
