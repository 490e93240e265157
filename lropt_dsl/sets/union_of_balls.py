"""A union of equal balls."""

from functools import cached_property
from typing import Any

import cvxpy as cp
import numpy as np

from lropt_dsl.arrays import Array, Shape, dense, finite
from lropt_dsl.errors import DataError
from lropt_dsl.sets.base import Sample, UncertaintySet
from lropt_dsl.sets.directions import Constraints, Directions
from lropt_dsl.sets.norm_ball import NormBall
from lropt_dsl.sets.scenarios import flat_rows, hull_support


class UnionOfBalls(UncertaintySet):
    """The union of `{centers[k] + scale z : ||z||_p <= radius}` over the rows of `centers`.

    The worst case of `a @ u` is `max_k a @ centers[k] + radius ||scale' a||_q`, so all the balls
    share one norm. With data and no radius, the set is calibrated to cover 95% of new rows.

    Examples:
        >>> UnionOfBalls([[0, 0], [5, 0]], radius=1).contains([[4.5, 0], [2.5, 0]])
        array([ True, False])
    """

    fields = ("centers", "scale", "radius")
    centers: Any
    scale: Any
    radius: Any
    p: float

    def __init__(self, centers: Any, radius: Any = None, p: float = 2, scale: Any = 1.0) -> None:
        centers = dense(finite(centers, "centers"))
        if not centers.ndim or not centers.size:
            raise DataError("centers is empty or a scalar. Give one center per row.")
        ball = NormBall(p, np.zeros(centers.shape[1:]), 1.0 if scale is None else scale, radius)
        self._set(centers=centers, scale=ball.scale, radius=ball.radius, p=ball.p)

    @cached_property
    def _ball(self) -> NormBall:
        """One of the balls, moved to the origin."""
        arrays = {"center": np.zeros(self.shape or ()), "scale": self.scale, "radius": self.radius}
        return NormBall(self.p)._with(**arrays, shape=self.shape)

    def structure(self) -> tuple[Any, ...]:
        return (*super().structure(), self.p)

    @property
    def omits_size(self) -> bool:
        return self.radius is None

    def natural_shape(self) -> Shape:
        return self.centers.shape[1:]

    def fit(self, shape: Shape, sample: Sample | None) -> UncertaintySet:
        if self.centers.shape[1:] != shape:
            raise DataError(
                f"centers has shape {self.centers.shape}, but the parameter has shape {shape}. "
                "Give one center of that shape per row."
            )
        return self._with(radius=1.0 if self.radius is None else self.radius, shape=shape)

    @property
    def size_fields(self) -> tuple[str, ...]:
        return ("radius",)

    def scaled(self, factor: float) -> UncertaintySet:
        """The union with each ball stretched about its own center by `factor`."""
        return self._with(radius=self._ball.scaled(factor).arrays()["radius"])

    def check(self) -> None:
        self._ball.check()

    def support(self, directions: Directions, constraints: Constraints) -> cp.Expression:
        farthest = hull_support(self.centers, directions, constraints)
        return farthest + self._ball.reach(directions, constraints)

    def parts(self) -> list[UncertaintySet]:
        return [self._ball._with(center=self.centers[k]) for k in range(self.centers.shape[0])]

    def middle(self) -> Array:
        return flat_rows(self.centers).mean(axis=0)

    def maximize(self, directions: Array) -> tuple[Array, Array]:
        centers = flat_rows(self.centers)
        points = centers[(directions @ centers.T).argmax(1)] + self._ball.maximize(directions)[1]
        return (directions * points).sum(axis=1), points

    def vertices(self, limit: int) -> Array | None:
        centers = flat_rows(self.centers)
        corners = self._ball.vertices(limit // len(centers)) if len(centers) <= limit else None
        return None if corners is None else (centers[:, None] + corners).reshape(-1, self.dimension)

    def scores(self, points: Array) -> Array:
        from scipy.spatial.distance import cdist

        frame, middle = self._ball._frame, self.middle()
        if self.radius and frame and frame.rank == self.dimension:  # One inverse serves every ball.
            ends = (frame.backward(each, middle) for each in (points, flat_rows(self.centers)))
            return cdist(*ends, "minkowski", p=self.p).min(axis=1) / self.radius
        return np.min([part.scores(points) for part in self.parts()], axis=0)

    def includes(self, points: Array) -> Array:
        return self.scores(points) <= 1 + 1e-7
