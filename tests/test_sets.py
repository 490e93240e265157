"""One contract for every set. A new set is one more line in `SETS`."""

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp
from pytest import approx

import lropt_dsl as lr

C, S = np.array([1.0, -0.5, 2]), np.array([[1, 0.3, 0], [0, 0.8, -0.4], [0.2, 0, 0.5]])
POINTS = C + np.random.default_rng(0).normal(size=(4, 3))
A, B = np.vstack([-np.eye(3), np.ones(3)]), np.array([0, 1, -1, 4.0])


def ball(p, center=C, scale=S, radius=1.0):
    def constraints(u):
        z = cp.Variable(np.shape(scale)[1])
        return [u == center + scale @ z, cp.pnorm(z, p, approx=p == 2) <= radius]

    return constraints


def both(first, second):
    return lambda u: first(u) + second(u)


def summed(first, second):
    def constraints(u):
        v = cp.Variable(3)
        return first(v) + second(u - v)

    return constraints


def simplex(u):
    return [A @ u <= B]


def exotic(u):
    X = cp.bmat([[u[0], u[1]], [u[1], u[2]]])
    return [X >> 0.1 * np.eye(2), cp.log_sum_exp(u) <= 2, cp.geo_mean(u[::2], approx=False) >= 0.9]


# Each set, with its convex parts written again as plain CVXPY constraints.
SETS = {
    "ellipsoid": (lr.Ellipsoidal(C, S, 2), [ball(2, radius=2)]),
    "flat ellipsoid": (lr.Ellipsoidal(C, S[:, :2], 1), [ball(2, scale=S[:, :2])]),
    "sparse ellipsoid": (lr.Ellipsoidal(C, sp.csr_array(S), 1), [ball(2)]),
    "inequality": (lr.Ellipsoidal.from_inequality(A, B, 5), [lambda u: [cp.norm(A @ u + B) <= 5]]),
    "box": (
        lr.Box.from_bounds(C - 1, C + np.arange(3)),
        [lambda u: [u >= C - 1, u <= C + np.arange(3)]],
    ),
    "zonotope": (lr.Box(C, A.T, 0.5), [ball(np.inf, scale=A.T, radius=0.5)]),
    "1-norm": (lr.NormBall(1, C, S, 1), [ball(1)]),
    "3-norm": (lr.NormBall(3, C, S, 1), [ball(3)]),
    "budget": (lr.Budget(1.5, C, S), [both(ball(np.inf), ball(1, radius=1.5))]),
    "polyhedron": (lr.Polyhedral(A, B), [simplex]),
    "flat polyhedron": (
        lr.Polyhedral(A, B, [[1, -1, 0]], [1]),
        [lambda u: [*simplex(u), u[0] - u[1] == 1]],
    ),
    "scenarios": (lr.Scenarios(POINTS), [lambda u, p=p: [u == p] for p in POINTS]),
    "convex": (lr.ConvexSet(exotic), [exotic]),
    "balls": (lr.UnionOfBalls(POINTS, 0.5, 1, S), [ball(1, p, radius=0.5) for p in POINTS]),
    "intersection": (lr.Ellipsoidal(C, S, 1) & lr.Polyhedral(A, B), [both(ball(2), simplex)]),
    "union": (lr.Ellipsoidal(C, S, 1) | lr.Polyhedral(A, B), [ball(2), simplex]),
    "sum": (lr.Ellipsoidal(C, S, 1) + lr.Polyhedral(A, B), [summed(ball(2), simplex)]),
    "cut union": (
        lr.UnionOfBalls(POINTS, 1, 2, S) & lr.Polyhedral(A, B),
        [both(ball(2, p), simplex) for p in POINTS],
    ),
}
DIRECTIONS = np.vstack(
    [np.random.default_rng(1).normal(size=(3, 3)), [0, -2, 0], [1, 0, 1], [0, 0, 0]]
)
contract = pytest.mark.parametrize(("given", "parts"), SETS.values(), ids=SETS)


def support(parts):
    u = cp.Variable(3)
    each = [
        [cp.Problem(cp.Maximize(a @ u), part(u)).solve(cp.CLARABEL) for a in DIRECTIONS]
        for part in parts
    ]
    return np.max(each, axis=0)


@contract
def test_support(given, parts):
    u, top, X = lr.UncertainParameter(3, given), cp.Variable(6), cp.Variable((6, 3))
    expected = support(parts)
    for rows in (DIRECTIONS, X, cp.Parameter((6, 3), value=DIRECTIONS)):
        problem = lr.RobustProblem(cp.Minimize(cp.sum(top)), [rows @ u <= top, X == DIRECTIONS])
        problem.solve()
        assert top.value == approx(expected, abs=1e-5) and problem.counterpart().is_dpp()


@contract
def test_worst_points_and_membership(given, parts):
    u = lr.UncertainParameter(3, given)
    worst = lr.RobustProblem(cp.Minimize(0)).worst_case(DIRECTIONS @ u)
    assert worst.value == approx(support(parts), abs=1e-5)
    assert (DIRECTIONS * worst[u]).sum(axis=1) == approx(worst.value, abs=1e-5)
    assert u.region().contains(worst[u]).all()
    assert not u.region().contains(worst[u][:5] + 1e-3 * DIRECTIONS[:5]).any()


@contract
def test_an_equality_holds_on_the_affine_hull(given, parts):
    u, x, level = lr.UncertainParameter(3, given), cp.Variable(3), cp.Variable()
    value = lr.RobustProblem(cp.Maximize(x[0]), [u @ x == level, x[0] <= 1]).solve()
    is_flat = any(given is SETS[name][0] for name in ("flat ellipsoid", "flat polyhedron"))
    assert value == approx(float(is_flat), abs=1e-4)


@contract
def test_sets_are_immutable(given, parts):
    with pytest.raises(AttributeError, match="immutable"):
        given.radius = 2
    for array in given.arrays().values():
        assert not (isinstance(array, np.ndarray) and array.flags.writeable)


@pytest.mark.parametrize("name", [name for name in SETS if name != "convex"])
def test_resizing_nests_and_does_not_recompile(name):
    u, top = lr.UncertainParameter(3, SETS[name][0]), cp.Variable(6)
    problem = lr.RobustProblem(cp.Minimize(cp.sum(top)), [DIRECTIONS @ u <= top])
    before, counterpart = problem.solve(), problem.counterpart()
    u.uncertainty_set = u.uncertainty_set.scaled(1.2)
    assert problem.solve() > before + 1e-3 and problem.counterpart() is counterpart
    assert top.value == approx(problem.worst_case(DIRECTIONS @ u).value, abs=1e-5)


@pytest.mark.parametrize(
    "make",
    [
        lambda: lr.Box.from_bounds([0, 2], [1, 1]),
        lambda: lr.Ellipsoidal(radius=-1),
        lambda: lr.Ellipsoidal(radius=cp.Parameter(value=-1)),
        lambda: lr.Ellipsoidal.from_inequality([[1, 0], [0, 1], [0, 0]], [0, 0, 2]),
        lambda: lr.Polyhedral([[1, 0], [-1, 0]], [0, -1]),
        lambda: lr.Polyhedral([[1, 0], [-1, 0]], [1e-9, -2e-9]),
        lambda: lr.Polyhedral(A_eq=[[1, 1], [1, 1]], b_eq=[0, 1]),
        lambda: lr.Scenarios(np.zeros((0, 2))),
        lambda: lr.ConvexSet(lambda u: [cp.norm(u) <= 1, u >= 1]),
        lambda: lr.Box(0, 1, 1) & lr.Ellipsoidal([3, 3], 1, 1),
        lambda: lr.Box(0, 1, 1) & lr.Scenarios([[2, 2], [-2, -2]]),  # Its hull is not empty.
        lambda: lr.Box(0, 1, 1) + lr.Polyhedral([[1, 0], [-1, 0]], [0, -1]),
    ],
)
def test_an_empty_set_is_refused(make):
    x = cp.Variable(2)
    with pytest.raises(lr.EmptySetError):
        lr.RobustProblem(cp.Minimize(0), [lr.UncertainParameter(2, make()) <= x]).solve()


def test_data_fills_in_only_what_is_omitted():
    data = np.random.default_rng(0).normal(size=(200, 3)) @ S.T + 5
    given = lr.UncertainParameter(3, lr.Ellipsoidal(C, S, 2), data).region()
    assert (given.center, given.scale, given.radius) == (approx(C), approx(S), 2)
    fitted = lr.UncertainParameter(3, lr.Ellipsoidal(radius=2), data).region()
    assert fitted.center == approx(data.mean(axis=0)) and fitted.radius == 2
    assert fitted.scale @ fitted.scale.T == approx(np.cov(data.T))
    box = lr.UncertainParameter(3, lr.Box(C, radius=1), data).region()
    assert box.center == approx(C) and box.scale == approx(data.std(axis=0, ddof=1))
    assert lr.UncertainParameter(3, lr.Scenarios(), data).region().points == approx(data)


def test_center_and_radius_may_be_parameters():
    center, radius, p = cp.Parameter(3), cp.Parameter(), cp.Parameter(3, value=[1, 2, -1])
    u, x = lr.UncertainParameter(3, lr.Ellipsoidal(center, S, radius)), cp.Variable()
    problem = lr.RobustProblem(cp.Minimize(x), [p @ u <= x])
    for center.value, radius.value in ((C, 1), (-C, 0), (POINTS[0], 3)):
        expected = p.value @ center.value + radius.value * np.linalg.norm(p.value @ S)
        assert problem.solve() == approx(expected) and problem.counterpart().is_dpp()


def test_an_unbounded_set_forces_its_coefficients():
    u, x = lr.UncertainParameter(3, lr.Polyhedral([[1, 0, 0], [0, -1, 0]], [2, 0])), cp.Variable(3)
    value = lr.RobustProblem(cp.Maximize(cp.sum(x)), [u @ x <= 4, cp.abs(x) <= 9]).solve()
    assert value == approx(2) and x.value == approx([2, 0, 0], abs=1e-6)


@pytest.mark.parametrize("kind", [lr.Box, lr.Ellipsoidal, lambda *given: lr.Budget(1, *given)])
def test_a_sparse_matrix_parameter_costs_only_its_nonzeros(kind):
    size = 20_000  # Dense, it would have 400 million entries.
    nominal = sp.eye_array(size, format="csr") * 2
    U, x = lr.UncertainParameter((size, size), kind(nominal, nominal / 4)), cp.Variable(size)
    assert lr.RobustProblem(cp.Maximize(cp.sum(x)), [U @ x <= 1]).solve() == approx(size / 2.5)
