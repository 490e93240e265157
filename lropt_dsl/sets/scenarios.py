"""A finite list of points."""

from typing import Any

import cvxpy as cp
import numpy as np

from lropt_dsl.arrays import Array, Shape, dense, finite, gather, number
from lropt_dsl.errors import DataError, EmptySetError
from lropt_dsl.sets.base import Sample, UncertaintySet
from lropt_dsl.sets.directions import Constraints, Directions
from lropt_dsl.sets.norm_ball import Box


class Scenarios(UncertaintySet):
    """The finite set of the rows of `points`, or of the parameter's data if that is omitted.

    Any function of the parameter is accepted over scenarios, if it is convex in the decisions.

    Examples:
        >>> Scenarios([[0, 0], [2, 2]]).contains([[2, 2], [1, 1]])
        array([ True, False])
    """

    fields = ("points",)
    points: Any

    def __init__(self, points: Any = None) -> None:
        if points is not None:
            points = dense(finite(points, "points"))
            if not points.ndim or not points.size:
                raise EmptySetError("points has no rows. Give one scenario per row.")
        self._set(points=points)

    @property
    def omits_shape(self) -> bool:
        return self.points is None

    def natural_shape(self) -> Shape | None:
        return None if self.points is None else self.points.shape[1:]

    def fit(self, shape: Shape, sample: Sample | None) -> UncertaintySet:
        if self.points is None:
            if sample is None:
                raise DataError("Scenarios() has no points. Give it points, or the parameter data.")
            return Scenarios(sample.rows.reshape(-1, *shape)).fit(shape, None)
        if self.points.shape[1:] != shape:
            raise DataError(
                f"points has shape {self.points.shape}, but the parameter has shape {shape}. "
                "Give one scenario of that shape per row."
            )
        return self._with(shape=shape)

    @property
    def size_fields(self) -> tuple[str, ...]:
        return ("points",)

    def scaled(self, factor: float) -> UncertaintySet:
        points = self.concrete().points
        mean = points.mean(axis=0)
        return self._with(points=mean + number(factor, "factor", 0, 1e300) * (points - mean))

    def support(self, directions: Directions, constraints: Constraints) -> cp.Expression:
        return hull_support(self.points, directions, constraints)

    def parts(self) -> list[UncertaintySet]:
        point = Box(0.0, 0.0, 0.0).fit(self.shape or (), None)
        return [point._with(center=self.points[k]) for k in range(self.points.shape[0])]

    def finite_points(self) -> Array:
        return flat_rows(self.points)

    def vertices(self, limit: int) -> Array:
        return flat_rows(self.points)

    def middle(self) -> Array:
        return flat_rows(self.points).mean(axis=0)

    def maximize(self, directions: Array) -> tuple[Array, Array]:
        values = directions @ flat_rows(self.points).T
        return values.max(axis=1), flat_rows(self.points)[values.argmax(axis=1)]

    def scores(self, points: Array) -> Array:
        raise DataError("A finite list covers no new rows at any size. Use UnionOfBalls.")

    def includes(self, points: Array) -> Array:
        return among(points, flat_rows(self.points))


def among(points: Array, own: Array) -> Array:
    """Whether each point is a row of `own`, to within rounding."""
    from scipy.spatial import KDTree

    units = np.maximum(abs(own).max(axis=0), 1e-100)
    # One projection rules out nearly every point, where a tree in many dimensions is slow.
    weights = (2 + np.cos(np.arange(len(units)))) / (3 * len(units)) / units
    keys, wanted = np.sort(own @ weights), points @ weights
    near = keys.searchsorted(wanted - 2e-9) < keys.searchsorted(wanted + 2e-9)
    if near.any():
        near[near] = KDTree(own / units).query(points[near] / units, p=np.inf)[0] <= 1e-9
    return near


def flat_rows(points: Any) -> Array:
    """One flat point per row."""
    return dense(points).reshape(points.shape[0], -1)


def hull_support(points: Any, directions: Directions, constraints: Constraints) -> cp.Expression:
    """The support function of the rows of an array or a CVXPY parameter."""
    count, products = points.shape[0], directions.dots(points, constraints)
    if not products.entries.varies().any():
        return cp.Constant(dense(products.dense()).max(axis=1))
    bound = cp.Variable(directions.count)
    constraints.append(products.entries.expression() <= gather(bound, products.row))
    # A product that is missing from the sparse pattern is zero.
    short = np.flatnonzero(np.bincount(products.row, minlength=directions.count) < count)
    if len(short):
        constraints.append(gather(bound, short) >= 0)
    return bound
