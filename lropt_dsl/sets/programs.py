"""Questions about a convex set that has no closed form, answered by small convex programs."""

from typing import Any

import cvxpy as cp
import numpy as np

from lropt_dsl.arrays import Array
from lropt_dsl.errors import SolveError
from lropt_dsl.internals import ConeProgram
from lropt_dsl.quiet import quiet
from lropt_dsl.solvers.cones import Parametrized
from lropt_dsl.solvers.solver import solve


def optimum(problem: cp.Problem) -> float:
    """The optimal value, which is infinite for an infeasible or unbounded problem."""
    try:
        with quiet():
            solve(problem, {})
            return float(problem.value)
    except cp.SolverError:
        raise unanswered() from None


def unanswered() -> SolveError:
    """The error for a program that the solver failed on."""
    return SolveError(
        "The solver failed on a question about an uncertainty set. Check that the set has an "
        "interior, and that its numbers are of similar sizes."
    )


def includes(convex: Any, points: Array) -> Array:
    """Whether each point's distance to the set is within the solver's accuracy."""
    point, target = cp.Variable(convex.dimension), cp.Parameter(convex.dimension)
    problem = cp.Problem(cp.Minimize(cp.norm_inf(point - target)), convex.membership(point))
    inner = np.nan_to_num(convex._conic.inner)
    slack = 1e-7 * abs(points - inner).max(axis=1) + 1e-9 * abs(points).max(axis=1)
    return _each(problem, target, points) <= slack + 1e-7 * _width(convex)


def _width(convex: Any) -> float:
    """Roughly how far the set extends, or 0.1 if that is zero or infinite."""
    oblique = np.cos(np.arange(convex.dimension)) / convex.dimension
    width = convex._conic.maximize(np.array([oblique, -oblique]))[0].sum()
    return float(width) if 0 < width < np.inf else 0.1


def scores(vanished: Any, convex: Any, points: Array) -> Array:
    """The least factor that scales the set over each point. `vanished` is the set scaled by 0."""
    factor, target = cp.Variable(nonneg=True), cp.Parameter(convex.dimension)
    low, high = vanished.arrays(), convex.arrays()
    moving = {
        name: low[name] + factor * (high[name] - low[name])
        for name in high
        if low[name] is not high[name] and not np.array_equal(low[name], high[name])
    }
    problem = cp.Problem(cp.Minimize(factor), convex.replace(moving).membership(target))
    return _each(problem, target, points)


def _each(problem: cp.Problem, parameter: cp.Parameter, rows: Array) -> Array:
    """A problem's least value for each value of its one parameter."""
    if not len(rows):
        return np.zeros(0)
    parameter.value = rows[0]
    with quiet():
        values = Parametrized(ConeProgram.of(problem)).solve([rows], len(rows))[1]
    for i in np.flatnonzero(np.isnan(values)):  # This raises the error.
        parameter.value = rows[i]
        values[i] = optimum(problem)
    return values
