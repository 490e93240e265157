"""`solve_many` and its result."""

from collections import Counter
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import cvxpy as cp
import numpy as np

from lropt_dsl.analysis.instances import (
    all_parameters,
    index_of,
    keyed,
    raise_if_hopeless,
    read_rows,
    solve_checked,
)
from lropt_dsl.arrays import Array
from lropt_dsl.counterpart.batch import Batch
from lropt_dsl.counterpart.instances import Instances
from lropt_dsl.counterpart.translate import Survey
from lropt_dsl.errors import DataError, ModelError, abbreviate
from lropt_dsl.modeling.context import ContextParameter
from lropt_dsl.modeling.data import check_paired
from lropt_dsl.modeling.rule import DecisionRule
from lropt_dsl.modeling.tree import evaluated
from lropt_dsl.modeling.uncertain import UncertainParameter
from lropt_dsl.solvers.cones import SOLVED

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False)
class RuleCoefficients:
    """A decision rule's `intercept` and `slopes`, each with one row per instance."""

    intercept: Array
    slopes: Array


@dataclass(frozen=True, eq=False, repr=False)
class BatchResult:
    """One solution for each row given to `solve_many`.

    `result[x]` has a variable's values, rows first, and NaN in rows without a solution. It also
    takes any expression without uncertainty, and a `DecisionRule`, for which it has `.intercept`
    and `.slopes`.

    Attributes:
        values: The optimal values. As in `solve()`, infeasible and unbounded ones are infinite.
        statuses: CVXPY's status for each row, or `"refused"` where `solve()` would raise.
        errors: The message of that error, by row number.
        index: The rows' labels, if they came in a data frame.

    Examples:
        >>> import cvxpy as cp, lropt_dsl as lr
        >>> x, demand = cp.Variable(), lr.UncertainParameter((), lr.Box.from_bounds(1, 3))
        >>> spare = cp.Parameter()
        >>> problem = lr.RobustProblem(cp.Minimize(x), [demand + spare <= x])
        >>> problem.solve_many({spare: [0, 2]})[x].round(4)
        array([3., 5.])
    """

    values: Array
    statuses: Array
    errors: dict[int, str]
    index: Any
    _leaves: dict[Any, Array] = field(default_factory=dict)  # Variables and parameters, by row.

    def __len__(self) -> int:
        return len(self.values)

    @property
    def solved(self) -> Array:
        """Which rows have a solution."""
        return np.isin(self.statuses, SOLVED)

    def __getitem__(self, of: Any) -> Any:
        if isinstance(of, DecisionRule):
            intercept = self[of._intercept]
            slopes = np.zeros((len(self), *of.mask.shape))
            if of._slopes is not None:
                slopes[:, of.mask] = self[of._slopes]
            slopes[~self.solved] = np.nan
            return RuleCoefficients(intercept, slopes)
        if not isinstance(of, cp.Expression):
            raise DataError(f"A result is indexed by a variable or an expression; got {of!r}.")
        if of in self._leaves:
            return self._leaves[of].copy()
        survey = Survey()
        survey(of)
        if survey.uncertain:
            raise ModelError(
                f"{abbreviate(of)} is uncertain, so it has no one value. Use evaluate(), or index "
                "by a DecisionRule itself for its coefficients."
            )
        for variable in survey.variables:
            if variable not in self._leaves:
                raise DataError(f"{variable.name()} is not in this problem. Use its own variables.")
        leaves = [leaf for leaf in (*survey.variables, *survey.parameters) if leaf in self._leaves]
        result = np.full((len(self), *of.shape), np.nan)
        for i in np.flatnonzero(self.solved):
            result[i] = evaluated(of, {leaf: self._leaves[leaf][i] for leaf in leaves})
        return result

    def to_frame(self, of: Any = None, columns: Any = None) -> "pd.DataFrame":
        """Each row's status and value, or `result[of]`, under the labels that the rows came with.

        Args:
            of: A variable or an expression. A matrix is flattened by rows.
            columns: Labels for its entries, such as the columns of the uncertain data.
        """
        import pandas as pd

        if of is None:
            return pd.DataFrame({"status": self.statuses, "value": self.values}, self.index)
        if isinstance(of, DecisionRule):
            raise DataError("A rule has no one table. Use result[rule].intercept and .slopes.")
        table = self[of].reshape(len(self), -1)
        if columns is None:
            columns = getattr(getattr(of, "observations", None), "columns", None)
        if columns is None:
            name = abbreviate(of, 40)
            columns = [f"{name}{list(i)}" if i else name for i in np.ndindex(of.shape)]
        if len(columns) != of.size:
            raise DataError(f"columns has {len(columns)} labels. Give {of.size}, one per entry.")
        return pd.DataFrame(table, self.index, list(columns))

    def __repr__(self) -> str:
        counts = ", ".join(f"{n:,} {status}" for status, n in Counter(self.statuses).most_common())
        lines = [f"Instances: {counts}"]
        if len(values := self.values[self.solved]):
            spread = f"from {values.min():.6g} to {values.max():.6g}"
            lines.append(f"Values:    mean {values.mean():.6g}, {spread}")
        lines += [f"Row {i}:     {message}" for i, message in list(self.errors.items())[:1]]
        return "\n".join(lines)


def solve_many(batch: Batch, rows: Any, n_jobs: int | None) -> BatchResult:
    """See `RobustProblem.solve_many`."""
    known = all_parameters(batch.model)
    contexts = [z for z in known if isinstance(z, ContextParameter)]
    observed = read_rows(keyed(rows, contexts) if hasattr(rows, "columns") else rows, "rows")
    for leaf in observed:
        if isinstance(leaf, UncertainParameter):
            raise DataError(
                f"rows has the uncertain parameter {leaf.name()}, which takes no value. To test "
                "decisions against its realizations, use evaluate()."
            )
        if leaf not in known:
            raise DataError(f"rows has {leaf.name()}, which is not in this problem. Leave it out.")
    check_paired([(leaf.name(), each) for leaf, each in observed.items()])
    given = {leaf: each.values for leaf, each in observed.items()}
    everything = Instances(given, len(next(iter(given.values()))))
    instances, place = everything.distinct()
    solutions, refusals = solve_checked(batch, instances, n_jobs)
    raise_if_hopeless(batch, instances, solutions, refusals)
    solutions = solutions.take(place)
    leaves = {p: np.broadcast_to(everything.value(p), (len(place), *p.shape)) for p in known}
    errors = {i: str(refusals[k]) for i, k in enumerate(place.tolist()) if k in refusals}
    index = index_of(list(observed.values()))
    return BatchResult(
        solutions.values, solutions.statuses, errors, index, leaves | solutions.decisions
    )
