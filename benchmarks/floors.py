"""Each kind of set, beside what one would write by hand for it in CVXPY and NumPy."""

from collections.abc import Callable
from dataclasses import dataclass

import cvxpy as cp
import numpy as np
from scipy.spatial.distance import cdist

import lropt_dsl as lr


@dataclass
class Kind:
    """A set, and by hand: its support at a given size, its constraints, and its scores."""

    declared: lr.UncertaintySet
    support: Callable  # (a, size) -> expression, constraints
    membership: Callable | None = None  # u -> constraints
    scores: Callable | None = None  # rows -> the size that contains each
    learned: lr.UncertaintySet | None = None  # The same kind, left to the data.


def kinds(rows):
    d, rng = rows.shape[1], np.random.default_rng(1)
    mean, widths = rows.mean(axis=0), rows.std(axis=0)
    root, centers, points = np.linalg.cholesky(np.cov(rows.T)), rows[:10], rows[:100]
    A = np.vstack([np.eye(d), -np.eye(d), rng.normal(size=(d, d)) * (rng.random((d, d)) < 5 / d)])
    room = np.linalg.norm(A * widths, axis=1) + 0.01

    def axes(p):
        return lambda v: np.linalg.norm((v - mean) / widths, p, axis=1)

    def ball(p):
        return lambda u: [cp.pnorm((u - mean) / widths, p) <= 1]

    def norm(q):
        return lambda a, r: (mean @ a + r * cp.pnorm(cp.multiply(widths, a), q), [])

    def budget(a, r):
        level = cp.Variable(nonneg=True)
        return mean @ a + r * (
            1.5 * level + cp.sum(cp.pos(cp.multiply(widths, cp.abs(a)) - level))
        ), []

    def polyhedron(a, r):
        y = cp.Variable(len(A), nonneg=True)
        return mean @ a + r * (room @ y), [A.T @ y == a]

    def cut(a, r):
        v = cp.Variable(d)
        return mean @ a + r * cp.norm(root.T @ v) + 0.5 * widths @ cp.abs(a - v), []

    def ellipsoid(u):
        z = cp.Variable(d)
        return [u == mean + root @ z, cp.norm(z) <= 1]

    def larger(a, r):
        b = cp.multiply(widths, a)
        return mean @ a + r * cp.maximum(cp.norm(b), 0.4 * cp.norm1(b)), []

    def either(u):
        z, share = cp.Variable(d), cp.Variable()
        return [cp.norm((u - mean) / widths - z) <= share, cp.abs(z) <= 0.4 * (1 - share)]

    def mahalanobis(v):
        return np.linalg.norm((v - mean) @ np.linalg.inv(root).T, axis=1)

    bounds = lr.Box.from_bounds(mean - 0.5 * widths, mean + 0.5 * widths)
    return {
        "ellipsoid": Kind(
            lr.Ellipsoidal(mean, root, 1),
            lambda a, r: (mean @ a + r * cp.norm(root.T @ a), []),
            ellipsoid,
            mahalanobis,
            lr.Ellipsoidal(),
        ),
        "box": Kind(lr.Box(mean, widths, 1), norm(1), ball(np.inf), axes(np.inf), lr.Box()),
        "3-norm": Kind(
            lr.NormBall(3, mean, widths, 1), norm(1.5), ball(3), axes(3), lr.NormBall(3)
        ),
        "budget": Kind(
            lr.Budget(1.5, mean, widths),
            budget,
            lambda u: [*ball(np.inf)(u), cp.norm1((u - mean) / widths) <= 1.5],
            lambda v: np.maximum(axes(np.inf)(v), axes(1)(v) / 1.5),
            lr.Budget(1.5),
        ),
        "polyhedron": Kind(
            lr.Polyhedral(A, A @ mean + room),
            polyhedron,
            lambda u: [A @ (u - mean) <= room],
            lambda v: ((v - mean) @ A.T / room).max(axis=1),
        ),
        "scenarios": Kind(
            lr.Scenarios(points),
            lambda a, r: (mean @ a + r * cp.max((points - mean) @ a), []),
            lambda u: [u == (w := cp.Variable(len(points), nonneg=True)) @ points, cp.sum(w) == 1],
            lambda v: cdist(v, points).min(axis=1),
        ),
        "convex": Kind(lr.ConvexSet(ball(2)), norm(2), ball(2), axes(2)),
        "balls": Kind(
            lr.UnionOfBalls(centers, 0.1),
            lambda a, r: (cp.max(centers @ a) + 0.1 * r * cp.norm(a), []),
            lambda u: [
                cp.norm(u - (w := cp.Variable(10, nonneg=True)) @ centers) <= 0.1,
                cp.sum(w) == 1,
            ],
            lambda v: cdist(v, centers).min(axis=1),
            lr.UnionOfBalls(centers),
        ),
        "intersection": Kind(
            lr.Ellipsoidal(mean, root, 1) & bounds,
            cut,
            lambda u: [*ellipsoid(u), cp.abs(u - mean) <= 0.5 * widths],
            lambda v: np.maximum(mahalanobis(v), 2 * axes(np.inf)(v)),
        ),
        "union": Kind(
            lr.Ellipsoidal(mean, widths, 1) | lr.Box(mean, widths, 0.4),
            larger,
            either,
            lambda v: np.minimum(axes(2)(v), axes(np.inf)(v) / 0.4),
        ),
        "sum": Kind(
            lr.Ellipsoidal(0, widths, 1) + bounds,
            lambda a, r: (norm(2)(a, r)[0] + 0.5 * widths @ cp.abs(a), []),
            lambda u: [cp.abs(w := cp.Variable(d)) <= 0.5 * widths, *ball(2)(u - w)],
            lambda v: np.linalg.norm(np.maximum(abs(v - mean) / widths - 0.5, 0), axis=1),
        ),
        "wasserstein": Kind(
            lr.Wasserstein(0.1), lambda a, r: (mean @ a + 0.1 * r * cp.norm(a), [])
        ),
    }
