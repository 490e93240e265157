"""The intersection of sets."""

import cvxpy as cp
import numpy as np

from lropt_dsl.arrays import Array, Shape
from lropt_dsl.errors import DataError
from lropt_dsl.sets.algebra import Combination, largest_support, stacked
from lropt_dsl.sets.ball import Ball
from lropt_dsl.sets.base import Sample, UncertaintySet
from lropt_dsl.sets.directions import Constraints, Directions
from lropt_dsl.sets.polyhedral import vertices_of
from lropt_dsl.sets.scenarios import Scenarios


class Intersection(Combination):
    """The points that lie in every member: `a & b`."""

    operator = "&"
    may_be_empty = True

    def fit(self, shape: Shape, sample: Sample | None) -> UncertaintySet:
        fitted = super().fit(shape, sample)
        fixed = not (fitted.contexts or self.omits_size or fitted.has_parameters)
        points = fitted.finite_points() if fixed else None
        if points is None or not len(points):
            return fitted
        return Scenarios(points.reshape(-1, *shape)).fit(shape, None)

    def check(self) -> None:
        super().check()
        concrete = self.concrete()
        if vars(concrete).get("_checked"):
            return
        if (points := concrete.finite_points()) is not None and not len(points):
            raise self._empty()
        concrete._check_parts()
        balls = [member for member in concrete.members if isinstance(member, Ball)]
        # A ball's center inside the others saves a solve.
        if not any(concrete.includes(ball.middle()[None])[0] for ball in balls[:1]):
            concrete._check_by_solving()
            concrete._check_overlap()
        concrete._set(_checked=True)

    def _check_parts(self) -> None:
        """Where unbounded members do not meet, the dual can be as infeasible as their part."""
        for part in self.parts() if len(self.parts()) > 1 else ():
            members, axes = getattr(part, "members", ()), np.eye(self.dimension)
            if any(isinstance(member, Ball) for member in members) or part._conic.is_inhabited():
                continue
            if all(np.isinf(each.maximize(np.r_[axes, -axes])[0]).any() for each in members):
                raise DataError(
                    f"{part!r} is an empty part of the set, whose members are all unbounded. "
                    "Remove it from the union, or bound one of them."
                )

    def _check_overlap(self) -> None:
        """Duality needs more than a point where curved members touch."""
        curved = [1 < getattr(member, "p", 1) < np.inf for member in self.members]
        pairs = zip(self.members, curved, strict=True)
        inner = self._with(members=tuple(m.scaled(1 - 1e-5) if c else m for m, c in pairs))
        if any(curved) and not any(part._conic.is_inhabited() for part in inner.parts()):
            raise DataError(
                f"The members of {self!r} only touch, and then have no exact counterpart. "
                "Enlarge one of them, or give the point as Scenarios."
            )

    def support(self, directions: Directions, constraints: Constraints) -> cp.Expression:
        parts = self.parts()
        if len(parts) > 1:  # The hull of an intersection is not the intersection of the hulls.
            return largest_support(parts, directions, constraints)
        # It is the least sum of the members' supports, over the ways to split each direction.
        rest, total = directions.dense(), 0
        for member in self.members[:-1]:
            share = cp.Variable(rest.shape)
            total, rest = total + member.support(Directions.of(share), constraints), rest - share
        return total + self.members[-1].support(Directions.of(rest), constraints)

    def membership(self, point: cp.Expression) -> Constraints:
        return [constraint for member in self.members for constraint in member.membership(point)]

    def finite_points(self) -> Array | None:
        for member in self.members:
            if (points := member.finite_points()) is not None:
                return points[self.includes(points)]
        return None

    def vertices(self, limit: int) -> Array | None:
        if (points := self.finite_points()) is not None:
            return points
        parts = self.parts()
        if len(parts) > 1:
            return stacked([part.vertices(limit) for part in parts if part._conic.is_inhabited()])
        return vertices_of(parts[0]._conic, limit)

    def middle(self) -> Array:
        center = self.members[self.sized[0]].middle() if self.sized else None
        inside = center is not None and self.includes(center[None])[0]
        return np.asarray(center) if inside else super().middle()

    def scores(self, points: Array) -> Array:
        return np.max(self._member_scores(points), axis=0)

    def includes(self, points: Array) -> Array:
        return np.all([member.includes(points) for member in self.members], axis=0)
