"""A ball of distributions around the data."""

from typing import Any, NoReturn

import numpy as np

from lropt_dsl.arrays import Array, Shape, number, whole
from lropt_dsl.errors import DataError, RobustRuleError
from lropt_dsl.quiet import quiet
from lropt_dsl.sets.base import Sample, UncertaintySet
from lropt_dsl.sets.norm_ball import NormBall
from lropt_dsl.sets.scale import spread


class Wasserstein(UncertaintySet):
    """The distributions within a Wasserstein distance `radius` of the data's.

    The distance from P to Q is the least `(E ||u - v||_p^order)^(1/order)` over joint laws with
    marginals P and Q; for order infinity, the least largest distance moved. It is in the data's
    own units. Use the parameter inside `expectation` and `cvar` only.

    Args:
        radius: A number or a `cp.Parameter`. If it is omitted, `train()` must choose it.
        order: 1, 2 or `np.inf`.
        p: The norm that measures the distance between two values.
        clusters: If given, the ball is centered on this many k-means centers, each weighted by
            its share of the rows (mean-robust optimization). That ball need not contain the
            data's own distribution unless `radius` is at least the distance between the two.
        support: A convex set to which the distributions are confined. It must contain the data.

    Examples:
        >>> import cvxpy as cp, lropt_dsl as lr
        >>> u = lr.UncertainParameter((), Wasserstein(0.5), data=[1, 2, 3])
        >>> round(lr.RobustProblem(cp.Minimize(lr.expectation(2 * u))).solve(), 4)
        5.0
    """

    fields = ("points", "weights", "radius")
    points: Any
    weights: Any
    radius: Any
    order: float
    norm: NormBall
    clusters: int | None
    support_set: UncertaintySet | None

    def __init__(
        self,
        radius: Any = None,
        order: float = 1,
        p: float = 2,
        clusters: int | None = None,
        support: UncertaintySet | None = None,
    ) -> None:
        if number(order, "order", 1) not in (1, 2, np.inf):
            raise DataError(f"order must be 1, 2 or np.inf; got {order!r}.")
        if support is not None and (not isinstance(support, UncertaintySet) or support.contexts):
            raise DataError("support must be a convex set, such as Box.from_bounds(0, 1).")
        if support and support.has_parameters:
            raise DataError("support has a parameter, but must hold the data. Give it numbers.")
        norm = NormBall(p, radius=radius)
        self._set(points=None, weights=None, radius=norm.radius, order=order, norm=norm)
        self._set(clusters=None if clusters is None else whole(clusters, "clusters"))
        self._set(support_set=support)

    @property
    def p(self) -> float:
        """The order of the norm between values."""
        return self.norm.p

    def structure(self) -> tuple[Any, ...]:
        return (*super().structure(), self.order, self.p, self.support_set)

    @property
    def omits_shape(self) -> bool:
        return self.points is None

    @property
    def omits_size(self) -> bool:
        return self.radius is None

    def fit(self, shape: Shape, sample: Sample | None) -> UncertaintySet:
        if self.points is not None and shape == self.shape:
            return self
        if sample is None:
            raise DataError("A Wasserstein ball is centered on data. Give the parameter data=.")
        support = None if self.support_set is None else self.support_set.fit(shape, None)
        if support is not None:
            _check_support(support, sample.rows)
        points, counts = sample.rows, np.ones_like(sample.rows[:, 0], dtype=int)
        if len(np.unique(points.sum(axis=1))) < len(points):  # Only then can rows repeat.
            points, counts = np.unique(points, axis=0, return_counts=True)
        if self.clusters is not None and self.clusters < len(points):
            points, counts = _clustered(sample.rows, self.clusters, sample.seed)
        radius = self.radius
        if radius is None:
            radius = float(np.linalg.norm(spread(sample.rows), self.p)) / 10 or 1.0
        return self._with(
            points=points.reshape(-1, *shape),
            weights=counts / counts.sum(),
            radius=radius,
            shape=shape,
            support_set=support,
        )

    @property
    def size_fields(self) -> tuple[str, ...]:
        return ("radius",)

    def scaled(self, factor: float) -> UncertaintySet:
        return self._with(radius=self._ball().scaled(factor).arrays()["radius"])

    def check(self) -> None:
        self._ball().check()

    def components(self) -> list[UncertaintySet]:
        return [self, *(self.support_set.components() if self.support_set else ())]

    def _ball(self) -> NormBall:
        return self.norm._with(radius=self.radius)

    def middle(self) -> Array:
        return self.weights @ self.points.reshape(len(self.weights), -1)

    def support(self, *arguments: Any) -> NoReturn:
        raise RobustRuleError(
            self,
            "A parameter with this set stands outside expectation() and cvar(), but the set holds "
            "distributions, not values.",
            "Write lr.expectation(expression) or lr.cvar(expression, eta). For a constraint that "
            "must hold for every value, use a set such as Ellipsoidal.",
        )

    membership = maximize = support  # type: ignore[assignment]

    def scores(self, points: Array) -> NoReturn:
        raise DataError(
            "A Wasserstein ball holds distributions, so it covers no rows and cannot be "
            "calibrated. Give it a radius, or let problem.train() choose one."
        )

    includes = scores


def _check_support(support: UncertaintySet, rows: Array) -> None:
    if len(support.parts()) > 1:
        raise DataError("support must be convex, but is a union or a finite list. Use its hull.")
    if not (inside := support.concrete().includes(rows)).all():
        raise DataError(
            f"{(~inside).sum()} rows of the data lie outside support, such as "
            f"{rows[~inside][0]}. Widen the support, or drop those rows."
        )


def _clustered(rows: Array, count: int, seed: int) -> tuple[Array, Array]:
    """The k-means centers that have rows, and how many each has."""
    from scipy.cluster.vq import kmeans2  # Unlike scikit-learn, it is quick to import.

    with quiet():
        centers, labels = kmeans2(rows, count, iter=30, minit="++", rng=seed)
    counts = np.bincount(labels, minlength=count)
    return centers[counts > 0], counts[counts > 0]
