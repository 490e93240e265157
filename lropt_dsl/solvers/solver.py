"""Which solver takes a counterpart, and how it is called."""

import copy
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from lropt_dsl.arrays import Array, dense
from lropt_dsl.errors import DataError, SolveError
from lropt_dsl.internals import columns, with_backend
from lropt_dsl.solvers.cones import Answer, ConeSolver, Parametrized, columns_of
from lropt_dsl.solvers.integer import solve_integer
from lropt_dsl.solvers.program import Numbers, Pattern
from lropt_dsl.solvers.scaling import error_bounds

COMPILING = ("canon_backend", "enforce_dpp", "ignore_dpp")  # CVXPY's options for compiling,
ELSEWHERE = ("bibtex", "gp", "method", "nlp", "qcp", "requires_grad", "solver_path")  # and others.
Errors = Callable[[cp.Variable], Array]


def default_solver(problem: cp.Problem) -> str:
    """An accurate solver for the problem. CVXPY's defaults for QPs and SDPs are first-order."""
    if not problem.is_mixed_integer():
        return str(cp.CLARABEL)
    if problem.is_lp():
        return str(cp.HIGHS)
    if cp.SCIP not in cp.installed_solvers():
        raise SolveError(
            "This model has integer decisions and a cone or a quadratic, which needs SCIP. Run "
            "`pip install pyscipopt` (the `scip` extra), name another solver with solver=, or use "
            "a Box, Budget or Polyhedral set."
        )
    return str(cp.SCIP)


def solve(
    problem: cp.Problem, options: dict[str, Any], program: Parametrized | None = None
) -> Errors:
    """Solve as `problem.solve(**options)` does, with better defaults.

    The problem's compiled `program`, if there are no options, spares CVXPY's work on parameters.

    Returns:
        A function that bounds the solver's error in a variable.
    """
    options = dict(options)
    solver = options.pop("solver", None)
    if solver is None and "solver_path" not in options:
        solver = default_solver(problem)
    own = (cp.HIGHS, cp.SCIP) if problem.is_mixed_integer() else (cp.CLARABEL,)
    try:
        plain = problem.constraints and problem.variables() and not options.keys() & set(ELSEWHERE)
        if program is not None and np.isfinite(stack := program.current()).all():
            numbers = program.numbers(stack)[0][0]
            _by_clarabel(problem, program.solver, numbers, program.program.unpacking, {})
        elif str(solver).upper() in own and plain:
            return _in_units(problem, str(solver).upper(), options)
        else:
            with_backend(problem, problem.solve, solver=solver, **options)
    except SolveError:
        raise
    except cp.SolverError as error:
        raise SolveError(
            f"{error} The argument solver= takes one of {cp.installed_solvers()}."
        ) from None
    return lambda variable: error_bounds(dense(variable).ravel(), None).reshape(variable.shape)


def _in_units(problem: cp.Problem, name: str, options: dict[str, Any]) -> Errors:
    """CVXPY compiles and unpacks, and in between the program is solved in units that suit it."""
    options.pop("warm_start", None)  # Without one, no answer depends on an earlier solve.
    verbose = bool(options.pop("verbose", False))
    verbose = bool(options.pop("solver_verbose", verbose))
    compiling = {key: options.pop(key) for key in COMPILING if key in options}
    data, chain, inverse = with_backend(
        problem, problem.get_problem_data, solver=name, solver_opts=options, **compiling
    )
    pattern, numbers = _read(data)

    def run(scaled: dict[str, Any], defaults: dict[str, Any]) -> Any:
        return chain.solve_via_data(
            problem, scaled, False, verbose, copy.deepcopy(defaults) | options
        )

    if name != cp.CLARABEL:
        raw, bounds = solve_integer(data, pattern, numbers, name, run)
        problem.unpack_results(raw, chain, inverse)
        return partial(_errors, bounds, cache(partial(columns, problem, data, chain)))
    try:
        solver = ConeSolver(pattern, options, verbose)
    except TypeError as error:
        raise DataError(
            f"{error} See Clarabel's settings, or name a solver with solver=."
        ) from None
    answer = _by_clarabel(problem, solver, numbers, (chain, inverse), options)
    bounds = error_bounds(answer.x, answer.scaling)
    return partial(_errors, bounds, cache(partial(columns, problem, data, chain)))


def _errors(bounds: Array, places: Callable[[], Any], variable: cp.Variable) -> Array:
    own = bounds[places()[variable]]
    if len(own) == variable.size:
        return own.reshape(variable.shape, order="F")
    value: Any = 0 if variable.value is None else dense(variable)  # CVXPY holds only part of it.
    return own.min() + 1e-6 * abs(value)


def _by_clarabel(
    problem: cp.Problem,
    solver: ConeSolver,
    numbers: Numbers,
    unpacking: Any,
    options: dict[str, Any],
) -> Answer:
    answer = solver.solve(numbers, *solver.units(numbers))
    if answer.status == "MaxIterations" and "max_iter" not in options:
        raise cp.SolverError("Clarabel did not converge. Check that the sets are bounded.")
    problem.unpack_results(answer, *unpacking)
    return answer


def _read(data: dict[str, Any]) -> tuple[Pattern, Numbers]:
    A, none = data["A"].tocsc(), np.zeros(0, dtype=int)
    A.sum_duplicates()
    upper, curvatures = (none, none), none * 0.0
    if "P" in data:
        P = sp.triu(data["P"], format="csc")
        upper, curvatures = (P.indices, columns_of(P.indptr)), P.data
    finite = all(np.isfinite(v).all() for v in (A.data, curvatures, data["c"]))
    if not finite or np.isnan(data["b"]).any():
        raise DataError(
            "The model has NaN or infinite numbers. Check its constants and parameters."
        )
    pattern = Pattern(A.shape, A.indices, columns_of(A.indptr), upper, data["dims"])
    return pattern, Numbers(A.data, data["b"], curvatures, data["c"])
