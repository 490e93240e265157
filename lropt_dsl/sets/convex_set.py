"""A set written as CVXPY constraints."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import cvxpy as cp
import numpy as np

from lropt_dsl.arrays import Array, Shape, dense
from lropt_dsl.errors import DataError, abbreviate
from lropt_dsl.internals import Equality, Inequality
from lropt_dsl.sets.base import Sample, UncertaintySet
from lropt_dsl.sets.conic import ConicForm
from lropt_dsl.sets.directions import Constraints, Directions
from lropt_dsl.sets.pointwise import holds
from lropt_dsl.sets.polyhedral import vertices_of


class ConvexSet(UncertaintySet):
    """The values of u that satisfy the DCP constraints returned by `constraints(u)`.

    The constraints may use further variables of their own. Those that are not linear must hold
    strictly at some point, as conic duality requires.

    Examples:
        >>> import lropt_dsl as lr
        >>> half_disc = ConvexSet(lambda u: [cp.norm(u) <= 1, u[0] >= 0])
        >>> lr.UncertainParameter(2, half_disc).region().contains([[0.5, 0], [-0.5, 0]])
        array([ True, False])
    """

    constraints: Callable[[cp.Variable], Any]
    definition: "Definition"

    def __init__(self, constraints: Callable[[cp.Variable], Any]) -> None:
        if not callable(constraints):
            raise DataError("constraints must be a function, as in ConvexSet(lambda u: [u >= 0]).")
        self._set(constraints=constraints)

    def structure(self) -> tuple[Any, ...]:
        return (*super().structure(), self.definition)

    def fit(self, shape: Shape, sample: Sample | None) -> UncertaintySet:
        value = cp.Variable(shape, name="u")
        given = self.constraints(value)
        given = [given] if isinstance(given, cp.Constraint) else given
        if not isinstance(given, list | tuple) or not given:
            raise DataError("ConvexSet's function must return a list of CVXPY constraints.")
        for constraint in given:
            _check(constraint)
        return self._with(shape=shape, definition=Definition(value, list(given)))

    @property
    def _conic(self) -> ConicForm:
        return self.definition.form

    def check(self) -> None:
        self._check_by_solving()

    def support(self, directions: Directions, constraints: Constraints) -> cp.Expression:
        return self.definition.balanced.support(directions.dense(), constraints)

    def membership(self, point: cp.Expression) -> Constraints:
        return self._conic.membership(point)

    def includes(self, points: Array) -> Array:
        if self.definition.comparisons is None:
            return super().includes(points)
        inside, shape = np.ones(len(points), dtype=bool), self.definition.point.shape
        for comparison in self.definition.comparisons:
            inside &= holds(
                comparison, points.reshape(-1, *shape), self._conic.inner.reshape(shape)
            )
        return inside

    def vertices(self, limit: int) -> Array | None:
        return vertices_of(self._conic, limit)


@dataclass(eq=False)
class Definition:
    """The constraints on a point of a known shape. Copies of the set share what is derived."""

    point: cp.Variable
    constraints: list[cp.Constraint]

    @cached_property
    def form(self) -> ConicForm:
        return ConicForm.of(self.point, list(map(_unsquared, self.constraints)))

    @cached_property
    def balanced(self) -> ConicForm:
        return self.form.balanced()

    @cached_property
    def comparisons(self) -> list[cp.Constraint] | None:
        """The constraints with their domains, unless one is a cone or has variables of its own."""
        domains = [
            each for given in self.constraints for side in given.args for each in side.domain
        ]
        plain = all(
            isinstance(each, Equality | Inequality)
            and all(variable is self.point for variable in each.variables())
            for each in (*domains, *self.constraints)
        )
        return [*domains, *map(_unsquared, self.constraints)] if plain else None


def _unsquared(constraint: cp.Constraint) -> cp.Constraint:
    """A bound on a square as one on a norm, whose cone has no unit of its own."""
    if not isinstance(constraint, Inequality) or not constraint.args[1].is_constant():
        return constraint
    square, bound = constraint.args[0], dense(constraint.args[1])
    if (bound < 0).any() or not square.args:
        return constraint
    inner = square.args[0]
    if isinstance(square, cp.Power) and square.p.value == 2:
        return cp.abs(inner) <= np.sqrt(bound)
    if isinstance(square, cp.quad_over_lin) and square.size == 1 and square.args[1].is_constant():
        return cp.norm(cp.vec(inner, order="C")) <= np.sqrt(bound * dense(square.args[1]))
    if isinstance(square, cp.QuadForm):
        values, vectors = np.linalg.eigh(dense(square.args[1]))
        root = (vectors * np.sqrt(np.maximum(values, 0))).T
        return cp.norm(root @ cp.vec(inner, order="C")) <= np.sqrt(bound)
    return constraint


def _check(constraint: Any) -> None:
    if not isinstance(constraint, cp.Constraint):
        raise DataError(f"ConvexSet's function returned {constraint!r}. Return CVXPY constraints.")
    if constraint.parameters():
        raise DataError(
            f"ConvexSet's constraint {abbreviate(constraint)} has a parameter, but sets are "
            "immutable. Use its value, and assign a new set when it changes."
        )
    if not constraint.is_dcp() or cp.Problem(cp.Minimize(0), [constraint]).is_mixed_integer():
        raise DataError(
            f"ConvexSet's constraint {abbreviate(constraint)} is not convex by CVXPY's rules. "
            "Rewrite it, or join convex sets with |."
        )
