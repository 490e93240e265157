"""The projected subgradient method of Patel, Rayan and Tewari (CPO-OPT)."""

from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import cvxpy as cp
import numpy as np

from lropt_dsl.arrays import Array, flat, number, whole
from lropt_dsl.counterpart.solver import solve
from lropt_dsl.errors import DataError, ModelError, SolveError, abbreviate
from lropt_dsl.modeling.uncertain import UncertainParameter
from lropt_dsl.sets.ball import Ball

if TYPE_CHECKING:
    from lropt_dsl.learning.danskin import Adversary, Probe

CUT_ENTRIES, CUTS = 100_000, 300  # Limits on the tangent planes kept for the lower bound.


@dataclass(frozen=True, eq=False, repr=False)
class SubgradientResult:
    """What `projected_subgradient` found. The robust optimum lies in `[lower_bound, value]`.

    Attributes:
        value: The worst-case cost of `decision`, from above.
        lower_bound: The least feasible value of the tangent planes met on the way.
        decision: The averaged iterate.
        realization: The worst value of the uncertain parameter that was found for it.
        history: The worst cost found at each iterate.
    """

    value: float
    lower_bound: float
    decision: Array
    realization: Array
    history: Array

    @property
    def gap(self) -> float:
        """The most by which `value` exceeds the robust optimum."""
        return self.value - self.lower_bound

    def __repr__(self) -> str:
        return (
            f"Worst-case cost {self.value:.6g} after {len(self.history):,} projected steps, "
            f"at most {self.gap:.2g} above the optimum"
        )


def projected_subgradient(
    cost: Callable[..., Any],
    x: cp.Variable,
    u: UncertainParameter,
    constraints: Iterable[cp.Constraint] = (),
    steps: int = 1000,
    step_size: float | None = None,
) -> SubgradientResult:
    """Minimize `max over u of cost(x, u)`, for a cost written in torch, and set `x.value`.

    Each step finds the worst u in every ball of `u.region()`, moves x against the gradient at the
    worst of these, and projects it on the constraints. The answer is the average iterate. For a
    cost that CVXPY can express, `RobustProblem` is exact and much faster.

    Args:
        cost: Maps float64 tensors shaped like x and u to one number. It must be convex in x and
            concave in u.
        x: The decision.
        u: An uncertain parameter whose region is a ball or a union of balls.
        constraints: Convex CVXPY constraints without uncertainty.
        steps: The error falls as `1 / sqrt(steps)` or faster.
        step_size: A constant step with a plain average, as in the paper. By default the step is
            the distance travelled over the root sum of squared projected gradients, which needs
            no tuning, and later iterates weigh more.

    Examples:
        >>> import lropt_dsl as lr
        >>> x = cp.Variable(2, nonneg=True)
        >>> u = lr.UncertainParameter(2, lr.UnionOfBalls([[1, 3], [3, 1]], radius=0.5))
        >>> result = projected_subgradient(lambda x, u: u @ x, x, u, [cp.sum(x) == 1], steps=100)
        >>> round(result.value, 2)
        2.35
    """
    from lropt_dsl.learning.danskin import Adversary

    steps = whole(steps, "steps")
    step_size = None if step_size is None else number(step_size, "step_size", 0, strict=True)
    if not callable(cost):
        raise DataError("cost must be a function of two tensors, as in lambda x, u: u @ x.")
    feasible = Feasible(x, constraints)
    adversary = Adversary(cost, x.shape, _balls(u))
    before = [(variable, variable.value) for variable in feasible.projection.variables()]
    try:
        return _descend(adversary, feasible, steps, step_size)
    except BaseException:
        for variable, value in before:
            variable.save_value(value)
        raise


def _balls(u: UncertainParameter) -> list[Ball]:
    if not isinstance(u, UncertainParameter):
        raise DataError(f"u must be an UncertainParameter, but is a {type(u).__name__}.")
    region = u.region().concrete()
    region.check()
    if not all(isinstance(part, Ball) for part in region.parts()):
        raise DataError(
            f"The set of {u.name()} is {region!r}, but this method needs a ball or a union of "
            "balls. Use one of these, or RobustProblem."
        )
    return list(region.parts())


class Feasible:
    """The decisions that the constraints allow."""

    def __init__(self, x: cp.Variable, constraints: Iterable[cp.Constraint]) -> None:
        if not isinstance(x, cp.Variable):
            raise DataError(f"x must be a cp.Variable, but is a {type(x).__name__}.")
        given = list(constraints) if isinstance(constraints, Iterable) else [None]
        for constraint in given:
            if not isinstance(constraint, cp.Constraint):
                raise DataError("constraints must be a list of CVXPY constraints.")
            uncertain = any(isinstance(p, UncertainParameter) for p in constraint.parameters())
            if uncertain or not constraint.is_dcp():
                raise ModelError(
                    f"{abbreviate(constraint)} is uncertain or not convex, so nothing can be "
                    "projected on it. Give convex constraints, and keep uncertainty in the cost."
                )
        # Copies, so that the user's constraints keep their dual values.
        self.x, self.constraints = x, [constraint.copy() for constraint in given]
        self.target = cp.Parameter(x.size)
        distance = cp.sum_squares(flat(x) - self.target)
        self.projection = cp.Problem(cp.Minimize(distance), self.constraints)
        if self.projection.is_mixed_integer():
            raise ModelError("Integer decisions cannot be averaged. Use RobustProblem.")

    def nearest(self, point: Array) -> Array:
        """The projection of a flat point, which the variable also takes as its value."""
        self.target.value = point
        solve(self.projection, {})
        if self.x.value is None:
            raise SolveError(f"The constraints are {self.projection.status}. Loosen them.")
        return np.ravel(self.x.value).astype(float)

    def lowest(self, cuts: Array) -> float:
        """The least value of `max(cuts @ [1, *x])`, whose minimizer the variable takes."""
        highest = cp.max(cuts[:, 0] + cuts[:, 1:] @ flat(self.x))
        problem = cp.Problem(cp.Minimize(highest), self.constraints)
        try:
            solve(problem, {})
        except SolveError:
            return -np.inf
        return float(problem.value) if problem.status == cp.OPTIMAL else -np.inf


def _descend(
    adversary: "Adversary", feasible: Feasible, steps: int, step_size: float | None
) -> SubgradientResult:
    start = x = feasible.nearest(np.zeros(feasible.x.size))
    average, mean_cut, total = np.zeros(len(x)), np.zeros(len(x) + 1), 0.0
    cuts: deque[Array] = deque(maxlen=min(CUTS, 1 + CUT_ENTRIES // len(x)))
    history, travelled, squares = np.empty(steps), 0.0, 0.0
    for t in range(steps):
        worst, ceiling = adversary.worst(x, climbs=5, tolerance=1e-4)
        if cuts:
            _check_convex(cuts[-1], x, ceiling, worst)
        history[t] = worst.value
        cuts.append(np.r_[worst.value - worst.slope @ x, worst.slope])
        weight = 1.0 if step_size else (t + 1.0) ** 3
        total += weight
        average += weight / total * (x - average)
        mean_cut += weight / total * (cuts[-1] - mean_cut)
        if not (length := np.linalg.norm(worst.slope)):
            continue
        travelled = travelled or _first_move(feasible, x, worst, cuts[-1])
        # No step is much longer than the way so far, however small the projected gradients are.
        size = step_size or travelled / max(squares**0.5, length / 100 if squares else length)
        previous, x = x, feasible.nearest(x - size * worst.slope)
        squares += float(np.linalg.norm(x - previous) / size) ** 2
        travelled = max(travelled, float(np.linalg.norm(x - start)))
    lower = feasible.lowest(np.array([mean_cut, *cuts]))
    average = feasible.nearest(average)
    worst, ceiling = adversary.worst(average, climbs=500, tolerance=1e-8)
    _check_convex(mean_cut, average, ceiling, worst)
    realization = worst.point.reshape(adversary.balls[0].shape or ())
    decision = average.reshape(feasible.x.shape)
    return SubgradientResult(ceiling, min(lower, ceiling), decision, realization, history)


def _first_move(feasible: Feasible, x: Array, worst: "Probe", cut: Array) -> float:
    """A short distance in the decision's own units. One that is too short soon grows."""
    lengths = [abs(worst.value) / np.linalg.norm(worst.slope)]
    if np.isfinite(feasible.lowest(cut[None])):
        lengths.append(np.linalg.norm(np.ravel(feasible.x.value) - x))
    return float(min((length for length in lengths if length > 0), default=1.0)) / 100


def _check_convex(cut: Array, x: Array, ceiling: float, worst: "Probe") -> None:
    """A tangent plane of a convex cost is nowhere above the worst case."""
    if cut[0] + cut[1:] @ x > ceiling + 1e-5 * (worst.magnitude + abs(cut) @ np.r_[1, abs(x)]):
        raise ModelError(
            "cost is not convex in the decision and concave in the uncertain parameter, so this "
            "method would not find the robust optimum. Give a cost that is."
        )
