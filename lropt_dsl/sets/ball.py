"""What the sets of the form `center + radius * scale z` share."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from lropt_dsl.arrays import Array, Shape, dense, flat, number
from lropt_dsl.errors import DataError, EmptySetError
from lropt_dsl.sets.affine import Affine
from lropt_dsl.sets.base import Sample, UncertaintySet, argument, labels_of
from lropt_dsl.sets.directions import Constraints, Directions
from lropt_dsl.sets.frame import Frame, frame_of
from lropt_dsl.sets.scale import Scale, check_scale, spread


class Ball(UncertaintySet):
    """The image `center + radius * scale z` of a symmetric unit body, which a subclass defines."""

    fields = ("center", "scale", "radius")
    center: Any
    scale: Any
    radius: Any

    def _define(self, center: Any, scale: Any, radius: Any) -> None:
        if isinstance(scale, cp.Expression):
            raise DataError("scale must hold numbers. To vary the size, make radius a Parameter.")
        self._set(labels=labels_of(center, scale))
        radius = argument(radius, "radius")
        if radius is not None and radius.shape != ():
            raise DataError(f"radius has shape {radius.shape}. Give one number, and use scale.")
        radius = float(radius) if isinstance(radius, np.ndarray) else radius
        self._set(center=argument(center, "center"), scale=argument(scale, "scale"), radius=radius)
        if isinstance(radius, float):
            self.check()
        shape = self.natural_shape()
        if self.scale is not None and shape is not None:
            check_scale(self.scale, shape)

    # The unit body

    def gauge(self, z: Array) -> Array:
        """The least multiple of the unit body that contains each row of z."""
        raise NotImplementedError

    def unit_support(self, directions: Directions, constraints: Constraints) -> cp.Expression:
        raise NotImplementedError

    def unit_membership(self, z: cp.Expression, radius: Any) -> Constraints:
        raise NotImplementedError

    def unit_maximizers(self, directions: Array) -> Array:
        raise NotImplementedError

    def unit_vertices(self, dimension: int, limit: int) -> Array | None:
        raise NotImplementedError

    def estimate_scale(self, rows: Array, shape: Shape) -> Any:
        """The standard scale for some flat rows."""
        return spread(rows).reshape(shape)

    # Completing the definition

    @property
    def omits_shape(self) -> bool:
        return self.center is None or self.scale is None

    @property
    def omits_size(self) -> bool:
        return self.radius is None

    def natural_shape(self) -> Shape | None:
        if self.shape is None and self.center is not None and self.center.shape:
            return self.center.shape
        if self.shape is None and self.scale is not None and self.scale.shape:
            return self.scale.shape[:1]
        return self.shape

    def fit(self, shape: Shape, sample: Sample | None) -> UncertaintySet:
        center, scale = self.center, self.scale
        if center is None:
            center = sample.rows.mean(axis=0).reshape(shape) if sample else np.zeros(shape)
        elif center.shape == ():
            center = center * np.ones(shape)
        elif center.shape != shape:
            raise DataError(
                f"center has shape {center.shape}, but the parameter has shape {shape}. Give a "
                "scalar, or an array of the parameter's shape."
            )
        if scale is None:
            scale = self.estimate_scale(sample.rows, shape) if sample else np.array(1.0)
        check_scale(scale, shape)
        radius = 1.0 if self.radius is None else self.radius
        center, scale = argument(center, "center"), argument(scale, "scale")
        return self._with(center=center, scale=scale, radius=radius, shape=shape)

    @property
    def size_fields(self) -> tuple[str, ...]:
        return ("radius",)

    def scaled(self, factor: float) -> UncertaintySet:
        radius = 1.0 if self.radius is None else self.radius
        return self._with(radius=radius * number(factor, "factor", 0, 1e300))

    def check(self) -> None:
        radius = self.radius if isinstance(self.radius, float) else dense(self.radius)
        if not radius >= 0:
            raise EmptySetError(f"radius is {radius}, so the set is empty. Give one of 0 or more.")

    # Geometry

    @cached_property
    def _map(self) -> Scale:
        return Scale.of(self.scale, self.shape or ())

    def reach(self, directions: Directions, constraints: Constraints) -> cp.Expression:
        """How far the set extends from its center in each direction."""
        stretched = directions.through(self._map, constraints)
        if not len(stretched.row):
            return cp.Constant(np.zeros(directions.count))
        reach = self.unit_support(stretched, constraints)
        return self._times_radius(reach, constraints)

    def _times_radius(self, vector: cp.Expression, constraints: Constraints) -> cp.Expression:
        if isinstance(self.radius, cp.Expression) and vector.parameters():  # Keep it DPP.
            copy = cp.Variable(vector.size)
            constraints.append(copy == vector)
            vector = copy
        return self.radius * vector

    def support(self, directions: Directions, constraints: Constraints) -> cp.Expression:
        return directions.dot(self.center, constraints) + self.reach(directions, constraints)

    def standardized(self, directions: Directions, constraints: Constraints) -> tuple[Any, Any]:
        """`offset, slopes` with `directions @ u = offset + slopes @ z`, for z in the unit body."""
        slopes = directions.through(self._map, constraints)
        if len(slopes.row):
            entries = Affine.of(self._times_radius(slopes.entries.expression(), constraints))
            slopes = replace(slopes, entries=entries)
        return directions.dot(self.center, constraints), slopes

    def level(self, directions: Directions, constraints: Constraints) -> cp.Expression:
        # On a flat set, terms cancel. Copies leave that to the solver, which allows for rounding.
        if not (self._map.diagonal and len(self._map.row) == directions.dimension):
            copies = cp.Variable(len(directions.row))
            constraints.append(copies == directions.entries.expression())
            directions = replace(directions, entries=Affine.of(copies))
        offset, slopes = self.standardized(directions, constraints)
        if len(slopes.row):
            constraints.append(slopes.entries.expression() == 0)
        return offset

    def membership(self, point: cp.Expression) -> Constraints:
        z = cp.Variable(self._map.shape[1])
        center = flat(dense(self.center) if sp.issparse(self.center) else self.center)
        return [point == center + self._map.matrix() @ z, *self.unit_membership(z, self.radius)]

    def nonzeros(self) -> Array | None:
        if not (sp.issparse(self.center) and sp.issparse(self.scale)):
            return None
        return np.union1d(flat(self.center).coords[0], self._map.row)

    def middle(self) -> Array:
        return dense(self.center).ravel()

    def stretch(self) -> sp.csr_array:
        """The matrix `radius * scale`, which maps the unit body onto the set about its center."""
        return self.radius * self._map.matrix()

    def maximize(self, directions: Array) -> tuple[Array, Array]:
        matrix = self.stretch()
        points = self.middle() + self.unit_maximizers(directions @ matrix) @ matrix.T
        return (directions * points).sum(axis=1), points

    def projected(self, entries: Array) -> UncertaintySet:
        scale = self._map.matrix().multiply(np.isin(np.arange(self.dimension), entries)[:, None])
        scale.eliminate_zeros()
        return self._with(scale=scale.tocsr().tocoo())

    def vertices(self, limit: int) -> Array | None:
        matrix = self._map.matrix()[:, np.unique(self._map.column)]
        corners = self.unit_vertices(matrix.shape[1], limit) if matrix.nnz else np.zeros((1, 0))
        return None if corners is None else self.middle() + self.radius * corners @ matrix.T

    def distances(self, points: Array) -> Array:
        """The least radius at which the set contains each point."""
        if self._frame is None:
            return UncertaintySet.scores(self._with(radius=1.0), points)
        return self.gauge(self._frame.backward(points, self.middle()))

    @cached_property
    def _frame(self) -> Frame | None:
        return frame_of(self._map, euclidean=getattr(self, "p", None) == 2)

    def scores(self, points: Array) -> Array:
        distances = self.distances(points)
        return distances / self.radius if self.radius else np.where(distances > 0, np.inf, 0)

    def includes(self, points: Array) -> Array:
        return self.distances(points) <= self.radius * (1 + 1e-7)
