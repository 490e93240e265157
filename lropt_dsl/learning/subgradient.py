"""The projected subgradient method of Patel, Rayan and Tewari (CPO-OPT)."""

from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import cvxpy as cp
import numpy as np

from lropt_dsl.arrays import Array, flat, number, whole
from lropt_dsl.errors import DataError, ModelError, SolveError, abbreviate
from lropt_dsl.modeling.uncertain import UncertainParameter
from lropt_dsl.quiet import quiet
from lropt_dsl.sets.ball import Ball
from lropt_dsl.solvers.solver import solve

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
            no tuning, and the method restarts from its average five times.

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
        with quiet():  # The result's bounds say how accurate it is.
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
        # Squaring it would leave short steps within the solver's tolerance.
        distance = cp.norm(flat(x) - self.target)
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
        unit = abs(cuts[:, 1:]).max() or 1.0
        highest = cp.max(cuts[:, 0] / unit + cuts[:, 1:] / unit @ flat(self.x))
        problem = cp.Problem(cp.Minimize(highest), self.constraints)
        try:
            solve(problem, {})
        except SolveError:
            return -np.inf
        return float(problem.value * unit) if problem.status == cp.OPTIMAL else -np.inf


def _descend(
    adversary: "Adversary", feasible: Feasible, steps: int, step_size: float | None
) -> SubgradientResult:
    x = feasible.nearest(np.zeros(feasible.x.size))
    reach = step_size or _first_reach(adversary, feasible, x)
    cuts: deque[Array] = deque(maxlen=min(CUTS, 1 + CUT_ENTRIES // len(x)))
    history: list[float] = []
    # Without a step size, rounds of growing length each restart from the last one's average.
    ends = [steps] if step_size else np.unique(np.ceil(steps * np.linspace(0, 1, 7)[1:] ** 2))
    for end in ends:
        start, count, squares = x, int(end) - len(history), 0.0
        average, mean_cut = np.zeros(len(x)), np.zeros(len(x) + 1)
        weights = np.ones(count) if step_size else np.arange(1, count + 1)
        for weight in weights / weights.sum():
            worst, ceiling = adversary.worst(x)
            if cuts:
                _check_convex(cuts[-1], x, ceiling, worst)
            history.append(worst.value)
            cuts.append(np.r_[worst.value - worst.slope @ x, worst.slope])
            average, mean_cut = average + weight * x, mean_cut + weight * cuts[-1]
            if length := np.linalg.norm(worst.slope):
                size = step_size or reach / max(squares**0.5, length / 1e3 if squares else length)
                move = feasible.nearest(x - size * worst.slope) - x
                squares += float(np.linalg.norm(move) / size) ** 2
                # The size could not count this step's own gradient, so shorten the step for it.
                x = x + (move if step_size else move / max(size * squares**0.5 / reach, 1))
                reach = max(reach, float(np.linalg.norm(x - start)))
        x, reach = average, max(float(np.linalg.norm(average - start)) / 2, reach / 10)
    lower = feasible.lowest(np.array([mean_cut, *cuts]))
    x = feasible.nearest(x)
    worst, ceiling = adversary.worst(x, climbs=500, tolerance=1e-8)
    _check_convex(mean_cut, x, ceiling, worst)
    realization = worst.point.reshape(adversary.balls[0].shape or ())
    decision, lower = x.reshape(feasible.x.shape), min(lower, ceiling)
    return SubgradientResult(ceiling, lower, decision, realization, np.array(history))


def _first_reach(adversary: "Adversary", feasible: Feasible, x: Array) -> float:
    """A distance in the decision's own units, over which the cost does not shoot up."""
    worst = adversary.worst(x)[0]
    if not (length := np.linalg.norm(worst.slope)):
        return 1.0
    bounded = np.isfinite(feasible.lowest(np.r_[0, worst.slope][None]))
    across = np.linalg.norm(np.ravel(feasible.x.value) - x) if bounded else worst.value / length
    reach = float(abs(across)) / 10 or 1.0
    for _ in range(15):
        trial = feasible.nearest(x - reach / length * worst.slope)
        if adversary.worst(trial)[0].value <= worst.value + 3 * length * reach:
            break
        reach /= 4
    return reach


def _check_convex(cut: Array, x: Array, ceiling: float, worst: "Probe") -> None:
    """A tangent plane of a convex cost is nowhere above the worst case."""
    if cut[0] + cut[1:] @ x > ceiling + 1e-5 * (worst.magnitude + abs(cut) @ np.r_[1, abs(x)]):
        raise ModelError(
            "cost is not convex in the decision and concave in the uncertain parameter, so this "
            "method would not find the robust optimum. Give a cost that is."
        )
