"""`train()` on sets that follow a context."""

import copy

import cvxpy as cp
import numpy as np
import pytest
import torch

import lropt_dsl as lr
from lropt_dsl.counterpart.instances import Instances
from lropt_dsl.learning.contextual import restore_contextual
from lropt_dsl.learning.shapes import shape_of


def sampler(contexts, k, rng):
    """Two demands. One has a long upper tail, and the other a long lower tail."""
    noise = (rng.exponential(size=(len(contexts), k, 2)) - 1) * [1, -1]
    return contexts[:, None] * [3, -2] + np.exp(contexts[:, None] / 2) * noise


def capacity(declare, rows):
    """There are only five contexts, so that few solves are needed."""
    rng = np.random.default_rng(0)
    z = lr.ContextParameter(1, rng.choice(np.linspace(-1, 1, 5), rows))
    u, x = lr.UncertainParameter(2, declare(z), sampler(z.data, 1, rng)[:, 0]), cp.Variable(2)
    return lr.RobustProblem(cp.Minimize(cp.sum(x)), [u <= x]), u, z, x


def violation(problem, z, x):
    rng, shares = np.random.default_rng(1), []
    for z.value in np.linspace(-1, 1, 5)[:, None]:
        problem.solve()
        shares.append((sampler(z.value[None], 20_000, rng)[0] > x.value).any(axis=1).mean())
    return np.mean(shares)


@pytest.mark.parametrize(
    "declare",
    [
        lambda z: lr.Ellipsoidal(context=z),
        lambda z: lr.Box(context=z, predictor=torch.nn.Linear(1, 2)),
        lambda z: lr.ConformalUnion(z, lambda c, k, _: c[:, None] * np.tile([3, -2], (k, 1)), 2),
        lambda z: lr.Box(context=z) & lr.Box.from_bounds(-30, 30),
    ],
)
def test_training_exploits_the_skew_and_keeps_its_promise(declare):
    problem, u, z, x = capacity(declare, 2000)
    module = getattr(u.declared, "predictor", None) or torch.nn.Identity()
    before = copy.deepcopy(module.state_dict())
    result = problem.train(steps=40)
    assert result.learned and result.objective < result.standard_objective
    assert 0.015 < violation(problem, z, x) <= 0.05
    torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)
    if hasattr(trained := u.uncertainty_set, "state"):
        value = problem.solve()
        u.uncertainty_set = restore_contextual(u.declared, u.shape, trained.state())
        assert problem.solve() == pytest.approx(value, abs=1e-7)


@pytest.mark.parametrize(
    "declare",
    [
        lambda z: lr.Ellipsoidal(context=z),
        lambda z: lr.Ellipsoidal(center=[1, 2], context=z),
        lambda z: lr.Box(scale=[1, 2], context=z, predictor=torch.nn.Linear(1, 2)),
        lambda z: lr.ConformalUnion(z, sampler, 3),
        lambda z: lr.ConformalUnion(z, k=3, p=np.inf),
    ],
)
def test_the_layer_sees_the_set_that_is_installed_and_the_start_never_moves(declare):
    _, u, z, _ = capacity(declare, 40)
    start, instances = u.uncertainty_set, Instances({z: z.data[:4]}, 4)
    before, shape, rng = start.state(), shape_of(start), np.random.default_rng(0)
    for group in shape.groups:
        for value in group["params"]:
            value.detach().add_(torch.tensor(0.1 * rng.normal(size=value.shape)))
    result = shape.result()
    installed = {**result.arrays(), **result.predict(instances.rows)}
    for name, value in shape.arrays(instances).items():
        np.testing.assert_allclose(value.detach().squeeze(0), installed[name], rtol=1e-12)
    assert result.radius != start.radius and result.origin is start.origin
    np.testing.assert_equal(start.state(), before)
    for name in ("center", "scale"):
        if (given := getattr(u.declared, name, None)) is not None:
            np.testing.assert_array_equal(installed[name], given)
