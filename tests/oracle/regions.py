"""Random sets, each with a cloud of its points and a membership test written in NumPy."""

from dataclasses import dataclass
from functools import cache
from itertools import product

import cvxpy as cp
import numpy as np
from scipy.spatial import ConvexHull

import lropt_dsl as lr


@dataclass
class Region:
    """The set `{offset + z @ basis : inside(z)}`, split between one or more parameters."""

    sets: list  # Pairs of a shape and a set.
    cloud: np.ndarray  # Values of z: every corner, and a fine grid elsewhere.
    inside: object
    offset: object = 0.0
    basis: object = None

    def values(self, z):
        return z if self.basis is None else self.offset + z @ self.basis


def planar_cloud(inside, center):
    """A convex planar set's boundary, by bisection along rays, with its corners and interior."""
    angles = np.linspace(0, 2 * np.pi, 2**15, endpoint=False)
    rays, length = np.c_[np.cos(angles), np.sin(angles)], np.zeros((len(angles), 1))
    for step in 0.5 ** np.arange(-1, 24):
        length += step * inside(center + (length + step) * rays)[:, None]
    edge = length * rays
    bend = np.linalg.norm(np.roll(edge, 1, 0) - 2 * edge + np.roll(edge, -1, 0), axis=1)
    rings = np.linspace(0, 1, 12)[:, None, None] * edge[::512]
    return center + np.vstack([edge[::64], edge[np.argsort(-bend)[:60]], *rings])


def norm(z, p):
    return np.linalg.norm(z, p, axis=-1)


def convex(rng, center):
    """A convex set about a center in the plane, and its membership test."""
    scale = 0.5 * np.eye(2) + 0.12 * rng.normal(size=(2, 2))
    scale = np.diag(np.diag(scale)) if rng.random() < 0.5 else scale
    given, inverse = scale if scale[0, 1] else np.diag(scale), np.linalg.inv(scale)
    kind = rng.choice(["ball", "ball", "ball", "budget", "polygon", "conic"])
    if kind == "ball":
        p = rng.choice([1, 1.5, 2, 2, 2, 3, np.inf, np.inf])
        return lr.NormBall(
            p, center, given, 0.9
        ), lambda u: norm((u - center) @ inverse.T, p) <= 0.9
    if kind == "budget":
        gamma = rng.uniform(0.6, 2.2)

        def within(u):
            z = (u - center) @ inverse.T
            return (norm(z, np.inf) <= 1) & (norm(z, 1) <= gamma)

        return lr.Budget(gamma, center, given), within
    if kind == "polygon":
        angles = np.arange(5) * 2 * np.pi / 5 + rng.uniform(0, 0.5, 5)
        A = np.c_[np.cos(angles), np.sin(angles)]
        b = A @ center + rng.uniform(0.3, 0.5, 5)
        return lr.Polyhedral(A, b), lambda u: (u @ A.T <= b).all(axis=1)
    return (
        lr.ConvexSet(lambda u: [cp.sum(cp.exp(u - center)) <= 2.4, cp.norm(u - center) <= 0.6]),
        lambda u: (np.exp(u - center).sum(axis=1) <= 2.4) & (norm(u - center, 2) <= 0.6),
    )


def nowhere(z):
    return np.zeros(len(z), dtype=bool)


def planar(rng, kind):
    center = rng.uniform(-0.3, 0.3, 2)
    (a, in_a), (b, in_b) = (
        convex(rng, center),
        convex(rng, other := center + rng.uniform(-0.1, 0.1, 2)),
    )
    points = center + rng.uniform(-0.6, 0.6, (5, 2))
    if kind == "convex":
        return a, planar_cloud(in_a, center), in_a
    if kind == "scenarios":
        return lr.Scenarios(points), points, nowhere
    if kind == "filtered":
        points = np.vstack([points, center])
        return lr.Scenarios(points) & a, points[in_a(points)], nowhere
    if kind == "intersection":
        return a & b, planar_cloud(both := lambda u: in_a(u) & in_b(u), center), both
    if kind == "union":
        cloud = np.vstack([planar_cloud(in_a, center), planar_cloud(in_b, other), points])
        return a | b | lr.Scenarios(points), cloud, lambda u: in_a(u) | in_b(u)
    if kind == "sum":
        corners = 0.2 * np.array(list(product((-1, 1), repeat=2)))
        hull = ConvexHull((planar_cloud(in_a, center)[:, None] + corners).reshape(-1, 2)).equations
        within = lambda u: (u @ hull[:, :2].T + hull[:, 2] <= 0).all(axis=1)  # noqa: E731
        cloud = (planar_cloud(in_a, center)[:, None] + np.vstack([corners, [0, 0]])).reshape(-1, 2)
        return a + lr.Box(0, 0.2, 1), cloud, within
    p, centers = rng.choice([1, 2, 2, np.inf]), center + rng.uniform(-0.25, 0.25, (3, 2))
    cut = in_a if kind == "cut balls" else lambda u: ~nowhere(u)
    tests = [lambda u, c=c: (norm(u - c, p) <= 0.55) & cut(u) for c in centers]
    balls, cloud = lr.UnionOfBalls(centers, 0.55, p), [planar_cloud(test, center) for test in tests]
    balls = balls & a if kind == "cut balls" else balls
    return balls, np.vstack(cloud), lambda u: np.any([test(u) for test in tests], axis=0)


@cache
def region(seed):
    rng = np.random.default_rng([seed, 1])
    kinds = ["scenarios", "filtered", "intersection", "union", "sum", "balls", "cut balls"]
    kind = rng.choice([*kinds, *["convex"] * 6, "flat matrix", "flat matrix", "box", "two", "two"])
    if kind == "flat matrix":
        p, center, basis = (
            rng.choice([1, 2, np.inf]),
            rng.uniform(-0.3, 0.3, 4),
            rng.uniform(-0.4, 0.4, (2, 4)),
        )
        inside = lambda z: norm(z, p) <= 1  # noqa: E731
        sets = [((2, 2), lr.NormBall(p, center.reshape(2, 2), basis.T, 1))]
        return Region(sets, planar_cloud(inside, np.zeros(2)), inside, center, basis)
    if kind == "box":
        lower, upper = rng.uniform(-0.7, -0.1, 3), rng.uniform(0.1, 0.7, 3)
        grid = np.array(list(product(*np.linspace(lower, upper, 13).T)))
        inside = lambda u: ((u >= lower) & (u <= upper)).all(axis=1)  # noqa: E731
        return Region([((3, 1), lr.Box.from_bounds(lower[:, None], upper[:, None]))], grid, inside)
    if kind == "two":
        first, cloud, within = planar(rng, "convex")
        levels = rng.uniform(-0.7, 0.7, 2)
        cloud = np.vstack([np.c_[cloud, np.full(len(cloud), level)] for level in levels])
        inside = lambda u: within(u[:, :2]) & np.isin(u[:, 2], levels)  # noqa: E731
        return Region([((2,), first), ((), lr.Scenarios(levels))], cloud, inside)
    chosen, cloud, inside = planar(rng, kind)
    return Region([((2,), chosen)], cloud, inside)
