"""What the sets that are made of others share, and their union."""

from collections.abc import Mapping
from itertools import product
from math import prod
from typing import Any, ClassVar, Self

import cvxpy as cp
import numpy as np

from lropt_dsl.arrays import Array, Shape
from lropt_dsl.errors import DataError
from lropt_dsl.sets.base import Contexts, Sample, UncertaintySet, best
from lropt_dsl.sets.directions import Constraints, Directions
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
        return any(each.may_be_empty for each in self.members)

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


def largest_support(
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
        return largest_support(list(self.members), directions, constraints)

    def parts(self) -> list[UncertaintySet]:
        return [part for member in self.members for part in member.parts()]

    def finite_points(self) -> Array | None:
        return stacked([member.finite_points() for member in self.members])

    def vertices(self, limit: int) -> Array | None:
        return stacked([member.vertices(limit) for member in self.members])

    def middle(self) -> Array:
        return np.mean([member.middle() for member in self.members], axis=0)

    def maximize(self, directions: Array) -> tuple[Array, Array]:
        return best([member.maximize(directions) for member in self.members])

    def scores(self, points: Array) -> Array:
        return np.min(self._member_scores(points), axis=0)

    def includes(self, points: Array) -> Array:
        return np.any([member.includes(points) for member in self.members], axis=0)


def stacked(each: list[Any]) -> Array | None:
    return None if any(points is None for points in each) else np.vstack(each)
