"""Convex sets as solids, which have a volume and can be sampled uniformly."""

from collections.abc import Callable
from functools import cached_property
from math import lgamma, log

import numpy as np

from lropt_dsl.arrays import Array
from lropt_dsl.errors import DataError
from lropt_dsl.sets.ball import Ball
from lropt_dsl.sets.base import UncertaintySet
from lropt_dsl.sets.frame import Frame, frame_of
from lropt_dsl.sets.intersection import Intersection
from lropt_dsl.sets.norm_ball import Box
from lropt_dsl.sets.polyhedral import Polyhedral
from lropt_dsl.sets.scale import Scale
from lropt_dsl.sets.unit_bodies import BLOCK, unit_log_volume, unit_sample

HULL_RANK, HULL_VERTICES = 7, 500  # The largest polytope to cut into simplices.
HITS = 20_000  # The points that a volume by rejection rests on, for an error under 1%.
RAREST = 1e-3  # The least share of its envelope that a set may fill.
SOLVED_DIMENSION = 3  # The most dimensions in which membership by a solver is quick enough.


class Body:
    """A convex set of `rank` dimensions, with its volume in that many dimensions."""

    rank: int

    @property
    def log_volume(self) -> float:
        raise NotImplementedError

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        """Independent uniform flat points."""
        raise NotImplementedError

    def includes(self, points: Array) -> Array:
        raise NotImplementedError


class BallBody(Body):
    """A unit body under a one-to-one map."""

    def __init__(self, ball: Ball, frame: Frame) -> None:
        self.ball, self.center, self.frame, self.rank = ball, ball.middle(), frame, frame.rank

    @property
    def log_volume(self) -> float:
        growth = self.frame.log_determinant + self.rank * log(self.ball.radius)
        return unit_log_volume(self.ball, self.rank) + growth

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        z = unit_sample(self.ball, self.rank, count, rng)
        return self.center + self.frame.forward(self.ball.radius * z)

    def coordinates(self, points: Array) -> Array:
        """Each point as one of the unit body's space, or infinite if it is off this body's."""
        return self.frame.backward(points, self.center) / self.ball.radius

    def includes(self, points: Array) -> Array:
        return self.ball.gauge(self.coordinates(points)) <= 1


class Polytope(Body):
    """The hull of some points, as cones from an inner point over its facets."""

    def __init__(self, points: Array) -> None:
        from scipy.spatial import ConvexHull

        self.center = points.mean(axis=0)
        offsets = (points - self.center) * (np.ptp(points, axis=0) > 1e-12 * abs(self.center))
        frame = frame_of(Scale.of(offsets.T, points.shape[1:]), euclidean=True)
        assert frame is not None
        self.frame, self.rank = frame, frame.rank
        z = frame.coordinates(offsets)
        if self.rank > 1:
            hull = ConvexHull(z, qhull_options="QJ")  # Joggled, so that every facet is a simplex.
            self.facets, self.planes = z[hull.simplices], hull.equations
        elif self.rank:
            self.facets = np.array([[[z.min()]], [[z.max()]]])
            self.planes = np.array([[-1, z.min()], [1, -z.max()]])
        else:
            self.facets, self.planes = np.zeros((1, 0, 0)), np.zeros((0, 1))
        self.sizes = abs(np.linalg.det(self.facets))

    @property
    def log_volume(self) -> float:
        return np.log(self.sizes.sum()) - lgamma(self.rank + 1) + self.frame.log_determinant

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        facets = self.facets[rng.choice(len(self.sizes), count, p=self.sizes / self.sizes.sum())]
        weights = rng.dirichlet(np.ones(self.rank + 1), count)[:, 1:]
        return self.center + self.frame.forward(np.einsum("nk,nkd->nd", weights, facets))

    def includes(self, points: Array) -> Array:
        if not self.rank:
            return (points == self.center).all(axis=1)
        z = self.frame.backward(points, self.center)
        return _within(self.planes, np.nan_to_num(z, posinf=1e9))


class Carved(Body):
    """The points of an envelope that pass a test."""

    def __init__(
        self, convex: UncertaintySet, envelope: Body, test: Callable[[Array], Array], seed: int
    ) -> None:
        self.convex, self.envelope, self.test, self.seed = convex, envelope, test, seed
        self.rank = envelope.rank

    def _hits(self, count: int, rng: np.random.Generator) -> tuple[Array, float]:
        """At least `count` points, and the share of draws that they are."""
        kept: list[Array] = []
        hits = tried = 0
        while hits < max(count, 1):
            batch = max(1, min(max(count, tried), BLOCK // self.convex.dimension))
            points = self.envelope.draw(batch, rng)
            kept.append(points[self.test(points)])
            hits, tried = hits + len(kept[-1]), tried + batch
            if hits + 20 < RAREST * tried:
                raise DataError(
                    f"{self.convex!r} fills under {RAREST:.1%} of the simplest set around it, so "
                    "it cannot be sampled or measured. Use a ball or a Budget, or fewer entries."
                )
        return np.vstack(kept), hits / tried

    @cached_property
    def log_volume(self) -> float:
        share = self._hits(HITS, np.random.default_rng([self.seed, 1]))[1]
        return self.envelope.log_volume + np.log(share)

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        return self._hits(count, rng)[0][:count]

    def includes(self, points: Array) -> Array:
        return self.test(points)


def ball_body(ball: UncertaintySet) -> BallBody | None:
    """The body of a ball whose scale has a one-to-one form."""
    if not isinstance(ball, Ball):
        return None
    if not ball.radius:
        ball = ball._with(scale=np.array(0.0), radius=1.0)
    return None if ball._frame is None else BallBody(ball, ball._frame)


def body_of(convex: UncertaintySet, seed: int) -> Body:
    """A convex set's body: in closed form if possible, else by simplices, else by rejection."""
    if (ball := ball_body(convex)) is not None:
        return ball
    vertices = convex.vertices(HULL_VERTICES)
    if vertices is not None and min(len(vertices) - 1, convex.dimension) <= HULL_RANK:
        return Polytope(vertices)
    if vertices is not None and len(vertices) <= convex.dimension + 1:  # A simplex.
        return Polytope(vertices)
    members = convex.members if isinstance(convex, Intersection) else (convex,)
    balls = [ball_body(member) for member in members]
    envelopes: list[Body] = [ball for ball in balls if ball is not None]
    tests = [
        member.includes if ball is None else ball.includes
        for member, ball in zip(members, balls, strict=True)
        if ball is not None or isinstance(member, Polyhedral)
    ]
    if len(tests) < len(members):
        if convex.dimension > SOLVED_DIMENSION:
            raise DataError(
                f"{convex!r} needs a solver to tell its points, which is too slow to sample or "
                f"measure it past {SOLVED_DIMENSION} entries. Use balls, Budget or Polyhedral."
            )
        return _sandwiched(convex, seed)
    envelope = min([*envelopes, _bounding_box(convex)], key=lambda b: (b.rank, b.log_volume))
    return Carved(convex, envelope, lambda u: np.all([test(u) for test in tests], axis=0), seed)


def _extremes(convex: UncertaintySet, directions: Array) -> tuple[Array, Array]:
    values, points = convex.maximize(directions)
    if not np.isfinite(values).all():
        raise DataError(f"{convex!r} is unbounded, so it has no uniform law. Bound every entry.")
    return values, points


def _bounding_box(convex: UncertaintySet) -> BallBody:
    axes = np.eye(convex.dimension)
    upper, lower = _extremes(convex, axes)[0], -_extremes(convex, -axes)[0]
    flat = upper - lower <= 1e-8 * (abs(upper) + abs(lower))
    box = ball_body(Box((upper + lower) / 2, (upper - lower) / 2 * ~flat).concrete())
    assert box is not None
    return box


def _sandwiched(convex: UncertaintySet, seed: int) -> Body:
    """Rejection that asks the solver only between an inner and an outer polytope."""
    box = _bounding_box(convex)
    if not box.rank:
        return box
    normals = np.random.default_rng(0).normal(size=(8**box.rank * 2, box.rank))
    directions = normals @ box.frame.coordinates(np.eye(convex.dimension)).T
    values, points = _extremes(convex, directions)
    inner, planes = Polytope(points), np.c_[directions, -values]

    def test(u: Array) -> Array:
        inside = inner.includes(u)
        unsure = ~inside & _within(planes, u)
        inside[unsure] = convex.includes(u[unsure])
        return inside

    return Carved(convex, box, test, seed)


def _within(planes: Array, points: Array) -> Array:
    """Whether each point has `planes @ [*point, 1] <= 0`."""
    blocks = np.array_split(points, 1 + len(points) * len(planes) // BLOCK)
    return np.concatenate([(u @ planes[:, :-1].T <= -planes[:, -1]).all(axis=1) for u in blocks])
