"""Which solver takes a counterpart, and with which settings."""

from typing import Any

import cvxpy as cp

from lropt_dsl.errors import SolveError

# Clarabel's own choice of factorization is several times slower on many small cones.
CLARABEL_SETTINGS: dict[str, Any] = {"direct_solve_method": "qdldl"}


def default_options(problem: cp.Problem) -> dict[str, Any]:
    """An accurate solver for the problem. CVXPY's defaults for QPs and SDPs are first-order."""
    if not problem.is_mixed_integer():
        return {"solver": cp.CLARABEL, **CLARABEL_SETTINGS}
    if problem.is_lp():
        return {"solver": cp.HIGHS, "mip_rel_gap": 1e-9}
    if cp.SCIP not in cp.installed_solvers():
        raise SolveError(
            "This model has integer decisions and a cone or a quadratic, which needs SCIP. Run "
            "`pip install pyscipopt` (the `scip` extra), name another solver with solver=, or use "
            "a Box, Budget or Polyhedral set."
        )
    return {"solver": cp.SCIP}


def solve(problem: cp.Problem, defaults: dict[str, Any], options: dict[str, Any]) -> None:
    """Solve with the user's options, on top of the defaults if they name the same solver."""
    named = options.get("solver")
    own = defaults if named is None or str(named).upper() == defaults.get("solver") else {}
    # Without a warm start the answer does not depend on what was solved before.
    merged = {"canon_backend": "COO", "warm_start": False, **options, **own}
    merged |= {key: value for key, value in options.items() if value is not None}
    try:
        problem.solve(**merged)
    except cp.SolverError as error:
        raise SolveError(
            f"{error} Numbers of very different sizes are the usual cause: rescale the model's "
            "units, or pass another solver=."
        ) from None
