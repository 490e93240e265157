"""The largest Euclidean distance between two points of a set."""

import numpy as np

from lropt_dsl.arrays import Array
from lropt_dsl.errors import DataError
from lropt_dsl.sets.ball import Ball
from lropt_dsl.sets.base import UncertaintySet
from lropt_dsl.sets.budget import Budget
from lropt_dsl.sets.norm_ball import NormBall
from lropt_dsl.sets.scale import DENSE_LIMIT
from lropt_dsl.sets.scenarios import flat_rows
from lropt_dsl.sets.sphere import farthest
from lropt_dsl.sets.union_of_balls import UnionOfBalls

VERTICES = 5_000
CUTS, CUT_DIMENSION, TOLERANCE = 3_000, 5, 1e-4


def diameter(concrete: UncertaintySet) -> float:
    """In closed form if there is one, else from the vertices, else by cutting planes."""
    concrete.check()
    if isinstance(concrete, Ball) and (found := _of_ball(concrete)) is not None:
        return found
    if isinstance(concrete, UnionOfBalls):
        found = _of_translates(concrete._ball, flat_rows(concrete.centers))
        if found is not None:
            return found
    if (vertices := concrete.vertices(VERTICES)) is not None:
        return _of_round_balls(vertices, np.zeros(len(vertices)))
    parts = concrete.parts()
    radii = np.array([_round_radius(part) for part in parts])
    if not np.isnan(radii).any():
        return _of_round_balls(np.array([part.middle() for part in parts]), radii)
    return _by_cuts(concrete)


def _round_radius(part: UncertaintySet) -> float:
    """The radius of a Euclidean ball that is not stretched, and NaN for any other set."""
    if not (isinstance(part, NormBall) and part.p == 2 and part._map.diagonal):
        return np.nan
    widths = abs(part.stretch().diagonal())
    return np.nan if np.ptp(widths) else widths[0]


def _of_round_balls(centers: Array, radii: Array) -> float:
    reaches = (np.linalg.norm(centers[: k + 1] - c, axis=1) for k, c in enumerate(centers))
    return float(max((reach + radii[: k + 1]).max() + radii[k] for k, reach in enumerate(reaches)))


def _of_ball(ball: Ball) -> float | None:
    """Twice the largest `||radius * scale z||_2` over the unit body."""
    from scipy.sparse.linalg import svds

    matrix, p = ball.stretch(), getattr(ball, "p", None)
    if not (top := abs(matrix).max()):
        return 0.0
    matrix = matrix / top
    if p == 1:
        return 2 * top * float(np.sqrt(matrix.power(2).sum(axis=0).max()))
    if ball._map.diagonal:
        widths = abs(matrix.diagonal())
        if isinstance(ball, Budget):
            return 2 * top * float(np.linalg.norm(widths * ball.unit_maximizers(widths[None])))
        assert p is not None
        return 2 * top * float(np.linalg.norm(widths, 1 / (0.5 - 1 / p) if p > 2 else np.inf))
    if p != 2:
        return None
    if min(matrix.shape) <= DENSE_LIMIT:
        return 2 * top * float(np.linalg.norm(matrix.toarray(), 2))
    return 2 * top * float(svds(matrix, k=1, return_singular_vectors=False, rng=0)[0])


def _of_translates(ball: NormBall, centers: Array) -> float | None:
    """The largest `||gap + 2 radius * scale z||_2`, over gaps between centers and unit z."""
    if not np.isnan(radius := _round_radius(ball)):
        return _of_round_balls(centers, np.full(len(centers), radius))
    matrix = 2 * ball.stretch()
    each = (centers[: k + 1] - center for k, center in enumerate(centers))
    if ball._map.diagonal:
        widths = abs(matrix.diagonal())
        if ball.p == np.inf:
            return max(float(np.linalg.norm(abs(gaps) + widths, axis=1).max()) for gaps in each)
        if ball.p == 1:
            squares = ((g**2).sum(1) + (widths * (2 * abs(g) + widths)).max(1) for g in each)
            return max(float(square.max()) for square in squares) ** 0.5
    if ball.p != 2:
        return None
    if ball._map.diagonal:
        return max(_farthest(gaps, gaps * widths, widths) for gaps in each)
    if min(matrix.shape) > 10 * DENSE_LIMIT:
        return None
    axes, widths, _ = np.linalg.svd(matrix.toarray(), full_matrices=False)
    return max(_farthest(gaps, gaps @ axes * widths, widths) for gaps in each)


def _farthest(gaps: Array, pulls: Array, widths: Array) -> float:
    """The root of the largest `|gap|^2 + 2 pull @ z + |widths * z|^2` over the unit ball."""
    z = farthest(widths**2, pulls)
    squares = (gaps**2).sum(axis=1) + (2 * pulls * z).sum(axis=1) + z**2 @ widths**2
    return float(squares.max() ** 0.5)


def _by_cuts(concrete: UncertaintySet) -> float:
    """An upper bound within `TOLERANCE`, from a polytope around the differences of two points."""
    from scipy.spatial import HalfspaceIntersection

    size = concrete.dimension
    directions, attained = np.eye(size if size <= CUT_DIMENSION else 0), 0.0
    planes: list[Array] = []
    while 0 < len(directions) <= CUTS - len(planes) // 2:
        values, points = concrete.maximize(np.vstack([directions, -directions]))
        if not np.isfinite(values).all():
            return np.inf
        widths = np.add(*np.split(values, 2))
        attained = max(attained, np.linalg.norm(np.subtract(*np.split(points, 2)), axis=1).max())
        if size == 1 or not attained:
            return float(attained)
        widths = np.maximum(widths, TOLERANCE * attained / 10)  # A flat set gets an interior.
        planes += [*np.c_[directions, -widths], *np.c_[-directions, -widths]]
        scaled = np.array(planes) / np.r_[np.ones(size), attained]
        corners = HalfspaceIntersection(scaled, np.zeros(size), qhull_options="QJ").intersections
        corners = corners[corners @ np.sqrt(np.arange(2, size + 2)) >= 0]  # One of each pair.
        lengths = np.linalg.norm(corners, axis=1)
        if lengths.max() <= 1 + TOLERANCE:
            return float(attained * max(lengths.max(), 1))
        outer = np.argsort(-lengths)[: min((lengths > 1 + TOLERANCE).sum(), 4 + len(planes) // 8)]
        directions = corners[outer] / lengths[outer, None]
    raise DataError(
        f"The diameter of {concrete!r} has no closed form, and its {size} entries are too many to "
        "search. Take the diameter of a ball or a box that contains it, which is an upper bound."
    )
