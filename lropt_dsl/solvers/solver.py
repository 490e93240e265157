"""Which solver takes a counterpart, and how it is called."""

from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from lropt_dsl.errors import DataError, SolveError
from lropt_dsl.solvers.cones import ConeSolver, columns_of
from lropt_dsl.solvers.scaling import Numbers, Pattern

COMPILING = ("canon_backend", "enforce_dpp", "ignore_dpp")  # CVXPY's options for compiling,
ELSEWHERE = ("bibtex", "gp", "method", "nlp", "qcp", "requires_grad", "solver_path")  # and others.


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


def solve(problem: cp.Problem, options: dict[str, Any]) -> None:
    """Solve as `problem.solve(**options)` does, with better defaults."""
    options = {"canon_backend": "COO", **options}
    solver = options.pop("solver", None)
    if solver is None and "solver_path" not in options:
        solver = default_solver(problem)
    if str(solver).upper() == cp.HIGHS and problem.is_mixed_integer():
        options.setdefault("mip_rel_gap", 1e-9)  # Its own default stops 0.01% short.
    try:
        plain = problem.constraints and problem.variables() and not options.keys() & set(ELSEWHERE)
        if str(solver).upper() == cp.CLARABEL and plain:
            _with_clarabel(problem, options)
        else:
            problem.solve(solver=solver, **options)
    except cp.SolverError as error:
        raise SolveError(
            f"{error} The argument solver= takes one of {cp.installed_solvers()}."
        ) from None


def _with_clarabel(problem: cp.Problem, options: dict[str, Any]) -> None:
    """CVXPY compiles and unpacks, and in between the program is solved in units that suit it."""
    options.pop("warm_start", None)  # An interior-point method has none.
    verbose = bool(options.pop("verbose", False))
    compiling = {name: options.pop(name) for name in COMPILING if name in options}
    data, chain, inverse = problem.get_problem_data(cp.CLARABEL, solver_opts=options, **compiling)
    A, none = sp.csc_array(data["A"]), np.zeros(0, dtype=int)
    A.sum_duplicates()
    upper, curvatures = (none, none), none * 0.0
    if "P" in data:
        P = sp.triu(data["P"], format="csc")
        upper, curvatures = (P.indices, columns_of(P.indptr)), P.data
    numbers = Numbers(A.data, data["b"], curvatures, data["c"])
    if (
        not all(np.isfinite(v).all() for v in (A.data, curvatures, data["c"]))
        or np.isnan(data["b"]).any()
    ):
        raise DataError(
            "The model has NaN or infinite numbers. Check its constants and parameters."
        )
    pattern = Pattern(A.shape, A.indices, columns_of(A.indptr), upper, data["dims"])
    try:
        solver = ConeSolver(pattern, options, options.pop("solver_verbose", verbose))
    except TypeError as error:
        raise DataError(
            f"{error} See Clarabel's settings, or name a solver with solver=."
        ) from None
    problem.unpack_results(solver.solve(numbers, solver.scaling(numbers)), chain, inverse)
