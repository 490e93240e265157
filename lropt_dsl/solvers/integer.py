"""Mixed-integer programs, handed to HiGHS or SCIP in units that suit them."""

from dataclasses import replace
from typing import Any

import cvxpy as cp
import numpy as np

from lropt_dsl.arrays import Array
from lropt_dsl.errors import SolveError
from lropt_dsl.internals import integer_columns, integer_solution
from lropt_dsl.solvers.boost import Boost, balanced
from lropt_dsl.solvers.program import Numbers, Pattern
from lropt_dsl.solvers.scaling import Scaling, equilibrated, is_comfortable

# HiGHS would stop 0.01% short.
EXACT: dict[str, dict[str, Any]] = {cp.HIGHS: {"mip_rel_gap": 1e-9}, cp.SCIP: {}}
STRICT: dict[str, dict[str, Any]] = {
    cp.HIGHS: {"mip_feasibility_tolerance": 1e-10, "primal_feasibility_tolerance": 1e-10},
    cp.SCIP: {"scip_params": {"numerics/feastol": 1e-9}},
}


def solve_integer(
    data: dict[str, Any], pattern: Pattern, numbers: Numbers, name: str, run: Any
) -> tuple[Any, Array]:
    """The raw result of `run(data, default options)`, and bounds on its errors."""
    boost, tried = balanced(pattern, numbers), list[Array]()
    while True:
        own = numbers
        if boost is not None:
            boost = _for_scip(boost, pattern, numbers)
            if len(tried) == 4 or any(np.array_equal(boost.tilt, tilt) for tilt in tried):
                break
            tried.append(boost.tilt)
            own = boost.applied(pattern, numbers)
        raw, x, scaling = _solve(data, pattern, own, name, run)
        # A solution may show that the cones need another balance.
        if boost is None or x is None or (boost := boost.corrected(pattern, numbers, x)) is None:
            break
    x, whole = np.zeros(pattern.shape[1]) if x is None else x, integer_columns(data)
    # These solvers end at a vertex, so zeros are nearly exact however large a big M makes units.
    errors = (1e-7 * abs(x) + 1e-11 * scaling.columns) * (10 if pattern.cones.soc else 1)
    errors[whole] = 1e-9 + 2 * abs(x[whole] - x[whole].round())
    return raw, errors


def _for_scip(boost: Boost, pattern: Pattern, numbers: Numbers) -> Boost:
    """Large squares stay as they are. Balanced, a step of 1 would cost less than SCIP resolves."""
    legs = boost.legs
    moves = np.bincount(pattern.row, legs.turned(numbers, 0.5).A != 0, pattern.shape[0]) > 0
    return replace(
        boost, tilt=boost.tilt * moves[np.where(boost.tilt > 0, legs.first, legs.second)]
    )


def _solve(
    data: dict[str, Any], pattern: Pattern, numbers: Numbers, name: str, run: Any
) -> tuple[Any, Array | None, Scaling]:
    whole, (height, width) = integer_columns(data), pattern.shape
    scaling = Scaling(np.ones(height), np.ones(width), 1.0)
    if pattern.cones.soc or not is_comfortable(pattern, numbers):
        scaling = equilibrated(pattern, numbers, whole)
    # SCIP's tolerance on a cone is on its squares, so cones are given in finer units.
    conic = np.arange(height) >= pattern.cones.zero + pattern.cones.nonneg
    for options, finer in ((EXACT[name], 32.0), (EXACT[name] | STRICT[name], 128.0)):
        own = replace(scaling, rows=scaling.rows * finer**conic).applied(pattern, numbers)
        scaled = {"A": pattern.matrix(own.A).tocsc(), "b": own.b, "c": own.q}
        for key in ("lower_bounds", "upper_bounds", "init_value"):
            if data.get(key) is not None:
                scaled[key] = data[key] / scaling.columns
        raw = run(data | scaled, options)
        x = integer_solution(raw, scaling.columns)
        if x is None or (
            _survives_rounding(pattern, numbers, x, whole)
            and _is_in_cones(pattern, scaling.rows * numbers.measured_from(x, pattern).b)
        ):
            return raw, x, scaling
    raise SolveError(
        "The solver's answer relies on an integer variable being very slightly fractional, or on "
        "a cone's tolerance. Make big-M constants as small as the model allows."
    )


def _is_in_cones(pattern: Pattern, slack: Array) -> bool:
    start = pattern.cones.zero + pattern.cones.nonneg
    cones = np.split(slack[start:], np.cumsum(pattern.cones.soc, dtype=int))[:-1]
    return all(np.linalg.norm(cone[1:]) - cone[0] <= 3e-6 * max(1, cone[0]) for cone in cones)


def _survives_rounding(pattern: Pattern, numbers: Numbers, x: Array, whole: Array) -> bool:
    """Whether the linear rows hold, and the others stay, when the integers are made exact."""
    A, rounded = pattern.matrix(numbers.A), x.copy()
    sizes = np.full(
        len(x), max(abs(np.delete(x, whole)).max(initial=0), min(abs(x).max(), 1)) / 100
    )
    rounded[whole], sizes[whole] = x[whole].round(), 0
    slack, harm = numbers.b - A @ rounded, abs(A @ (rounded - x))
    zero, linear = pattern.cones.zero, pattern.cones.zero + pattern.cones.nonneg
    harm[:zero], harm[zero:linear] = abs(slack[:zero]), -slack[zero:linear]
    terms = abs(A) @ (abs(rounded) + sizes) + abs(numbers.b)
    return bool((harm <= 1e-5 * terms).all())
