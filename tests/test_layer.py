"""The layer's gradients and statuses, on both back ends."""

import cvxpy as cp
import numpy as np
import pytest
import torch
from pytest import approx

import lropt_dsl as lr
from lropt_dsl.counterpart.build import Counterpart
from lropt_dsl.counterpart.instances import Instances
from lropt_dsl.counterpart.model import Model
from lropt_dsl.counterpart.scoring import Scorer
from lropt_dsl.learning.algebra import Tensors
from lropt_dsl.learning.layer import Layer

RNG = np.random.default_rng(0)
CENTER, SCALE = np.array([1.0, 2, 0.5]), 0.3 * np.eye(3) + 0.1 * RNG.normal(size=(3, 3))
CENTERS = CENTER + 0.3 * RNG.normal(size=(2, 3))
PRICES = RNG.uniform(2, 4, (2, 3))
SETS = {
    "ellipsoid": (lr.Ellipsoidal, {"center": CENTER, "scale": SCALE}),
    "box": (lr.Box, {"center": CENTER, "scale": np.array([0.2, 0.3, 0.1])}),
    "union": (lr.UnionOfBalls, {"centers": CENTERS, "scale": SCALE}),
}


def layer_for(objective, constraints, u, live, instances, backend):
    counterpart = Counterpart(Model(objective, constraints), {u: u.region()}, {u: live}, False)
    return Layer(counterpart, instances, backend)


@pytest.mark.parametrize("backend", ["moreau", "diffcp"])
@pytest.mark.parametrize("kind", SETS)
def test_gradients_match_finite_differences_of_solve(kind, backend):
    make, arrays = SETS[kind]
    arrays = {**arrays, "radius": np.array(1.2)}
    u, x, p = lr.UncertainParameter(3, make(**arrays)), cp.Variable(3), cp.Parameter(3)
    objective, constraints = cp.Minimize(cp.sum_squares(x) - p @ x), [u @ cp.multiply(p, x) <= 4]
    weights, instances = np.array([1.0, -2, 3]), Instances({p: PRICES}, 2)

    tensors = {
        name: torch.tensor(value[None], requires_grad=True) for name, value in arrays.items()
    }
    layer = layer_for(objective, constraints, u, list(arrays), instances, backend)
    (layer({u: tensors}, instances)[1][x] @ torch.tensor(weights)).sum().backward()

    def loss(name, step):
        u.uncertainty_set, total = make(**{**arrays, name: arrays[name] + step}), 0
        for p.value in PRICES:
            lr.RobustProblem(objective, constraints).solve(tol_gap_abs=1e-11, tol_gap_rel=1e-11)
            total += weights @ x.value
        return total

    for name, value in arrays.items():
        step = 1e-3 * np.random.default_rng(1).normal(size=value.shape)
        expected = (loss(name, step) - loss(name, -step)) / 2
        assert (tensors[name].grad[0].numpy() * step).sum() == approx(expected, rel=5e-3)


@pytest.mark.parametrize("backend", ["moreau", "diffcp"])
def test_infeasible_and_unbounded_instances_are_left_out(backend):
    u, x = lr.UncertainParameter((), lr.Box(0, 1, 1)), cp.Variable()
    cap, slope = cp.Parameter(), cp.Parameter()
    instances = Instances({cap: np.array([5.0, 0.5, 5, 3]), slope: np.array([1.0, 1, 0, 1])}, 4)
    constraints = [u <= slope * x + 2 * (1 - slope), x <= cap]
    layer = layer_for(cp.Minimize(x), constraints, u, [], instances, backend)
    radius = torch.tensor([1.0], dtype=torch.float64, requires_grad=True)
    solved, decisions = layer({u: {"radius": radius}}, instances)
    decisions[x].sum().backward()
    assert solved.tolist() == [True, False, False, True]
    assert decisions[x].tolist() == approx([1, 1], abs=1e-6) and radius.grad == approx(2, abs=1e-5)


def test_convex_terms_beside_uncertain_ones_are_differentiated():
    u, X = lr.UncertainParameter(2), cp.Variable((2, 3))
    row = u @ X[:, 0] + cp.norm(X, 2, axis=0)[1] + cp.quad_form(X[1], np.eye(3) + 1) + cp.norm1(X)
    scorer = Scorer(Model(cp.Minimize(0), [row + cp.sum(cp.exp(X), axis=1) <= 0]))

    def values(x):
        point = scorer.point(Instances({}, 2), {X: x}, Tensors())
        return point.values(scorer.pieces, {u: torch.ones((1, 1, 2), dtype=torch.float64)})

    assert torch.autograd.gradcheck(
        values, torch.tensor(RNG.normal(size=(2, 2, 3)), requires_grad=True)
    )
