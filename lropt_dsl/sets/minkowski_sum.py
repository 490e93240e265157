"""The Minkowski sum of sets."""

from itertools import product
from math import prod
from typing import Any

import cvxpy as cp
import numpy as np

from lropt_dsl.arrays import Array, Shape
from lropt_dsl.errors import DataError
from lropt_dsl.sets.algebra import PARTS, Combination
from lropt_dsl.sets.ball import Ball
from lropt_dsl.sets.base import Sample, UncertaintySet
from lropt_dsl.sets.directions import Constraints, Directions
from lropt_dsl.sets.norm_ball import Box


class MinkowskiSum(Combination):
    """The sums of one point from each member: `a + b`."""

    operator = "+"

    def fit(self, shape: Shape, sample: Sample | None) -> UncertaintySet:
        if sample and sum(member.omits_shape for member in self.members) > 1:
            raise DataError(
                "Two members of a sum take their center or scale from the data, which would count "
                "it twice. Give center and scale to all members but one."
            )
        return super().fit(shape, sample)

    def support(self, directions: Directions, constraints: Constraints) -> cp.Expression:
        return sum(member.support(directions, constraints) for member in self.members)

    def level(self, directions: Directions, constraints: Constraints) -> cp.Expression:
        return sum(member.level(directions, constraints) for member in self.members)

    def membership(self, point: cp.Expression) -> Constraints:
        shares = [cp.Variable(point.size) for _ in self.members]
        each = (member.membership(v) for member, v in zip(self.members, shares, strict=True))
        return [point == sum(shares), *(constraint for own in each for constraint in own)]

    def finite_points(self) -> Array | None:
        return _sums([member.finite_points() for member in self.members], PARTS)

    def vertices(self, limit: int) -> Array | None:
        return _sums([member.vertices(limit) for member in self.members], limit)

    def middle(self) -> Array:
        return np.sum([member.middle() for member in self.members], axis=0)

    def maximize(self, directions: Array) -> tuple[Array, Array]:
        values, points = zip(*(member.maximize(directions) for member in self.members), strict=True)
        return np.sum(values, axis=0), np.sum(points, axis=0)

    def _beyond_box(self, points: Array) -> tuple[int, Array] | None:
        """For a box plus a ball, both along the axes: the ball, and the part that it must reach."""
        aligned = [each for each in self.members if isinstance(each, Ball) and each._map.diagonal]
        if not len(aligned) == len(self.members) == 2:
            return None
        for i, (ball, box) in enumerate([aligned, aligned[::-1]]):
            if isinstance(box, Box):
                widths, offsets = (
                    abs(box.stretch().diagonal()),
                    points - (box.middle() + ball.middle()),
                )
                widths += 1e-14 * (abs(box.middle()) + abs(ball.middle()))  # For rounding.
                return i, ball.middle() + (offsets - np.clip(offsets, -widths, widths))
        return None

    def scores(self, points: Array) -> Array:
        rest = self._beyond_box(points)
        if rest is None or self.sized != rest[:1]:
            return super().scores(points)
        return self.members[rest[0]].scores(rest[1])

    def includes(self, points: Array) -> Array:
        rest = self._beyond_box(points)
        return super().includes(points) if rest is None else self.members[rest[0]].includes(rest[1])


def _sums(each: list[Any], limit: int) -> Array | None:
    if any(points is None for points in each) or prod(map(len, each)) > limit:
        return None
    return np.array([sum(points) for points in product(*each)])
