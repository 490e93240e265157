"""The volume of a set, and uniform points in it.

A set is a union of convex bodies. Each point belongs to one of the bodies that hold it, its owner,
so that overlaps count once.
"""

import copy
from functools import cached_property
from typing import Any

import cvxpy as cp
import numpy as np
from scipy.special import logsumexp, softmax

from lropt_dsl.arrays import Array
from lropt_dsl.errors import DataError
from lropt_dsl.sets.ball import Ball
from lropt_dsl.sets.base import UncertaintySet
from lropt_dsl.sets.bodies import BallBody, Body, ball_body, body_of
from lropt_dsl.sets.conic import ConicForm
from lropt_dsl.sets.scenarios import flat_rows
from lropt_dsl.sets.union_of_balls import UnionOfBalls
from lropt_dsl.sets.unit_bodies import BLOCK

DRAWS = 100_000  # For a volume, over all the bodies.


class Cover:
    """Any convex bodies. A point's owner is the first body that holds it."""

    def __init__(self, parts: list[UncertaintySet], bodies: list[Body]) -> None:
        self.parts, self.bodies, self.dimension = parts, bodies, parts[0].dimension

    @cached_property
    def rank(self) -> int:
        return max(body.rank for body in self.bodies)

    @cached_property
    def log_volumes(self) -> Array:
        """Each body's volume, in which bodies of a lower rank than the rest count for nothing."""
        return np.array([b.log_volume if b.rank == self.rank else -np.inf for b in self.bodies])

    def owns(self, k: int, points: Array) -> Array:
        """Which of body k's points are its own."""
        own = np.ones(len(points), dtype=bool)
        for earlier in self.bodies[:k]:
            if earlier.rank == self.bodies[k].rank:
                own[own] = ~earlier.includes(points[own])
        return own

    def share(self, k: int, draws: int, rng: np.random.Generator) -> float:
        """An estimate of the share of body k that is its own."""
        if not k:
            return 1.0
        draws = min(draws, max(BLOCK // self.dimension, 500))
        return float(self.owns(k, self.bodies[k].draw(draws, rng)).mean())

    def touching(self, k: int) -> Array:
        """The bodies before body k that meet it."""
        point = cp.Variable(self.dimension)
        own = self.parts[k].membership(point)
        both = (ConicForm.of(point, own + part.membership(point)) for part in self.parts[:k])
        return np.flatnonzero([each.is_inhabited() for each in both])


class VoronoiCover(Cover):
    """Equal balls. A point's owner is the ball with the nearest center, in the balls' own norm."""

    def __init__(self, ball: BallBody, centers: Array) -> None:
        self.ball, self.dimension = ball, centers.shape[1]
        self.centers = np.array(list({(c + 0.0).tobytes(): c for c in centers}.values()))
        self.log_volumes = np.full(len(self.centers), ball.log_volume)
        self.bodies: list[Any] = []
        for center in self.centers:
            body = copy.copy(ball)
            body.center = center
            self.bodies.append(body)

    def _neighbors(self, k: int) -> tuple[Array, Array]:
        """The other balls that meet ball k, and their centers in its unit coordinates."""
        if not self.rank:
            return np.zeros(0, dtype=int), np.zeros((0, 0))
        z = self.bodies[k].coordinates(self.centers)
        near = np.flatnonzero((self.ball.ball.gauge(z) <= 2) & (np.arange(len(z)) != k))
        return near, z[near]

    def owns(self, k: int, points: Array) -> Array:
        own, (near, others) = np.ones(len(points), dtype=bool), self._neighbors(k)
        if len(near):
            z, gauge = self.bodies[k].coordinates(points), self.ball.ball.gauge
            # Under the 1-norm and the max-norm, ties have volume. They go to the earlier ball.
            distances = gauge(z)
            for j, other in zip(near, others, strict=True):
                own &= distances * (1 + 1e-10 * np.sign(k - j)) <= gauge(z - other)
        return own

    def share(self, k: int, draws: int, rng: np.random.Generator) -> float:
        near, others = self._neighbors(k)
        if not len(near):
            return 1.0
        if getattr(self.ball.ball, "p", None) != 2:
            draws = min(draws, max(BLOCK // self.dimension, 500))
            return float(self.owns(k, self.bodies[k].draw(draws, rng)).mean())
        # Only the coordinates in the neighbors' span matter, and a uniform point of the ball is
        # the start of a uniform point on a sphere with two more coordinates.
        others = np.asarray(np.linalg.qr(others.T, mode="r"))
        g = rng.normal(size=(len(others), draws))
        g /= np.sqrt((g * g).sum(axis=0) + rng.chisquare(self.rank + 2 - len(g), draws))
        return float((others.T @ g <= (others**2).sum(axis=0)[:, None] / 2).all(axis=0).mean())

    def touching(self, k: int) -> Array:
        near = self._neighbors(k)[0]
        return near[near < k]


def cover_of(concrete: UncertaintySet, seed: int) -> Cover:
    """The set's convex bodies."""
    concrete.check()
    if (points := concrete.finite_points()) is not None:
        concrete = UnionOfBalls(points, 0.0).concrete()
    if isinstance(concrete, UnionOfBalls) and (ball := ball_body(concrete._ball)) is not None:
        return VoronoiCover(ball, flat_rows(concrete.centers))
    parts = concrete.parts()
    if len(parts) > 1:
        parts = [part for part in parts if isinstance(part, Ball) or part._conic.is_inhabited()]
    return Cover(parts, [body_of(part, seed) for part in parts])


def log_volume(concrete: UncertaintySet, seed: int) -> float:
    """The log of `sum over k of volume(body k) * P(a uniform point of body k is its own)`."""
    cover = cover_of(concrete, seed)
    if cover.rank < cover.dimension:
        return -np.inf
    if len(cover.bodies) == 1:
        return float(cover.bodies[0].log_volume)
    rng = np.random.default_rng(seed)
    solid = np.flatnonzero(np.isfinite(cover.log_volumes)).tolist()
    shares = [cover.share(k, max(DRAWS // len(solid), 500), rng) for k in solid]
    return float(logsumexp(cover.log_volumes[solid], b=shares))


def volume(concrete: UncertaintySet, seed: int) -> float:
    """The volume as a plain number, if a float can hold it."""
    logarithm = log_volume(concrete, seed)
    if 708 < abs(logarithm) < np.inf:
        raise DataError(
            f"The volume is exp({logarithm:.6g}), which a float cannot hold. Use volume(log=True)."
        )
    return float(np.exp(logarithm))


def sample(concrete: UncertaintySet, count: int, seed: int) -> Array:
    """Uniform flat points: pick a body by volume, draw in it, and keep what is its own."""
    cover, rng = cover_of(concrete, seed), np.random.default_rng(seed)
    if len(cover.bodies) == 1:
        return cover.bodies[0].draw(count, rng)
    odds, kept, tried = softmax(cover.log_volumes), [np.zeros((0, cover.dimension))], 0
    while sum(map(len, kept)) < count:
        batch = max(1, min(max(count, tried), BLOCK // cover.dimension))
        tried += batch
        for k in np.flatnonzero(counts := rng.multinomial(batch, odds)).tolist():
            points = cover.bodies[k].draw(counts[k], rng)
            kept.append(points[cover.owns(k, points)])
    return rng.permutation(np.vstack(kept))[:count]
