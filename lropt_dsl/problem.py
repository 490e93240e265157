"""`RobustProblem`, the front of the package."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import cached_property, partial
from os import PathLike
from typing import TYPE_CHECKING, Any

import cvxpy as cp

from lropt_dsl.analysis.comparison import compare, pareto
from lropt_dsl.analysis.evaluation import Evaluation, evaluate
from lropt_dsl.analysis.many import BatchResult, solve_many
from lropt_dsl.arrays import choice
from lropt_dsl.calibration.certificate import Certificate
from lropt_dsl.counterpart import solving
from lropt_dsl.counterpart.batch import Batch
from lropt_dsl.counterpart.guarantee import Guarantee
from lropt_dsl.counterpart.model import Model, statement
from lropt_dsl.counterpart.worst_case import WorstCase, worst_case
from lropt_dsl.errors import DataError, abbreviate
from lropt_dsl.learning.options import Options
from lropt_dsl.learning.result import TrainResult
from lropt_dsl.storage import state
from lropt_dsl.storage.fingerprint import Fingerprint

if TYPE_CHECKING:
    import pandas as pd


class RobustProblem:
    """A CVXPY problem whose constraints hold for every value of its uncertain parameters.

    An uncertain objective is its worst case. Separate parameters range independently.

    Args:
        objective: A `cp.Minimize` or `cp.Maximize`.
        constraints: CVXPY constraints, with or without uncertainty.
        approximate: Allow a safe but conservative bound on a sum of maxima that is too large to
            expand. Otherwise every answer is exact, or refused.

    Examples:
        >>> import lropt_dsl as lr
        >>> x = cp.Variable(2, nonneg=True)
        >>> returns = lr.UncertainParameter(2, lr.Box(center=[1.0, 1.2], scale=[0.1, 0.4]))
        >>> round(RobustProblem(cp.Maximize(returns @ x), [cp.sum(x) == 1]).solve(), 4)
        0.9
    """

    def __init__(
        self, objective: Any, constraints: Iterable[Any] | None = None, approximate: bool = False
    ) -> None:
        if isinstance(objective, cp.Problem):
            raise DataError("objective is a cp.Problem p. Pass (p.objective, p.constraints).")
        if not isinstance(objective, cp.Minimize | cp.Maximize):
            raise DataError("objective must be cp.Minimize(expression) or cp.Maximize(expression).")
        if isinstance(constraints, cp.Constraint | cp.Expression):
            raise DataError("constraints must be a list. Put a single constraint in brackets.")
        self._objective, self._approximate = objective, bool(approximate)
        self._constraints = [_constraint(item, i) for i, item in enumerate(constraints or ())]
        self._guarantee: Guarantee | None = None
        self._record(None)

    @property
    def objective(self) -> Any:
        """The objective, as given."""
        return self._objective

    @property
    def constraints(self) -> list[cp.Constraint]:
        """The constraints, as given."""
        return list(self._constraints)

    def variables(self) -> list[cp.Variable]:
        """The model's variables and decision rules."""
        return cp.Problem(self._objective, self._constraints).variables()

    def parameters(self) -> list[cp.Parameter]:
        """The model's parameters, uncertain ones included."""
        return cp.Problem(self._objective, self._constraints).parameters()

    @property
    def certificate(self) -> Certificate | None:
        """What `train()` guarantees. None once a set or a fixed parameter has changed."""
        guarantee = self._guarantee
        return None if guarantee is None or guarantee.changed() else guarantee.certificate

    @cached_property
    def _batch(self) -> Batch:
        return Batch(Model(self._objective, self._constraints), self._approximate)

    @cached_property
    def _many(self) -> Batch:
        """Compiled apart, so that other instances and sizes never show in `counterpart()`."""
        return Batch(self._batch.model, self._approximate)

    @cached_property
    def _fingerprint(self) -> Fingerprint:
        return Fingerprint([self._objective, *self._constraints])

    def _record(self, solved: cp.Problem | None) -> None:
        self.value: Any = None if solved is None or solved.value is None else float(solved.value)
        self.status: str | None = solved and solved.status
        self.solver_stats: Any = solved and solved.solver_stats

    def solve(self, solver: Any = None, *, tiebreak: str | None = None, **options: Any) -> float:
        """Solve the robust problem, as `cp.Problem.solve` does. It never trains.

        This sets `.value`, `.status`, `.solver_stats`, the variables' values and the constraints'
        dual values. Solving again with new parameter values or a resized set does not recompile.

        Args:
            solver: The default is Clarabel, or with integer variables HiGHS or SCIP.
            tiebreak: With `"center"`, pick among the solutions with the best worst case the one
                whose objective is best at the sets' centers.
            **options: Passed on to CVXPY.

        Returns:
            The optimal value, which is infinite if the problem is infeasible or unbounded.

        Raises:
            RobustRuleError: If an expression has no exact counterpart, or an uncertain equality
                makes the problem infeasible.
        """
        if tiebreak is not None:
            choice(tiebreak, "tiebreak", ("center",))
        self._record(solving.solve(self._batch, tiebreak, {"solver": solver, **options}).problem)
        if str(self.status).startswith("infeasible"):
            solving.explain_infeasibility(self._batch.model, self._approximate)
        return self.value

    def counterpart(self) -> cp.Problem:
        """The plain `cp.Problem` that `solve()` solves, for the current sets."""
        return solving.current_counterpart(self._batch).problem

    def explain(self) -> str:
        """How each uncertain constraint is rewritten, as text to print."""
        return solving.current_counterpart(self._batch).explain()

    def worst_case(self, of: Any) -> WorstCase:
        """The worst value of each row at the current solution, and the realization that gives it.

        Args:
            of: An expression, whose largest value is found; a constraint `lhs <= rhs`, for
                `lhs - rhs`; or an objective.
        """
        signs = self._batch.model.signs
        if isinstance(of, cp.Maximize):
            result = worst_case(-of.args[0], signs)
            return replace(result, value=-result.value)
        if isinstance(of, cp.Constraint):
            row = statement(of)
            return worst_case(cp.abs(row.expression) if row.equality else row.expression, signs)
        if not isinstance(of, cp.Minimize | cp.Expression):
            raise DataError("worst_case takes a CVXPY constraint, expression or objective.")
        return worst_case(of.args[0] if isinstance(of, cp.Minimize) else of, signs)

    def train(
        self,
        eta: float = 0.05,
        beta: float | None = 0.05,
        kappa: float = 0.0,
        learn: str = "shape",
        objective: str = "robust",
        seed: int = 0,
        *,
        risk_weight: float = 0.0,
        holdout: Any = None,
        steps: int = 150,
        restarts: int = 0,
        time_limit: float | None = None,
        callback: Callable[[Any], Any] | None = None,
        backend: str = "moreau",
        progress: bool = True,
        n_jobs: int | None = None,
    ) -> TrainResult:
        """Learn the sets that give the best decision at a certified risk, and install them.

        With probability at least `1 - beta` over i.i.d. data, the trained problem's decision
        violates any uncertain constraint with probability at most `eta`. A realised cost worse
        than `.value` counts as a violation, and so does an instance with no solution. If training
        fails or is interrupted, the problem stays as it was.

        Args:
            eta: The violation probability to stay within.
            beta: The probability that the guarantee fails. With None, every row trains, the CVaR
                at level `eta` is driven to `kappa`, and nothing is certified.
            kappa: The threshold on the CVaR in training, in the constraints' units.
            learn: `"shape"`, or `"size"` to keep the standard shape.
            objective: `"robust"` for the mean optimal value, or `"realized"` for the mean cost
                that comes about.
            seed: Fixes the split and every random choice.
            risk_weight: With `"realized"`, the weight of the cost's CVaR at `eta` against its mean.
            holdout: The rows to certify on, as a slice, a mask or row numbers. For data in time
                order, name the latest.
            steps: The most gradient steps in a run.
            restarts: Further runs, from perturbed shapes.
            time_limit: Seconds after which no more steps are taken. The certificate still follows.
            callback: Called with each `Step`. If it returns True, no more steps are taken.
            backend: `"moreau"` or `"diffcp"`, to differentiate through the solver.
            progress: Show a bar in a terminal or notebook, once a run has taken two seconds.
            n_jobs: How many restarts run at once, through joblib.

        Raises:
            DataError: If data is missing, or there are too few rows to certify `eta`.
            TrainingError: If no size of the sets meets the target.
        """
        options = Options(
            *(eta, beta, kappa, learn, objective, seed, risk_weight, holdout, steps, restarts),
            *(time_limit, callback, backend, progress, n_jobs),
        )
        from lropt_dsl.learning.train import Training  # This loads torch.

        model = self._batch.model
        result, batch = Training(model, options, self._approximate).run()
        self._install(result.sets, result.issued)
        self._batch = batch
        assert self._guarantee is not None
        return replace(result, changed=self._guarantee.changed)

    def solve_many(self, rows: Any, *, n_jobs: int | None = None) -> BatchResult:
        """Solve once for each row of some parameters' values. The problem stays as it was.

        An instance without a solution gets its own status, and does not affect the others.

        Args:
            rows: For each parameter that varies, one value per row. The rest keep their values.
                Or one frame with the columns of every `ContextParameter`.
            n_jobs: How many processes share the instances, through joblib.

        Examples:
            >>> import lropt_dsl as lr
            >>> x, price = cp.Variable(), cp.Parameter(nonneg=True)
            >>> demand = lr.UncertainParameter((), lr.Box.from_bounds(1, 3))
            >>> problem = RobustProblem(cp.Minimize(price * x), [demand <= x])
            >>> problem.solve_many({price: [1, 2, 5]}).values.round(4)
            array([ 3.,  6., 15.])
        """
        return solve_many(self._many, rows, n_jobs)

    def evaluate(self, data: Any, eta: float = 0.05, *, n_jobs: int | None = None) -> Evaluation:
        """How the decisions fare on given realizations. The problem stays as it was.

        Args:
            data: Rows for every uncertain parameter and paired context, as `{u: rows, y: rows}`,
                or one frame with all their columns, or just the rows if there is one such
                parameter. Row i of each belongs together.
                Every instance of the unpaired contexts, by default their own data, meets every row.
            eta: The level of `.cvar`.
            n_jobs: How many processes share the instances, through joblib.

        Examples:
            >>> import lropt_dsl as lr
            >>> x, demand = cp.Variable(), lr.UncertainParameter((), lr.Box.from_bounds(1, 3))
            >>> RobustProblem(cp.Minimize(x), [demand <= x]).evaluate([1, 2, 3, 4]).violation
            0.25
        """
        return evaluate(self._many, data, eta, n_jobs)

    def pareto(
        self, data: Any, sizes: Any = None, eta: float = 0.05, *, n_jobs: int | None = None
    ) -> "pd.DataFrame":
        """`evaluate` at several sizes of the sets, which shows what safety costs.

        Args:
            data: As for `evaluate`.
            sizes: Factors on the installed sets, so 1 is the problem as it stands. By default
                they span violations from about 30% down to `eta / 20`, and include 1.
            eta: The level of `cvar`.
            n_jobs: How many processes share the instances, through joblib.

        Returns:
            One row per size, with the columns `size`, `objective`, `violation`, `cvar`,
            `realized`, `coverage` and `infeasible`.
        """
        return pareto(self._many, data, sizes, eta, n_jobs)

    def compare(
        self,
        sets: Mapping[Any, Any],
        data: Any,
        eta: float = 0.05,
        *,
        rule: str = "train",
        n_jobs: int | None = None,
        **options: Any,
    ) -> "pd.DataFrame":
        """Size several sets by one rule, and `evaluate` each. The problem stays as it was.

        Args:
            sets: For each name, a set; `{u: set}` if there are several uncertain parameters; or
                a pair of either and its own options for `train`, as in
                `{"learned": Box(), "standard": (Box(), {"learn": "size"})}`.
            data: As for `evaluate`. The sets are fitted to the parameters' own data, not to this.
            eta: The risk that the rule aims at, and the level of `cvar`.
            rule: `"train"` for `train(eta)`, `"coverage"` for `calibrate(alpha=eta)`, or
                `"given"` to take each set as `solve()` would.
            n_jobs: How many sets are tried at once, through joblib.
            **options: For `train`, and shared by all the sets.

        Returns:
            One row per name, with the columns of `pareto` and `error`, which says why a set
            failed and is otherwise empty. `size` is the set's radius, if it has just one.
        """
        fresh = partial(RobustProblem, self._objective, self._constraints, self._approximate)
        return compare(self._many, fresh, sets, data, eta, rule, n_jobs, options)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the sets, fitted predictors and certificate to one file of arrays and JSON.

        If writing fails or is interrupted, an earlier file at `path` stays intact.
        """
        state.save(path, self._fingerprint, self._guarantee)

    def load(self, path: str | PathLike[str]) -> None:
        """Install what `save` wrote, in a problem declared the same way. It runs no saved code.

        Parameters keep their values. The certificate applies while the fixed ones have the values
        that it was issued for. After an error, the problem is as it was.

        Raises:
            DataError: If the file is damaged, or from a newer release.
            ModelError: If the file was saved from a different model.
        """
        self._install(*state.load(path, self._fingerprint))

    def _install(
        self,
        sets: dict[Any, Any],
        certificate: Certificate | None,
        values: dict[Any, Any] | None = None,
    ) -> None:
        model = self._batch.model
        for u, each in sets.items():
            u.uncertainty_set = each
        self._guarantee = Guarantee(certificate, model, {u: u.uncertainty_set for u in sets})
        self._guarantee.values |= values or {}

    def __repr__(self) -> str:
        lines = [abbreviate(self._objective), *map(abbreviate, self._constraints[:10])]
        lines += [f"and {len(self._constraints) - 10:,} more"] * (len(self._constraints) > 10)
        return "\n  ".join(lines)


def _constraint(item: Any, position: int) -> cp.Constraint:
    if not isinstance(item, cp.Constraint):
        raise DataError(
            f"constraints[{position}] is a {type(item).__name__}, not a constraint. Compare CVXPY "
            "expressions with <=, >= or ==, and extend the list rather than nesting another in it."
        )
    return item
