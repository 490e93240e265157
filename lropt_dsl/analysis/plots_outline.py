"""The shadow of a set on one or two coordinates, as polygons. It draws nothing."""

from dataclasses import dataclass
from typing import Any

import cvxpy as cp
import numpy as np

from lropt_dsl.arrays import Array
from lropt_dsl.sets.conic import ConicForm

COMPASS = np.array([[1.0, 0], [0, 1], [-1, 0], [0, -1]])
ACCURACY = 5e-4  # How far a polygon may fall short of the set, as a share of its thickness.


@dataclass(frozen=True)
class Shadow:
    """Convex polygons whose union is the projection. One may be a segment or a point.

    An unbounded set is cut off some way outside `window`, which holds the lower and the upper
    corner of what to show. For a bounded set that is None.
    """

    polygons: list[Array]
    window: Array | None = None


def _clipped(part: Any, entries: list[int], low: Array, high: Array) -> ConicForm:
    """A convex set, with two of its entries confined to a box."""
    point = cp.Variable(part.dimension)
    seen = point[entries]
    return ConicForm.of(point, [*part.membership(point), seen >= low, seen <= high])


def shadow(region: Any, entries: list[int], near: Array) -> Shadow:
    """Project a concrete set on two entries, which may be equal. `near` are points to show too."""
    if (points := region.finite_points()) is not None:
        return Shadow(list(points[:, None, entries]))
    polygons, unbounded = [], []
    for part in region.parts():
        values, points = _extremes(part, entries, COMPASS)
        if np.isfinite(values).all():
            polygons.append(_polygon(part, entries, points))
        elif not np.isneginf(values).any():  # Otherwise the part is empty.
            inside = _extremes(part, entries, np.zeros((1, 2)))[1]
            # Along a parabola no ray proves a direction unbounded, so a solver stops far out.
            close = abs(points).max(axis=1) < 300 * abs(np.vstack([near, inside, [1, 1]])).max()
            near = np.vstack([near, inside, points[close]])
            unbounded.append(part)
    if not unbounded:
        return Shadow(polygons)
    known = np.vstack([near, *polygons])
    low, high = known.min(axis=0), known.max(axis=0)
    size = abs(known).max(axis=0)
    margin = np.where(high - low > 1e-6 * size, 0.3 * (high - low), np.maximum(2 * size, 2))
    for part in unbounded:
        clipped = _clipped(part, entries, low - 3 * margin, high + 3 * margin)
        polygons.append(_polygon(clipped, entries, _extremes(clipped, entries, COMPASS)[1]))
    return Shadow(polygons, np.array([low - margin, high + margin]))


def _extremes(part: Any, entries: list[int], directions: Array) -> tuple[Array, Array]:
    """The support function of the projection, and points that attain it."""
    lifted = np.zeros((len(directions), part.dimension))
    np.add.at(lifted.T, entries, directions.T)
    values, points = part.maximize(lifted)
    return values, points[:, entries]


def _polygon(part: Any, entries: list[int], corners: Array) -> Array:
    """Push each edge out to the set's boundary until none moves. Corners run anticlockwise."""
    width = np.ptp(corners, axis=0)
    noise = 1e-7 * abs(corners).max(axis=0)
    if (width <= noise).any() or entries[0] == entries[1]:  # A point, or a segment along an axis.
        ends = np.array([corners.min(axis=0), corners.max(axis=0)])
        return ends[:1] if (width <= noise).all() else ends
    unsettled = np.ones(len(corners), dtype=bool)  # Of the edge that starts at each corner.
    while True:
        edges = (np.roll(corners, -1, axis=0) - corners) / width
        lengths = np.linalg.norm(edges, axis=1)
        x, y = ((corners - corners[0]) / width).T
        area = (x * edges[:, 1] - y * edges[:, 0]).sum() / 2  # A thin set needs finer edges.
        tolerance = max(ACCURACY * area, 5e-6, *(noise / width))
        at = np.flatnonzero(unsettled & (lengths > tolerance))
        if not len(at):
            return corners
        normals = edges[at, ::-1] * [1, -1] / lengths[at, None] / width
        found = _extremes(part, entries, normals)[1]
        moved = ((found - corners[at]) * normals).sum(axis=1) > tolerance
        unsettled = np.insert(np.isin(np.arange(len(corners)), at[moved]), at[moved] + 1, True)
        corners = np.insert(corners, at[moved] + 1, found[moved], axis=0)


def boundary(polygons: list[Array]) -> Array:
    """The outline of a union of polygons, as one line that is broken by rows of NaN."""
    from matplotlib.path import Path

    rings = [np.vstack([polygon, polygon[:1], [np.nan, np.nan]]) for polygon in polygons]
    if len(rings) == 1:
        return rings[0]
    line = np.vstack([_subdivided(ring) for ring in rings])
    for polygon in polygons:
        middle = polygon.mean(axis=0)
        inner = middle + (1 - 1e-6) * (polygon - middle)  # So that it does not hide its own edge.
        near = np.flatnonzero(((line > inner.min(axis=0)) & (line < inner.max(axis=0))).all(axis=1))
        line[near[Path(inner).contains_points(line[near])]] = np.nan
    return line


def _subdivided(ring: Array) -> Array:
    """A ring with points along its edges, so that part of an edge can be hidden."""
    steps = max(1, 600 // len(ring))
    shares = np.arange(steps)[:, None] / steps
    points = ring[:-2, None] + shares * np.diff(ring[:-1], axis=0)[:, None]
    return np.vstack([points.reshape(-1, 2), ring[-2:]])
