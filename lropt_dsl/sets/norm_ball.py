"""Norm balls: the ellipsoid, the box, and every p-norm between and beyond."""

from itertools import product
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from lropt_dsl.arrays import Array, Shape, dense, finite, number, summing
from lropt_dsl.errors import DataError, EmptySetError
from lropt_dsl.sets.ball import Ball
from lropt_dsl.sets.base import Sample, UncertaintySet, labels_of
from lropt_dsl.sets.bounds import OpenBox
from lropt_dsl.sets.directions import Constraints, Directions
from lropt_dsl.sets.scale import covariance_root


class NormBall(Ball):
    """The set `{center + scale z : ||z||_p <= radius}`.

    What is omitted comes from the parameter's data, or with no data from the unit ball at 0.

    Args:
        p: The norm's order, from 1 to `np.inf`.
        center: A scalar, an array of the parameter's shape (dense or sparse) or a `cp.Parameter`.
        scale: A scalar, an array of the parameter's shape (entry by entry), or a matrix with one
            row for each entry of the parameter. Dense or sparse.
        radius: A number or a `cp.Parameter`. With data and no radius, the set is calibrated to
            cover 95% of new rows.
        context: A paired `ContextParameter` from which center and scale are predicted.
        predictor: A `torch.nn.Module` that makes the prediction.
    """

    p: float
    context: Any
    predictor: Any

    def __init__(
        self,
        p: float,
        center: Any = None,
        scale: Any = None,
        radius: Any = None,
        context: Any = None,
        predictor: Any = None,
    ) -> None:
        if predictor is not None and context is None:
            raise DataError("predictor has nothing to predict from. Give context= as well.")
        self._set(p=number(p, "p", 1), context=context, predictor=predictor)
        self._define(center, scale, radius)

    @property
    def dual(self) -> float:
        """The q with 1/p + 1/q = 1."""
        return np.inf if self.p == 1 else 1 / (1 - 1 / self.p)

    def structure(self) -> tuple[Any, ...]:
        return (*super().structure(), self.p)

    @property
    def omits_shape(self) -> bool:
        return super().omits_shape or self.context is not None

    @property
    def contexts(self) -> tuple[cp.Parameter, ...]:
        return () if self.context is None else (self.context,)

    def fit(self, shape: Shape, sample: Sample | None) -> UncertaintySet:
        if self.context is None:
            return super().fit(shape, sample)
        if sample is None:
            raise DataError("A set with context= is fitted to data. Give the parameter data=.")
        return sample.learn(self, shape, sample)

    def estimate_scale(self, rows: Array, shape: Shape) -> Any:
        if self.p == 2 and rows.shape[1] > 1:
            return covariance_root(rows)
        return super().estimate_scale(rows, shape)

    def gauge(self, z: Array) -> Array:
        return np.linalg.norm(z, self.p, axis=-1)

    def unit_support(self, directions: Directions, constraints: Constraints) -> cp.Expression:
        return directions.norms(self.dual, constraints)

    def unit_membership(self, z: cp.Expression, radius: Any) -> Constraints:
        return [cp.pnorm(z, self.p, approx=self.p == 2) <= radius]

    def unit_maximizers(self, directions: Array) -> Array:
        if self.p == 1:
            largest = np.arange(directions.shape[1]) == abs(directions).argmax(axis=1)[:, None]
            return np.sign(directions) * largest
        top = np.maximum(abs(directions).max(axis=1, keepdims=True), 1e-300)
        z = np.sign(directions) * (abs(directions) / top) ** (self.dual - 1)
        return z / np.maximum(self.gauge(z), 1)[:, None]

    def unit_vertices(self, dimension: int, limit: int) -> Array | None:
        if (self.p == 1 or dimension == 1) and 2 * dimension <= limit:
            return np.vstack([np.eye(dimension), -np.eye(dimension)])
        if self.p == np.inf and dimension <= np.log2(limit):
            return np.array(list(product((-1.0, 1.0), repeat=dimension)))
        return None

    def blocks(self, entries: Array) -> Array:
        return entries if self.p == np.inf and self._map.diagonal else super().blocks(entries)


class Ellipsoidal(NormBall):
    """The ellipsoid `{center + scale z : ||z||_2 <= radius}`. Arguments are as for `NormBall`.

    From data, `center` is the mean and `scale` a square root of the covariance.

    Examples:
        >>> Ellipsoidal(center=[0, 0], scale=[1, 2], radius=1).contains([[0, 2], [1, 1]])
        array([ True, False])
    """

    def __init__(
        self,
        center: Any = None,
        scale: Any = None,
        radius: Any = None,
        context: Any = None,
        predictor: Any = None,
    ) -> None:
        super().__init__(2, center, scale, radius, context, predictor)

    @staticmethod
    def from_inequality(A: Any, b: Any, radius: float = 1.0) -> "Ellipsoidal":
        """The ellipsoid `{u : ||A u + b||_2 <= radius}`, for A with independent columns."""
        A, b = dense(finite(A, "A")), dense(finite(b, "b"))
        if A.ndim != 2 or b.shape != A.shape[:1]:
            raise DataError(f"A has shape {A.shape} and b {b.shape}. Give a b for each row of A.")
        units = np.maximum(abs(A).max(axis=0), 1e-300)
        if np.linalg.matrix_rank(A / units) < A.shape[1]:
            raise DataError("A has dependent columns, so the set is unbounded. Use ConvexSet.")
        orthogonal, triangular = np.linalg.qr(A)
        scale = np.linalg.inv(triangular)
        center = -scale @ (orthogonal.T @ b)
        least = np.linalg.norm(A @ center + b) if A.shape[0] > A.shape[1] else 0.0
        if least > number(radius, "radius", 0):
            raise EmptySetError(f"||A u + b|| is at least {least:g}. Give a radius above that.")
        return Ellipsoidal(center, scale, np.sqrt(radius**2 - least**2))


class Box(NormBall):
    """The box `{center + scale z : ||z||_inf <= radius}`. Arguments are as for `NormBall`.

    From data, `center` is the mean and `scale` each entry's standard deviation.

    Examples:
        >>> Box.from_bounds([0, 10], [2, 14])
        Box(center=[ 1., 12.], scale=[1., 2.], radius=1.)
    """

    is_support = False  # Bounds stay fixed when an intersection with them is resized.

    def __init__(
        self,
        center: Any = None,
        scale: Any = None,
        radius: Any = None,
        context: Any = None,
        predictor: Any = None,
    ) -> None:
        super().__init__(np.inf, center, scale, radius, context, predictor)

    @staticmethod
    def from_bounds(lower: Any, upper: Any) -> UncertaintySet:
        """The box `lower <= u <= upper`. With an infinite bound, it becomes a `Polyhedral`."""
        labels = labels_of(lower, upper)
        lower, upper = _bound(lower, "lower", -np.inf), _bound(upper, "upper", np.inf)
        if lower.shape and upper.shape and lower.shape != upper.shape:
            raise DataError(f"lower has shape {lower.shape} and upper {upper.shape}. Match them.")
        if (lower > upper).any():
            raise EmptySetError("lower exceeds upper, so the box is empty. Swap or fix the bounds.")
        if np.isinf(upper - lower).any():
            return OpenBox(lower, upper)._with(labels=labels)
        box = Box((lower + upper) / 2, (upper - lower) / 2, 1.0)
        return box._with(is_support=True, labels=labels)

    def support(self, directions: Directions, constraints: Constraints) -> cp.Expression:
        if not self.is_support or isinstance(self.radius, cp.Expression):
            return super().support(directions, constraints)
        # Each end has a row of its own, so that a very loose one does not swamp the other.
        center, reach = self.middle(), self.stretch().diagonal()
        larger = cp.Variable(len(directions.row))
        for end in (center - reach, center + reach):
            at_end = directions.entries.mapped(sp.diags_array(end[directions.column]).tocsr())
            constraints.append(at_end.expression() <= larger)
        return summing(directions.row, directions.count) @ larger


def _bound(value: Any, name: str, unbounded: float) -> Array:
    absent = np.equal(value, unbounded) if np.asarray(value).dtype.kind == "f" else False
    numbers = finite(np.where(absent, 0, value) if np.any(absent) else value, name)
    return np.where(absent, unbounded, dense(numbers))
