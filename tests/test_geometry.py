"""Volumes, samples, diameters and representative points, against closed forms."""

from fractions import Fraction
from math import comb, factorial, lgamma, log, pi

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp
from scipy import stats
from scipy.spatial.distance import pdist
from scipy.special import betainc

import lropt_dsl as lr

SHEAR = np.array([[2.0, 1.0], [0.5, 3.0]])  # Its determinant is 5.5.
TRIANGLE = lr.Polyhedral([[-1, 0], [0, -1], [1, 2]], [0, 0, 4])
DISC = lr.Ellipsoidal([0, 0])


def lens(gap):
    """The area common to two unit discs."""
    return 2 * np.arccos(gap / 2) - gap / 2 * np.sqrt(4 - gap**2)


def region(given, size=2):
    return lr.UncertainParameter(size, given).region()


def log_ball(size):
    return size / 2 * log(pi) - lgamma(size / 2 + 1)


EXACT = {
    "ellipse": (lr.Ellipsoidal([1, 2], SHEAR, 2), 5.5 * 4 * pi),
    "wide ellipse": (lr.Ellipsoidal([0, 0], [[1, 1, 0], [0, 1, 1]]), 3**0.5 * pi),
    "box": (lr.Box.from_bounds([0, 1, 2], [1, 3, 5]), 6),
    "matrix box": (lr.Box(np.zeros((2, 2)), 1.5), 81),
    "interval": (lr.Ellipsoidal(0, 2).fit((), None), 4),
    "diamond": (lr.NormBall(1, [0, 0, 0], radius=3), 36),
    "squircle": (lr.NormBall(4, [0, 0]), 3.7081493546),
    "octagon": (lr.Budget(1.5, [0, 0], 1), 3.5),
    "zonotope": (lr.Box([0, 0], [[1, 0, 1], [0, 1, 1]]), 12),
    "triangle": (TRIANGLE, 4),
    "cube": (lr.Polyhedral(np.r_[np.eye(4), -np.eye(4)], 1), 16),
    "simplex": (lr.Polyhedral(np.r_[-np.eye(9), np.ones((1, 9))], np.eye(10)[9]), 1 / factorial(9)),
    "cut triangle": (TRIANGLE & lr.Box.from_bounds([0, 0], [2, 2]), 3),
    "summed boxes": (lr.Box([0, 0]) + lr.Box([1, 1], [1, 2]), 24),
    "far discs": (lr.UnionOfBalls([[0, 0], [0, 0], [3, 0]], 1), 2 * pi),
    "flat ellipse": (lr.Ellipsoidal([0, 0], [[1], [1]]), 0),
    "flat triangle": (lr.Polyhedral(-np.eye(3), 0, np.ones((1, 3)), 1), 0),
    "points": (lr.Scenarios([[0, 0], [1, 1]]), 0),
}
ESTIMATED = {
    **{
        f"discs {gap} apart": (lr.UnionOfBalls([[0, 0], [gap, 0]], 1), 2 * pi - lens(gap))
        for gap in (0.1, 1, 1.9)
    },
    "chain": (
        lr.UnionOfBalls(np.c_[1.5 * np.arange(10), np.zeros(10)], 1),
        10 * pi - 9 * lens(1.5),
    ),
    "ellipses": (lr.UnionOfBalls([[0, 0], SHEAR[:, 0]], 1, scale=SHEAR), 5.5 * (2 * pi - lens(1))),
    "squares": (lr.UnionOfBalls([[0, 0], [0.5, 0]], 1, p=np.inf), 5),
    "diamonds": (lr.UnionOfBalls([[0, 0], [0.5, 0.5]], 1, p=1), 3),
    "lens": (DISC & lr.Ellipsoidal([1, 0]), lens(1)),
    "half disc": (DISC & lr.Polyhedral([[1, 1]], 0), pi / 2),
    "disc or square": (DISC | lr.Box.from_bounds([0, 0], [2, 2]), 4 + 3 * pi / 4),
    "cut union": (lr.UnionOfBalls([[0, 0], [9, 0]], 1) & lr.Polyhedral([[1, 0]], 0), pi / 2),
    "rounded square": (lr.Box([0, 0]) + DISC, 12 + pi),
    "parabola": (region(lr.ConvexSet(lambda u: [u[0] ** 2 <= u[1], u[1] <= 1])), 4 / 3),
}


@pytest.mark.parametrize("name", [*EXACT, *ESTIMATED])
def test_volume_and_samples(name):
    given, volume = (EXACT | ESTIMATED)[name]
    assert given.volume() == pytest.approx(volume, rel=1e-6 if name in EXACT else 0.02)
    points = given.sample(20)
    assert points.shape == (20, *given.concrete().shape)
    assert given.contains(points).all()


@pytest.mark.parametrize("unit", [1e-8, 1e8])
def test_volume_in_any_units(unit):
    units = np.array([unit, 1])
    assert lr.Ellipsoidal([0, 0], units[:, None] * SHEAR).volume() == pytest.approx(5.5 * pi * unit)
    assert lr.Polyhedral(TRIANGLE.A / units, TRIANGLE.b).volume() == pytest.approx(4 * unit)


@pytest.mark.parametrize(("size", "gamma"), [(3, 0.5), (5, 2), (300, 40.25), (4, 9)])
def test_budget_volume_is_irwin_hall(size, gamma):
    total = min(Fraction(gamma), size)
    terms = ((-1) ** k * comb(size, k) * (total - k) ** size for k in range(int(total) + 1))
    exact = Fraction(sum(terms)) * 2**size / factorial(size)
    found = lr.Budget(gamma, np.zeros(size), 1).volume(log=True)
    assert found == pytest.approx(log(exact.numerator) - log(exact.denominator), abs=1e-9)


def test_volumes_in_ten_thousand_dimensions():
    size, gap = 10_000, 0.02
    pair = lr.UnionOfBalls(np.outer([0, 3 * gap], np.eye(1, size)), 3)
    common = betainc((size + 1) / 2, 0.5, 1 - gap**2 / 4)  # Two caps, as a share of one ball.
    expected = log_ball(size) + size * log(3) + log(2 - common)
    assert pair.volume(log=True) == pytest.approx(expected, abs=0.02)
    with pytest.raises(lr.DataError, match="log=True"):
        pair.volume()
    # The covariance I + 11' has determinant 1 + size, which is also its top eigenvalue.
    factor = lr.Ellipsoidal(np.zeros(size), sp.hstack([sp.eye_array(size), np.ones((size, 1))]))
    assert factor.volume(log=True) == pytest.approx(log_ball(size) + log(1 + size) / 2, abs=1e-6)
    assert factor.diameter() == pytest.approx(2 * (1 + size) ** 0.5)
    assert factor.sample(3).shape == (3, size)


@pytest.mark.parametrize(
    "given",
    [
        lr.UnionOfBalls([[0, 0], [1, 0], [0.5, 0.6]], 1),
        lr.UnionOfBalls([[0, 0], [0.5, 0]], 1, p=np.inf),
        DISC | lr.Box([1, 1], 0.7) | TRIANGLE,
        lr.Ellipsoidal([0, 0], [[1, 0, 1], [0, 1, 2]]),
        lr.NormBall(3, [0, 0], SHEAR),
        lr.Budget(0.8, [0, 0], 1),
        lr.Budget(1.4, [0, 0], 1),
        lr.Polyhedral([[-1, 0], [0, -1], [1, 2], [1, 0]], [0, 0, 4, 3]),
    ],
    ids=repr,
)
def test_samples_are_distributed_as_by_rejection(given):
    points = given.sample(20_000)
    bounds = np.c_[points.min(axis=0) - 0.1, points.max(axis=0) + 0.1]
    reference = np.random.default_rng(1).uniform(*bounds.T, (60_000, 2))
    reference = reference[given.contains(reference)]
    counts = np.array([np.histogramdd(u, 8, bounds)[0].ravel() for u in (points, reference)])
    assert stats.chi2_contingency(counts[:, counts.sum(axis=0) > 20]).pvalue > 1e-3


def test_an_overlap_gets_its_share_of_area():
    points = lr.UnionOfBalls([[0, 0], [1, 0]], 1).sample(40_000)
    both = DISC.contains(points) & DISC.contains(points - [1, 0])
    assert both.mean() == pytest.approx(lens(1) / (2 * pi - lens(1)), abs=0.007)


def test_seeds():
    assert (TRIANGLE.sample(5, seed=3) == TRIANGLE.sample(5, seed=3)).all()
    assert (TRIANGLE.sample(5, seed=3) != TRIANGLE.sample(5, seed=4)).all()


@pytest.mark.parametrize(
    "given",
    [
        *(
            lr.NormBall(p, [0, 0], scale, 2)
            for p in (1, 1.5, 2, 3, np.inf)
            for scale in ([2, 3], SHEAR)
        ),
        *(
            lr.UnionOfBalls([[0, 0], [3, 1], [-1, 2]], 0.7, p, scale)
            for p in (1, 2, 3, np.inf)
            for scale in (1, [1, 4], SHEAR)
        ),
        lr.UnionOfBalls([[0, 0], [0.5, 0]], 1, scale=[1, 2]),
        lr.Budget(1.5, [0, 0], [2, 3]),
        lr.Scenarios([[0, 0], [3, 4], [1, 1]]),
        DISC | lr.Ellipsoidal([3, 0], 2),
        DISC | lr.Box([3, 0], SHEAR),
        DISC + lr.Box([0, 0]),
    ],
    ids=repr,
)
def test_diameter_is_the_greatest_width(given):
    angles = np.linspace(0, 2 * pi, 2000)
    boundary = given.concrete().maximize(np.c_[np.cos(angles), np.sin(angles)])[1]
    assert given.diameter() == pytest.approx(pdist(boundary).max(), rel=2e-4)


def test_diameters_without_a_formula():
    assert TRIANGLE.diameter() == pytest.approx(20**0.5)
    assert (DISC & lr.Ellipsoidal([1, 0])).diameter() == pytest.approx(3**0.5, rel=2e-4)
    assert lr.Polyhedral([[1, 1]], 0).diameter() == np.inf


def test_the_suboptimality_bound_holds_inside_the_set():
    union = lr.UnionOfBalls([[1, 2, 3], [3, 1, 2]], 0.5)
    x, u = cp.Variable(3, nonneg=True), lr.UncertainParameter(3, union)
    robust = lr.RobustProblem(cp.Minimize(u @ x), [cp.sum(x) == 1]).solve()
    gaps = robust - union.sample(500).min(axis=1)  # On the simplex, ||x|| <= 1.
    assert union.suboptimality_bound(1) == pytest.approx(6**0.5 + 1)
    assert 0 <= gaps.min() <= gaps.max() <= union.suboptimality_bound(1)


def test_representatives_of_a_rectangle_halve_it():
    found = lr.Box.from_bounds([0, 0], [4, 1]).representative_points(2)
    assert found.points[found.points[:, 0].argsort()] == pytest.approx(
        np.array([[1, 0.5], [3, 0.5]]), abs=0.05
    )
    assert found.weights == pytest.approx([0.5, 0.5], abs=0.03)
    assert found.extents == pytest.approx(np.tile([2, 1], (2, 1)) / 12**0.5, abs=0.03)


def test_every_mode_gets_a_point_however_small():
    speck = lr.Ellipsoidal([10.1, 0], 1e-3)
    found = (lr.Ellipsoidal([0, 0], 10) | speck | lr.Box([0, 9])).representative_points(3)
    assert found.modes == 2
    assert speck.contains(found.points).tolist() == [False, False, True]
    assert found.weights[2] == pytest.approx(1e-8, rel=0.05)
    chain = np.c_[np.r_[0:30:1.5, 31], np.zeros(21)]
    found = lr.UnionOfBalls(chain, 1).representative_points(2)
    assert found.points[1] == pytest.approx([31, 0], abs=0.1)
    assert found.weights[1] == pytest.approx(pi / (21 * pi - 19 * lens(1.5)), rel=0.05)


def test_representatives_lie_in_the_set():
    angles = np.linspace(0, 2 * pi, 30)
    ring = lr.UnionOfBalls(5 * np.c_[np.cos(angles), np.sin(angles)], 1)
    assert ring.contains(ring.representative_points(1).points).all()
    scenarios = lr.Scenarios([[0, 0], [1, 0], [2, 0], [50, 0]])
    found = scenarios.representative_points(2)
    assert found.points.tolist() == [[1, 0], [50, 0]]
    assert found.weights == pytest.approx([0.75, 0.25])
    assert "75.0%" in str(found) and "Ask for 4" in str(found)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: DISC.sample(0), "n must be"),
        (lambda: DISC.volume(seed=-1), "seed must be"),
        (lambda: DISC.suboptimality_bound(-1), "lipschitz"),
        (lambda: lr.Ellipsoidal().volume(), "no dimension"),
        (lambda: lr.Polyhedral([[1, 1]], 0).sample(1), "unbounded"),
        (lambda: lr.Polyhedral([[1], [-1]], -1).volume(), "empty"),
        (lambda: lr.Scenarios([[0], [1]]).representative_points(3), "only 2 points"),
        (lambda: (lr.Box(np.zeros(9)) + lr.Ellipsoidal(np.zeros(9))).volume(), "too slow"),
        (lambda: (lr.Box(np.zeros(9)) + lr.Ellipsoidal(np.zeros(9))).diameter(), "no closed form"),
        (lambda: (DISC & lr.Polyhedral(A_eq=[[1, 1]], b_eq=0)).sample(1), "fills under"),
        (lambda: lr.Box(context=lr.ContextParameter(1, [[0], [1]])).diameter(), r"\.region\(\)"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(lr.DataError, match=message):
        call()
