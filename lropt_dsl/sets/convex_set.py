"""A set written as CVXPY constraints."""

from collections.abc import Callable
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
from lropt_dsl.sets.polyhedral import Polyhedral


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
    form: ConicForm
    comparisons: list[cp.Constraint] | None  # The constraints, if NumPy can check them.

    def __init__(self, constraints: Callable[[cp.Variable], Any]) -> None:
        if not callable(constraints):
            raise DataError("constraints must be a function, as in ConvexSet(lambda u: [u >= 0]).")
        self._set(constraints=constraints)

    def structure(self) -> tuple[Any, ...]:
        return (*super().structure(), self.form)

    def fit(self, shape: Shape, sample: Sample | None) -> UncertaintySet:
        value = cp.Variable(shape, name="u")
        given = self.constraints(value)
        given = [given] if isinstance(given, cp.Constraint) else given
        if not isinstance(given, list | tuple) or not given:
            raise DataError("ConvexSet's function must return a list of CVXPY constraints.")
        for constraint in given:
            _check(constraint)
        point = cp.Variable(value.size)
        form = ConicForm(point, [*map(_unsquared, given), point == cp.vec(value, order="C")])
        return self._with(shape=shape, form=form, comparisons=_comparisons(given, value))

    def check(self) -> None:
        self._check_by_solving()

    def support(self, directions: Directions, constraints: Constraints) -> cp.Expression:
        return self.form.support(directions.dense(), constraints)

    def membership(self, point: cp.Expression) -> Constraints:
        return self.form.membership(point)

    def includes(self, points: Array) -> Array:
        if self.comparisons is None:
            return super().includes(points)
        inside, noise = np.ones(len(points), dtype=bool), 1e-9 * abs(points).max(axis=1, initial=0)
        rows = points.reshape(-1, *(self.shape or ()))
        with np.errstate(all="ignore"):
            for comparison in self.comparisons:
                lower, upper = map(_function, comparison.args)
                for i in np.flatnonzero(inside):
                    a, b = lower(rows[i]), upper(rows[i])
                    excess = abs(a - b) if isinstance(comparison, Equality) else a - b
                    inside[i] = np.all(excess <= 1e-7 * np.minimum(abs(a), abs(b)) + noise[i])
        return inside

    @cached_property
    def _lifted(self) -> Polyhedral | None:
        """The polyhedron of which the set is a projection, if its constraints are linear."""
        A, b, zero = self.form.A, self.form.b, self.form.cones.zero
        if not self.form.cones.nonneg or zero + self.form.cones.nonneg < len(b):
            return None
        return Polyhedral(A[zero:], b[zero:], A[:zero], b[:zero]).concrete()

    def vertices(self, limit: int) -> Array | None:
        lifted = None if self._lifted is None else self._lifted.vertices(limit)
        return None if lifted is None else np.unique(lifted @ self.form.embedding, axis=0)


def _comparisons(given: Any, value: cp.Variable) -> list[cp.Constraint] | None:
    """The constraints with their domains, unless one is a cone or has variables of its own."""
    domains = [each for constraint in given for side in constraint.args for each in side.domain]
    plain = all(
        isinstance(each, Equality | Inequality) and {v.id for v in each.variables()} <= {value.id}
        for each in (*domains, *given)
    )
    return [*domains, *map(_unsquared, given)] if plain else None


def _function(expression: cp.Expression) -> Callable[[Array], Array]:
    """An expression as a function of its one variable."""
    if expression.is_constant():
        constant = dense(expression)
        return lambda point: constant
    inner, shape = list(map(_function, expression.args)), expression.shape
    if not inner:
        return lambda point: point
    return lambda point: np.asarray(expression.numeric([f(point) for f in inner])).reshape(shape)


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
    text = abbreviate(constraint)
    if constraint.parameters():
        raise DataError(
            f"ConvexSet's constraint {text} has a parameter, but sets are immutable. Use its "
            "value, and assign a new set when it changes."
        )
    if not constraint.is_dcp() or cp.Problem(cp.Minimize(0), [constraint]).is_mixed_integer():
        raise DataError(
            f"ConvexSet's constraint {text} is not convex by CVXPY's rules. Rewrite it, or join "
            "convex sets with |."
        )
