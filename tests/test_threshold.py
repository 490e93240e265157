"""The finite-sample threshold, against its formula and against simulation."""

from math import exp, log, sqrt

import numpy as np
import pytest
from scipy.optimize import minimize_scalar

import lropt_dsl as lr


@pytest.mark.parametrize(
    ("N", "n", "G", "L", "R"), [(300, 10, 2, 3, 5), (10**6, 2, 1e5, 1e-3, 1e9)]
)
def test_it_is_the_formula_at_its_best_net(N, n, G, L, R):
    def margin(logarithm):
        delta = exp(logarithm) * G / L
        count = n * log(1 + 2 * R / delta) + log(1 + 2 * G / (L * delta)) + log(7 / 0.01)
        return 0.3 + 4 * L * delta / 0.1 + 2 * G / 0.1 * sqrt(count / (2 * N))

    best = minimize_scalar(margin, bounds=(-25, 2)).fun
    options = {"eta": 0.1, "beta": 0.01, "tolerance": 0.3, "instances": 7}
    kappa = lr.finite_sample_kappa(N, n, bound=G, lipschitz=L, radius=R, **options)
    assert kappa == pytest.approx(-best, rel=1e-5)


def test_the_guarantee_holds_where_a_zero_threshold_fails():
    # g = u - x with x in [0, 2], and u is 1 with probability 0.51 and otherwise 0. Any x below 1
    # is violated more often than eta = 0.5. The sample CVaR of u is min(1, 2 * share of ones).
    shares = np.random.default_rng(0).binomial(2000, 0.51, 4000) / 2000
    cvar = np.minimum(1, 2 * shares)
    kappa = lr.finite_sample_kappa(2000, 1, bound=2, lipschitz=1, radius=1, eta=0.5)
    assert -1 < kappa < 0  # So the least x that meets it, cvar - kappa, is feasible.
    assert (cvar - kappa < 1).mean() <= 0.05 < (cvar < 1).mean()


def test_it_is_out_of_reach_for_a_few_hundred_rows():
    assert lr.finite_sample_kappa(300, 1, bound=1, lipschitz=1, radius=1) < -1


@pytest.mark.parametrize("name", ["rows", "dimension", "bound", "lipschitz", "radius", "eta"])
def test_bad_arguments_are_named(name):
    given = {"rows": 9, "dimension": 1, "bound": 1, "lipschitz": 1, "radius": 1, name: 0}
    with pytest.raises(lr.DataError, match=name):
        lr.finite_sample_kappa(**given)
