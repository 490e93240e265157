"""Six tasks of the simulation-based inference benchmark (Lueckmann and others, 2021).

A task maps `(count, rng)` to parameters and their simulated observations, one per row. The first
three have a posterior that can be drawn from exactly, in the form that `ConformalUnion` takes.
"""

import numpy as np
from scipy.integrate import solve_ivp
from scipy.special import expit
from scipy.stats import truncnorm


def gaussian_uniform(count, rng):
    c = rng.uniform(-1, 1, (count, 10))
    return c, rng.normal(c, 0.1**0.5)


def gaussian_mixture(count, rng):
    c = rng.uniform(-10, 10, (count, 2))
    return c, rng.normal(c, rng.choice([1, 0.1], (count, 1)))


def _crescent(count, rng):
    angle, radius = rng.uniform(-np.pi / 2, np.pi / 2, count), rng.normal(0.1, 0.01, count)
    return np.c_[radius * np.cos(angle) + 0.25, radius * np.sin(angle)]


def two_moons(count, rng):
    c = rng.uniform(-1, 1, (count, 2))
    return c, _crescent(count, rng) + np.c_[-abs(c.sum(axis=1)), c[:, 1] - c[:, 0]] / 2**0.5


def bernoulli_glm(count, rng):
    difference = np.eye(9) - np.eye(9, k=-1)
    smoothing = difference @ difference + np.diag(np.sqrt(np.arange(9) / 9))
    weights = np.linalg.solve(smoothing, rng.normal(size=(9, count))).T
    c = np.c_[rng.normal(0, 2**0.5, count), weights]
    stimulus = np.random.default_rng(42).normal(size=100)  # It is part of the task, so it is fixed.
    lagged = [np.r_[np.zeros(lag), stimulus[: 100 - lag]] for lag in range(9)]
    design = np.column_stack([np.ones(100), *lagged])
    return c, (rng.random((count, 100)) < expit(c @ design.T)) @ design


def _paths(rates, start, count, times):
    """Two populations over time, for every row at once. `rates` gives their growth rates."""
    solution = solve_ivp(
        lambda _, logs: np.concatenate(rates(*np.exp(logs).reshape(2, count))),
        (0, times[-1]),
        np.log(start).repeat(count),
        t_eval=times,
        rtol=1e-8,
        atol=1e-8,
    )
    return np.exp(solution.y).reshape(2, count, -1)


def sir(count, rng):
    """The observation is `log(1 + positive tests)`."""
    c = rng.lognormal(np.log([0.4, 0.125]), [0.5, 0.2], (count, 2))
    beta, gamma = c.T
    shares = _paths(
        lambda well, ill: (-beta * ill, beta * well - gamma),
        [1 - 1e-6, 1e-6],
        count,
        17 * np.arange(10),
    )
    return c, np.log1p(rng.binomial(1000, shares[1]))


def lotka_volterra(count, rng):
    """The observation is the log of both populations."""
    c = rng.lognormal([-0.125, -3, -0.125, -3], 0.5, (count, 4))
    birth, predation, death, feeding = c.T
    sizes = _paths(
        lambda prey, hunters: (birth - predation * hunters, feeding * prey - death),
        [30, 1],
        count,
        2.1 * np.arange(10),
    )
    return c, rng.normal(np.log(np.hstack(list(sizes)).clip(1e-10, 1e4)), 0.1)


def gaussian_uniform_posterior(contexts, k, rng):
    x, spread = contexts[:, None], 0.1**0.5
    bounds = (-1 - x) / spread, (1 - x) / spread
    return truncnorm.rvs(*bounds, x, spread, (len(contexts), k, 10), random_state=rng)


def _by_rejection(propose, bound):
    """A sampler that keeps the proposals within the prior's square."""

    def sampler(contexts, k, rng):
        draws = []
        for x in contexts:
            kept, count = np.zeros((0, 2)), 10 * k
            while len(kept) < k:
                c = propose(x, count, rng)
                kept, count = np.r_[kept, c[abs(c).max(axis=1) <= bound]], min(2 * count, 10**6)
            draws.append(kept[:k])
        return np.array(draws)

    return sampler


def _mixture_proposal(x, count, rng):
    return rng.normal(x, rng.choice([1, 0.1], (count, 1)))


def _moons_proposal(x, count, rng):
    along, across = (x - _crescent(count, rng)).T
    signed = np.where(along <= 0, along, np.inf) * rng.choice([-1, 1], count)
    return np.c_[signed - across, signed + across] / 2**0.5


TASKS = {
    "Gaussian Uniform": gaussian_uniform,
    "Gaussian Mixture": gaussian_mixture,
    "Bernoulli GLM": bernoulli_glm,
    "Lotka-Volterra": lotka_volterra,
    "SIR": sir,
    "Two Moons": two_moons,
}
POSTERIORS = {
    "Gaussian Uniform": gaussian_uniform_posterior,
    "Gaussian Mixture": _by_rejection(_mixture_proposal, 10),
    "Two Moons": _by_rejection(_moons_proposal, 1),
}
