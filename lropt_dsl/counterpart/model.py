"""A user's problem, sorted into what is certain and what must hold over a set."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import cvxpy as cp
import numpy as np

from lropt_dsl.arrays import Array, dense
from lropt_dsl.counterpart.translate import UNCERTAIN, Survey, Translator, not_dcp
from lropt_dsl.errors import RobustRuleError
from lropt_dsl.internals import Equality, Inequality
from lropt_dsl.modeling.context import ContextParameter
from lropt_dsl.modeling.tree import made_dpp


@dataclass(frozen=True, eq=False)
class Statement:
    """An uncertain constraint or objective, as `expression <= 0` or `expression == 0`."""

    source: Any
    expression: cp.Expression
    equality: bool = False


class Model:
    """Everything about a problem that does not depend on its sets.

    Attributes:
        sense: 1 to minimize, and -1 to maximize.
        cost: The certain expression to minimize, which is `sense` times the objective.
        bound: The variable in `cost` that stands for the objective's uncertain terms, if any.
        certain: Each constraint without uncertainty, with an equal one that is DPP if possible.
        statements: The uncertain constraints; last, the one that defines `bound`.
    """

    def __init__(self, objective: Any, constraints: list[cp.Constraint]) -> None:
        self.objective, self.survey = objective, Survey()
        self.sense = -1 if isinstance(objective, cp.Maximize) else 1
        self.certain: list[tuple[cp.Constraint, cp.Constraint]] = []
        self.statements: list[Statement] = []
        for constraint in constraints:
            if self.survey(constraint) & UNCERTAIN:
                self.statements.append(statement(constraint))
            elif constraint.is_dcp():
                self.certain.append((constraint, made_dpp(constraint)))
            else:
                raise not_dcp(constraint)
        self._split_objective()
        for each in self.statements:
            self.survey(each.expression)
        self.variables = list(self.survey.variables)
        self.parameters = list(self.survey.parameters)
        self.uncertain = list(self.survey.uncertain)
        self.signs = _signs([constraint for constraint, _ in self.certain])

    def _split_objective(self) -> None:
        """Certain terms stay in the objective, where solvers treat quadratics best."""
        whole = self.objective.args[0]
        terms = whole.args if isinstance(whole, cp.AddExpression) else [whole]
        terms = [term if self.sense > 0 else -term for term in terms]
        uncertain = [term for term in terms if self.survey(term) & UNCERTAIN]
        certain = [term for term in terms if not self.survey(term) & UNCERTAIN]
        self.bound = cp.Variable(name="worst_cost") if uncertain else None
        if self.bound is not None:
            certain.append(self.bound)
            excess = cp.AddExpression([*uncertain, -self.bound])
            self.statements.append(Statement(self.objective, excess))
        self.cost = cp.AddExpression(certain) if len(certain) > 1 else certain[0]
        if not self.cost.is_convex():
            raise not_dcp(next(term for term in certain if not term.is_convex()))

    def contexts(self) -> list[ContextParameter]:
        """The context parameters in the model or in its sets as declared."""
        leaves = [*self.parameters, *(z for u in self.uncertain for z in u.declared.contexts)]
        return [z for z in dict.fromkeys(leaves) if isinstance(z, ContextParameter)]

    def translator(self, nonzeros: Mapping[Any, Array] | None = None) -> Translator:
        """A fresh translator for the model's expressions."""
        return Translator(self.survey, self.signs, nonzeros or {})


def statement(constraint: cp.Constraint) -> Statement:
    """Any constraint, as a function that is at most or exactly zero."""
    args = constraint.args
    if isinstance(constraint, Equality | cp.Zero):
        return Statement(constraint, constraint.expr, equality=True)
    if isinstance(constraint, Inequality | cp.NonPos):
        return Statement(constraint, constraint.expr)
    if isinstance(constraint, cp.NonNeg):
        return Statement(constraint, -args[0])
    if isinstance(constraint, cp.SOC):
        axis = constraint.axis if args[1].ndim > 1 else None
        return Statement(constraint, cp.norm(args[1], 2, axis=axis) - args[0])
    if isinstance(constraint, cp.PSD):
        return Statement(constraint, cp.lambda_max(-(args[0] + args[0].T) / 2))
    if isinstance(constraint, cp.ExpCone):
        return Statement(constraint, args[0] + cp.rel_entr(args[1], args[2]))
    raise RobustRuleError(
        constraint,
        f"An uncertain {type(constraint).__name__} constraint has no counterpart.",
        "Write it as an inequality between atoms.",
    )


def _signs(constraints: list[cp.Constraint]) -> dict[cp.Variable, int]:
    """The signs of the variables that are bounded as in `x >= 0`."""
    signs = {}
    for constraint in constraints:
        if isinstance(constraint, Inequality):
            for (bound, variable), sign in ((constraint.args, 1), (constraint.args[::-1], -1)):
                simple = isinstance(variable, cp.Variable) and isinstance(bound, cp.Constant)
                if simple and np.all(sign * dense(bound) >= 0):
                    signs[variable] = sign
    return signs
