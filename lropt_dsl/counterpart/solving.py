"""One call of `solve()`: the counterpart, and the checks that follow it."""

from typing import Any

import cvxpy as cp
import numpy as np

from lropt_dsl.arrays import Array, dense
from lropt_dsl.counterpart.batch import Batch
from lropt_dsl.counterpart.build import Counterpart
from lropt_dsl.counterpart.domains import check_domains
from lropt_dsl.counterpart.dualize import Regions
from lropt_dsl.counterpart.instances import Instances, borrowed
from lropt_dsl.counterpart.model import Model
from lropt_dsl.counterpart.translate import UNCERTAIN, Survey
from lropt_dsl.counterpart.worst_case import worst_case
from lropt_dsl.errors import RobustRuleError
from lropt_dsl.modeling.tree import evaluated, substituted
from lropt_dsl.sets.base import UncertaintySet
from lropt_dsl.sets.scenarios import Scenarios
from lropt_dsl.sets.wasserstein import Wasserstein
from lropt_dsl.solvers import solver
from lropt_dsl.solvers.cones import SOLVED


def current_counterpart(batch: Batch) -> Counterpart:
    """The counterpart for the sets that the model's parameters have now."""
    regions, live = {}, {}
    for u in batch.model.uncertain:
        regions[u], live[u] = u.region(), u.predicted()
        regions[u].check()
    return batch.counterpart(regions, live)


def solve(batch: Batch, tiebreak: str | None, options: dict[str, Any]) -> Counterpart:
    """Solve, and leave the solution in the user's variables and constraints."""
    model = batch.model
    for parameter in model.parameters:
        if parameter.sparse_idx is None and parameter.value is None:
            dense(parameter)  # It says so.
    counterpart = current_counterpart(batch)
    problem = counterpart.problem
    again = problem.status is not None and options == {"solver": None}
    solver.solve(problem, options, counterpart.program if again else None)
    counterpart.share_duals()
    if tiebreak and model.bound is not None and problem.status in SOLVED:
        _best_at_center(counterpart, options)
    try:
        check_relaxations(counterpart, problem.status, {u: u.region() for u in model.uncertain})
    except RobustRuleError:
        for variable in model.variables:
            variable.save_value(None)
        raise
    return counterpart


def _best_at_center(counterpart: Counterpart, options: dict[str, Any]) -> None:
    """Among the solutions with the optimal worst case, move to the best at the sets' centers."""
    model, problem = counterpart.model, counterpart.problem
    centers = {u: u.region().concrete().middle().reshape(u.shape) for u in model.uncertain}
    laws = {u: point for u, point in centers.items() if isinstance(u.region(), Wasserstein)}
    central = Model(type(model.objective)(substituted(model.objective.args[0], laws)), [])
    central.signs = model.signs
    points = {u: Scenarios([centers[u]]).concrete() for u in central.uncertain}
    nominal = Counterpart(central, points, {}, approximate=False).problem
    best = model.sense * problem.value
    optimal = model.cost <= best + 1e-8 * max(abs(best), float(abs(dense(model.bound))))
    second = cp.Problem(nominal.objective, [*nominal.constraints, *problem.constraints, optimal])
    first = {variable: variable.value for variable in model.variables}
    with borrowed([dual for each in problem.constraints for dual in each.dual_variables]):
        solver.solve(second, options)
    if second.status not in SOLVED:  # The optimum is unique to within the solver's accuracy.
        for variable, value in first.items():
            variable.save_value(value)


def check_relaxations(counterpart: Counterpart, status: str, regions: Regions) -> None:
    """A nonlinear coefficient was relaxed, so a solution that is truly feasible is optimal."""
    model = counterpart.model
    check_domains(counterpart.domains, regions)
    for each in counterpart.rewritings:
        if each.relaxed is None or status.startswith("infeasible"):
            continue
        exact = status in SOLVED
        expression = each.statement.expression
        for sign in (1, -1) if exact and each.statement.equality else (1,) * exact:
            worst = worst_case(sign * expression, model.signs, regions, bound=True)
            exact = exact and bool(np.all(worst.value <= _allowance(expression, worst, regions)))
        if not exact:
            raise RobustRuleError(
                each.relaxed,
                "Somewhere in the set, uncertainty multiplies it by a value that makes the row "
                "not convex in the decisions: a wrong sign, or a matrix that is not semidefinite.",
                "Keep the set to values of the right sign, as in `set & Polyhedral(-np.eye(n), 0)`"
                ", or to such matrices, with `set & ConvexSet(lambda S: [S >> 0, S == S.T])`.",
            )


def _allowance(expression: cp.Expression, worst: Any, regions: Regions) -> float:
    """The solver's error in a sum, judged from its terms at one of its worst points."""
    survey, point = Survey(), {u: v.reshape(-1, *u.shape)[0] for u, v in worst.realizations.items()}
    survey(expression)
    point |= {u: _some_point(regions[u]) for u in survey.uncertain if u not in point}
    point |= {v: np.maximum(abs(dense(v)), 1e-2) for v in survey.variables}
    terms = expression.args if isinstance(expression, cp.AddExpression) else [expression]
    shares = [1e-6 if survey(term) & UNCERTAIN else 3e-8 for term in terms]
    sizes = [np.nan_to_num(abs(evaluated(term, point)), posinf=0).max() for term in terms]
    return float(np.dot(shares, sizes))


def _some_point(region: UncertaintySet) -> Array:
    """A point of a set, which need not be bounded; or a ball of distributions' mean."""
    own = region.concrete()
    if isinstance(own, Wasserstein):
        return own.middle().reshape(own.shape or ())
    return own.maximize(np.zeros((1, own.dimension)))[1].reshape(own.shape)


def explain_infeasibility(model: Model, approximate: bool) -> None:
    """Raise if the model is infeasible through a likely misreading of an uncertain constraint."""
    for each in model.statements:
        if not (each.expression.variables() or each.equality) and np.any(
            worst_case(each.expression, {}).value > 0
        ):
            raise RobustRuleError(
                each.source,
                "This constraint holds no decision, and is false for part of the set. A constraint "
                "must hold for every value; it does not rule values out.",
                "Put it in the set. For u >= 0, that is `set & Box.from_bounds(0, np.inf)`.",
            )
    equalities = [each.source for each in model.statements if each.equality]
    others = [each.source for each in model.statements if not each.equality]
    constraints = [c for c, _ in model.certain] + [c for c in others if c is not model.objective]

    def is_feasible(extra: list[cp.Constraint]) -> bool:
        batch = Batch(Model(cp.Minimize(0), constraints + extra), approximate)
        return bool(
            batch.solve({u: u.region() for u in batch.model.uncertain}, Instances({}, 1)).solved[0]
        )

    if not equalities or not is_feasible([]):
        return
    centers = {u: _some_point(u.region()) for u in model.uncertain}
    if is_feasible([substituted(each, centers) for each in equalities]):
        raise RobustRuleError(
            next((each for each in equalities if not is_feasible([each])), equalities[0]),
            "This uncertain equality makes the model infeasible: no one decision satisfies it for "
            "every value in the set.",
            "Let the decisions in it respond, with DecisionRule(shape, depends_on=u). Or put the "
            "equality's expression in place of its variable, or make it an inequality.",
        )
