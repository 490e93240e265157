"""How cost and violation move as sets of a fixed shape are resized."""

from collections.abc import Callable
from dataclasses import dataclass

import cvxpy as cp
import numpy as np

from lropt_dsl.arrays import Array
from lropt_dsl.counterpart.batch import Batch
from lropt_dsl.counterpart.checked import REFUSED, solve_or_refuse
from lropt_dsl.counterpart.dualize import Regions
from lropt_dsl.counterpart.scoring import Scorer, Trial, tail_mean
from lropt_dsl.counterpart.solutions import Solutions
from lropt_dsl.errors import EmptySetError, LroptError

DOUBLINGS = 24  # How far a size is sought, as a power of two each way.
SHRINKINGS = 12  # Below this, a set is as good as its center.


@dataclass(frozen=True)
class Goal:
    """What is minimized, and the CVaR constraint that training drives to equality."""

    realized: bool = False
    risk_weight: float = 0.0  # The share of the realised cost's CVaR in the objective.
    eta: float = 0.05
    level: float = 0.05  # Of the constraint's CVaR.
    kappa: float = 0.0
    as_written: bool = False  # Whether rows keep their own units in the CVaR, rather than spreads.


@dataclass(frozen=True)
class Outcome:
    """One size, tried on one trial."""

    cost: float  # NaN if no instance has a solution.
    promised: float
    failures: Array  # For each realization, the share of instances that it violates.
    infeasible: float  # The share of cases without a solution, other than unbounded ones.
    unbounded: float
    risk: float  # The scaled CVaR, less kappa.

    @property
    def violation(self) -> float:
        return float(self.failures.mean())


def resized(sets: Regions, size: float) -> Regions:
    """Every set that has a size, scaled by one factor."""
    return {u: each.scaled(size) if each.size_fields else each for u, each in sets.items()}


class Curve:
    """The outcomes of some sets on a trial, by size. Each is what `solve()` would give."""

    def __init__(self, sets: Regions, batch: Batch, scorer: Scorer, trial: Trial, goal: Goal):
        self.sets, self.batch, self.scorer, self.trial, self.goal = sets, batch, scorer, trial, goal
        self.units: Array | None = None  # Each row's scale in the CVaR, once it is needed.
        self.outcomes: dict[float, Outcome] = {}
        self.refusal: LroptError | None = None  # The last that `solve()` would have raised.
        self._solutions: dict[float, Solutions] = {}

    def on(self, trial: Trial) -> "Curve":
        """The same sets on another trial. With the same instances, nothing is solved twice."""
        other = Curve(self.sets, self.batch, self.scorer, trial, self.goal)
        if trial.instances is self.trial.instances or not trial.instances.rows:
            other._solutions = self._solutions
        return other

    def measure_risk(self, units: Array) -> None:
        """From now on, compute the CVaR with each row in these units."""
        self.units, self.outcomes = units, {}

    def solutions(self, size: float) -> Solutions:
        if size not in self._solutions:
            sets = resized(self.sets, size)
            solutions, refused = solve_or_refuse(self.batch, sets, self.trial.instances)
            for i, error in refused.items():  # An empty set is too small, like an unbounded one.
                solutions.statuses[i] = (
                    cp.UNBOUNDED if isinstance(error, EmptySetError) else REFUSED
                )
            self._solutions[size], self.refusal = (
                solutions,
                next(iter(refused.values()), self.refusal),
            )
        return self._solutions[size]

    def __call__(self, size: float) -> Outcome:
        if size not in self.outcomes:
            self.outcomes[size] = self._outcome(self.solutions(size))
        return self.outcomes[size]

    def _outcome(self, solutions: Solutions) -> Outcome:
        goal, place = self.goal, self.trial.place
        scores = self.scorer.scores(self.trial, solutions, goal.kappa, self.units)
        unbounded = np.array([status.startswith("unbounded") for status in solutions.statuses])
        share = float((unbounded if place is None else unbounded[place]).mean())
        cost = promised = risk = np.nan
        if scores.solved.any():
            cost = promised = scores.promised[scores.solved].mean()
            if goal.realized:
                costs = scores.realized[scores.solved]
                cost = costs.mean() + goal.risk_weight * (tail_mean(costs, goal.eta) - costs.mean())
            if self.units is not None:
                risk = tail_mean(np.maximum(scores.excess[scores.solved], -1e3), goal.level)
        infeasible = 1 - scores.solved.mean() - share
        return Outcome(cost, promised, scores.violated.mean(axis=0), infeasible, share, risk)

    def size_for_violation(self, target: float, precision: float = 0.02) -> float:
        """About the least size with at most this violation; or else the size that comes nearest."""

        def grow(outcome: Outcome) -> bool:
            return outcome.violation > target and 2 * outcome.infeasible < outcome.violation

        size = self._boundary(grow, precision)
        if self(size).violation <= target:
            return size
        return min(self.outcomes, key=lambda each: (self(each).violation, each))

    def size_for_risk(self, precision: float) -> float:
        """About the least size that meets the CVaR constraint; or else the largest feasible one."""
        floor = min(outcome.infeasible for outcome in (self(1.0), *self.outcomes.values()))

        def usable(outcome: Outcome) -> bool:
            return outcome.infeasible <= min(floor + self.goal.eta / 2, 0.99)

        size = self._boundary(lambda o: usable(o) and (o.unbounded > 0 or o.risk > 0), precision)
        smaller = [each for each in self.outcomes if each <= size and usable(self(each))]
        return max(smaller, default=size)

    def _boundary(self, grow: Callable[[Outcome], bool], precision: float) -> float:
        """Bisect for the least size that need not grow, starting from the sizes already tried."""
        self(1.0)
        high = min((size for size in self.outcomes if not grow(self(size))), default=np.inf)
        low = max((size for size in self.outcomes if size < high), default=0.0)
        while high == np.inf or low == 0 or high > low * (1 + precision):
            size = 2 * low if high == np.inf else high / 2 if low == 0 else np.sqrt(low * high)
            if not 2.0**-SHRINKINGS <= size <= 2.0**DOUBLINGS or (
                low == 0 and self._is_spent(high)
            ):
                return low or high
            low, high = (size, high) if grow(self(size)) else (low, size)
        return high

    def _is_spent(self, size: float) -> bool:
        """Whether shrinking the sets from this size has stopped making a difference."""
        if 2 * size not in self.outcomes:
            return False
        small, double, start = self(size), self(2 * size), self(1.0)
        gain, total = double.promised - small.promised, start.promised - small.promised
        return 0 < small.violation == double.violation and 0 <= gain < total / 100

    def ladder(self, eta: float, rungs: int) -> list[float]:
        """Sizes for the certificate, from surely safe down to about violation `eta`."""
        low = self.size_for_violation(1.2 * eta)
        high = max(self.size_for_violation(eta / 8), low)
        rungs = min(rungs, int(np.log(high / low) / 0.004))
        step = np.log(high / low) / rungs if rungs else 0.01
        # Above `high` the steps widen. They cost little, and catch a shape that was overfitted.
        heights = np.cumsum(np.minimum(step * 1.4 ** np.arange(40), np.log(2)))
        above = list(high * np.exp(heights[heights < np.log(6 * max(1, 1 / high))]))
        sizes = [*above[::-1], *(low * np.exp(step * np.arange(rungs, -1, -1)))]
        # The first failure ends the test, so it must not start at a size that is infeasible.
        safest = min(outcome.violation for outcome in self.outcomes.values())
        while len(sizes) > 1 and self(sizes[0]).violation > safest + eta / 8:
            sizes.pop(0)
        if self.goal.realized:  # A smaller set than the cheapest one gains nothing.
            cheapest = min(sizes[::3], key=lambda size: np.nan_to_num(self(size).cost, nan=np.inf))
            sizes = [size for size in sizes if size >= cheapest]
        return sizes
