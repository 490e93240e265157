"""Intersections, unions and Minkowski sums of sets."""

from collections.abc import Mapping
from itertools import product
from math import prod
from typing import Any, ClassVar, Self

import cvxpy as cp
import numpy as np

from lropt_dsl.arrays import Array, Shape
from lropt_dsl.errors import DataError
from lropt_dsl.sets.ball import Ball
from lropt_dsl.sets.base import Contexts, Sample, UncertaintySet, best
from lropt_dsl.sets.directions import Constraints, Directions
from lropt_dsl.sets.norm_ball import Box
from lropt_dsl.sets.polyhedral import vertices_of
from lropt_dsl.sets.scenarios import Scenarios
from lropt_dsl.sets.wasserstein import Wasserstein

PARTS = 10_000


class Combination(UncertaintySet):
    """A set made of others. The arrays of member i are named `"i.center"` and so on.

    Resizing changes the members whose radius came from data. If there are none, it changes those
    with a radius, and leaves supports (bounds, polyhedra, convex sets) as they are.
    """

    operator: ClassVar[str]
    members: tuple[UncertaintySet, ...]
    sized: tuple[int, ...]  # The members that `scaled` changes.

    def __init__(self, *members: UncertaintySet) -> None:
        joined: list[UncertaintySet] = []
        for member in members:
            if not isinstance(member, UncertaintySet):
                raise DataError(f"{self.operator} joins two sets, but one side is {member!r}.")
            if isinstance(member, Wasserstein):
                raise DataError("A Wasserstein ball joins no other set. Use its support= argument.")
            joined += member.members if isinstance(member, type(self)) else [member]
        self._set(members=tuple(joined), sized=_sized(joined, from_data=False))
        self._set(labels=tuple(labels for member in joined for labels in member.labels))

    def __repr__(self) -> str:
        return f"({f' {self.operator} '.join(map(repr, self.members))})"

    @property
    def omits_shape(self) -> bool:
        return any(member.omits_shape for member in self.members)

    @property
    def omits_size(self) -> bool:
        return any(member.omits_size for member in self.members)

    def natural_shape(self) -> Shape | None:
        shapes = (member.natural_shape() for member in self.members)
        return next((shape for shape in shapes if shape is not None), None)

    def fit(self, shape: Shape, sample: Sample | None) -> UncertaintySet:
        members = tuple(member.fit(shape, sample) for member in self.members)
        sized = _sized(list(self.members), True) if sample and self.omits_size else self.sized
        return self._with(members=members, sized=sized, shape=shape)

    def _named(self, each: list[Mapping[str, Any]]) -> dict[str, Any]:
        return {f"{i}.{name}": value for i, own in enumerate(each) for name, value in own.items()}

    def _own(self, i: int, arrays: Mapping[str, Any]) -> dict[str, Any]:
        return {k.split(".", 1)[1]: v for k, v in arrays.items() if k.startswith(f"{i}.")}

    def arrays(self) -> dict[str, Any]:
        return self._named([member.arrays() for member in self.members])

    def replace(self, arrays: Mapping[str, Any]) -> Self:
        members = (m.replace(self._own(i, arrays)) for i, m in enumerate(self.members))
        return self._with(members=tuple(members))

    def structure(self) -> tuple[Any, ...]:
        return (type(self), *(member.structure() for member in self.members))

    @property
    def size_fields(self) -> tuple[str, ...]:
        return tuple(f"{i}.{name}" for i in self.sized for name in self.members[i].size_fields)

    def scaled(self, factor: float) -> UncertaintySet:
        if not self.sized:
            return super().scaled(factor)
        members = (m.scaled(factor) if i in self.sized else m for i, m in enumerate(self.members))
        return self._with(members=tuple(members))

    @property
    def contexts(self) -> tuple[cp.Parameter, ...]:
        return tuple(dict.fromkeys(z for member in self.members for z in member.contexts))

    @property
    def predictors(self) -> tuple[Any, ...]:
        return tuple(member.predictors for member in self.members)

    def predict(self, contexts: Contexts) -> dict[str, Array]:
        return self._named([member.predict(contexts) for member in self.members])

    def at(self, arrays: Mapping[str, Array]) -> UncertaintySet:
        members = (m.at(self._own(i, arrays)) for i, m in enumerate(self.members))
        return self._with(members=tuple(members)) if arrays else self

    @property
    def may_be_empty(self) -> bool:
        return isinstance(self, Intersection) or any(each.may_be_empty for each in self.members)

    def check(self) -> None:
        for member in self.members:
            member.check()

    def parts(self) -> list[UncertaintySet]:
        each = [member.parts() for member in self.members]
        if (count := prod(map(len, each))) > PARTS:
            raise DataError(
                f"The set splits into {count:,} convex parts, past the limit of {PARTS:,}. "
                "Combine fewer unions, or use fewer balls or scenarios."
            )
        if all(own == [member] for own, member in zip(each, self.members, strict=True)):
            return [self]
        return [self._with(members=members) for members in product(*each)]

    def components(self) -> list[UncertaintySet]:
        return [self, *(each for member in self.members for each in member.components())]

    def _member_scores(self, points: Array) -> list[Array]:
        return [
            member.scores(points)
            if i in self.sized
            else np.where(member.includes(points), 0, np.inf)
            for i, member in enumerate(self.members)
        ]


def _sized(members: list[UncertaintySet], from_data: bool) -> tuple[int, ...]:
    if from_data:
        return tuple(i for i, member in enumerate(members) if member.omits_size)
    sizable = [i for i, member in enumerate(members) if member.size_fields]
    balls = [
        i
        for i in sizable
        if any(name.endswith("radius") for name in members[i].size_fields)
        and not getattr(members[i], "is_support", False)
    ]
    return tuple(balls or sizable[:1])


def _largest(
    sets: list[UncertaintySet], directions: Directions, constraints: Constraints
) -> cp.Expression:
    bound = cp.Variable(directions.count)
    for member in sets:
        constraints.append(member.support(directions, constraints) <= bound)
    return bound


class Union(Combination):
    """The points that lie in any member: `a | b`."""

    operator = "|"

    def support(self, directions: Directions, constraints: Constraints) -> cp.Expression:
        return _largest(list(self.members), directions, constraints)

    def parts(self) -> list[UncertaintySet]:
        return [part for member in self.members for part in member.parts()]

    def finite_points(self) -> Array | None:
        return _stacked([member.finite_points() for member in self.members])

    def vertices(self, limit: int) -> Array | None:
        return _stacked([member.vertices(limit) for member in self.members])

    def middle(self) -> Array:
        return np.mean([member.middle() for member in self.members], axis=0)

    def maximize(self, directions: Array) -> tuple[Array, Array]:
        return best([member.maximize(directions) for member in self.members])

    def scores(self, points: Array) -> Array:
        return np.min(self._member_scores(points), axis=0)

    def includes(self, points: Array) -> Array:
        return np.any([member.includes(points) for member in self.members], axis=0)


def _stacked(each: list[Any]) -> Array | None:
    return None if any(points is None for points in each) else np.vstack(each)


class Intersection(Combination):
    """The points that lie in every member: `a & b`."""

    operator = "&"

    def fit(self, shape: Shape, sample: Sample | None) -> UncertaintySet:
        fitted = super().fit(shape, sample)
        fixed = not (fitted.contexts or self.omits_size or _has_parameters(fitted))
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
            return _largest(parts, directions, constraints)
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
            return _stacked([part.vertices(limit) for part in parts if part._conic.is_inhabited()])
        return vertices_of(parts[0]._conic, limit)

    def middle(self) -> Array:
        center = self.members[self.sized[0]].middle() if self.sized else None
        inside = center is not None and self.includes(center[None])[0]
        return np.asarray(center) if inside else super().middle()

    def scores(self, points: Array) -> Array:
        return np.max(self._member_scores(points), axis=0)

    def includes(self, points: Array) -> Array:
        return np.all([member.includes(points) for member in self.members], axis=0)


def _has_parameters(combined: UncertaintySet) -> bool:
    return any(isinstance(array, cp.Expression) for array in combined.arrays().values())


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
