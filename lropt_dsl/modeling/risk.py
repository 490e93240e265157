"""Expectation and CVaR, for a parameter whose distribution is uncertain."""

from typing import Any

import cvxpy as cp
import numpy as np

from lropt_dsl.arrays import Array, Shape, number
from lropt_dsl.errors import DataError
from lropt_dsl.internals import Atom
from lropt_dsl.modeling.uncertain import UncertainParameter


class RiskMeasure(Atom):
    """An increasing, convex function of a random expression. Once realized, it is its value."""

    def sign_from_args(self) -> tuple[bool, bool]:
        return self.args[0].is_nonneg(), self.args[0].is_nonpos()

    def is_atom_convex(self) -> bool:
        return True

    def is_atom_concave(self) -> bool:
        return isinstance(self, Expectation)

    def is_incr(self, idx: int) -> bool:
        return True

    def is_decr(self, idx: int) -> bool:
        return False

    def _grad(self, values: list[Array]) -> list[None]:
        return [None]


class Expectation(RiskMeasure):
    """See `expectation`."""

    def shape_from_args(self) -> Shape:
        return self.args[0].shape

    def numeric(self, values: list[Array]) -> Array:
        return values[0]


class CVaR(RiskMeasure):
    """See `cvar`."""

    def __init__(self, expression: cp.Expression, eta: float) -> None:
        self.eta = eta
        super().__init__(expression)

    def get_data(self) -> list[float]:
        return [self.eta]

    def shape_from_args(self) -> Shape:
        return ()

    def numeric(self, values: list[Array]) -> Array:
        return np.max(values[0])


def expectation(expression: Any) -> cp.Expression:
    """The mean of each entry, under a distribution from a parameter's `Wasserstein` set.

    Each row of a constraint then holds for every distribution in the set, and an objective is its
    worst case. The expression is a maximum of pieces that are affine or concave in the parameter.

    Examples:
        >>> import lropt_dsl as lr
        >>> demand = lr.UncertainParameter((), lr.Wasserstein(0), data=[1, 2, 6])
        >>> stock = cp.Variable()
        >>> round(lr.RobustProblem(cp.Minimize(expectation(cp.abs(demand - stock)))).solve(), 3)
        1.667
    """
    expression = _expression(expression)
    return Expectation(expression) if _is_random(expression) else expression


def cvar(expression: Any, eta: float) -> cp.Expression:
    """The mean of the worst `eta` share of outcomes: `min_t t + E[max(expression - t, 0)] / eta`.

    As with `expectation`, the distribution ranges over a `Wasserstein` set. A vector is bounded
    jointly, through its largest entry, so `cvar(rows, eta) <= 0` keeps the probability that any
    row is positive within `eta`.

    Examples:
        >>> import lropt_dsl as lr
        >>> loss = lr.UncertainParameter((), lr.Wasserstein(0.1), data=[1, 2, 3, 4])
        >>> round(lr.RobustProblem(cp.Minimize(cvar(loss, 0.5))).solve(), 4)
        3.7
    """
    expression = _expression(expression)
    eta = 1.0 if isinstance(eta, int | float) and eta == 1 else number(eta, "eta", 0, 1, True)
    return CVaR(expression, eta) if _is_random(expression) else cp.max(expression)


def _expression(value: Any) -> cp.Expression:
    if isinstance(value, cp.Constraint):
        raise DataError("expression is a constraint. For `a <= b`, write lr.cvar(a - b, eta) <= 0.")
    if isinstance(value, list | tuple):
        return cp.hstack([cp.vec(cp.Expression.cast(item), order="C") for item in value])
    return cp.Expression.cast(value)


def _is_random(expression: cp.Expression) -> bool:
    return any(isinstance(leaf, UncertainParameter) for leaf in expression.parameters())
