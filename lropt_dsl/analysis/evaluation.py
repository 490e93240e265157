"""`evaluate` and its result."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from lropt_dsl.analysis.instances import (
    all_parameters,
    current_sets,
    index_of,
    keyed,
    raise_if_hopeless,
    read_rows,
    solve_checked,
)
from lropt_dsl.arrays import Array, by_blocks, number
from lropt_dsl.counterpart.batch import Batch
from lropt_dsl.counterpart.instances import Instances, borrowed
from lropt_dsl.counterpart.model import Model
from lropt_dsl.counterpart.scoring import Trial, tail_mean
from lropt_dsl.counterpart.solutions import Solutions
from lropt_dsl.errors import DataError, ModelError
from lropt_dsl.modeling.context import ContextParameter
from lropt_dsl.modeling.data import Observations, check_paired

if TYPE_CHECKING:
    import pandas as pd

MEASURES = ("objective", "violation", "cvar", "realized", "coverage", "infeasible")


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation:
    """How a problem's decisions fare on some data. A case is one instance meeting one row.

    Attributes:
        objective: The mean optimal value, over the cases with a solution.
        violation: The share of cases that violate any uncertain constraint, do worse than the
            optimal value, or have no solution. This is what a certificate bounds.
        cvar: The mean of the top `eta` share of the largest `lhs - rhs` among the uncertain
            constraints, in their own units, over the cases with a solution.
        realized: The mean of the objective that comes about, over the same cases.
        coverage: The share of cases in which every uncertain parameter lies in its set. NaN for a
            set of distributions.
        infeasible: The share of cases without a solution, for whatever reason.
        eta: The level of `cvar`.
        by_row: Each of these but `cvar`, for each row of the data. `excess` is the largest
            `lhs - rhs`. With unpaired contexts, each is a mean over their instances.
        index: The rows' labels, if they came in a data frame.

    Examples:
        >>> import cvxpy as cp, lropt_dsl as lr
        >>> x, demand = cp.Variable(), lr.UncertainParameter((), lr.Box.from_bounds(1, 3))
        >>> result = lr.RobustProblem(cp.Minimize(x), [demand <= x]).evaluate([0, 2, 3, 4])
        >>> result.violation, result.coverage
        (0.25, 0.5)
    """

    objective: float
    violation: float
    cvar: float
    realized: float
    coverage: float
    infeasible: float
    eta: float
    by_row: dict[str, Array]
    index: Any

    @property
    def rows(self) -> int:
        """The number of rows of data."""
        return len(self.by_row["violation"])

    def to_frame(self) -> "pd.DataFrame":
        """`by_row`, under the labels that the rows came with."""
        import pandas as pd

        return pd.DataFrame(self.by_row, self.index)

    def __repr__(self) -> str:
        coverage = "not defined" if np.isnan(self.coverage) else f"{self.coverage:.2%}"
        return (
            f"Objective:  {self.objective:.6g} promised, {self.realized:.6g} realised\n"
            f"Violation:  {self.violation:.2%} of {self.rows:,} rows\n"
            f"CVaR:       {self.cvar:.6g} at {self.eta:g}\n"
            f"Coverage:   {coverage}\n"
            f"Infeasible: {self.infeasible:.2%}"
        )


def evaluate(batch: Batch, data: Any, eta: float, n_jobs: int | None) -> Evaluation:
    """See `RobustProblem.evaluate`."""
    eta = number(eta, "eta", 0, 1, strict=True)
    return Cases(batch, read_data(batch.model, data)).evaluate(eta, n_jobs)


def read_data(model: Model, data: Any) -> dict[Any, Observations]:
    """Check the argument `data`, as far as that does not depend on the sets."""
    if not model.uncertain:
        raise ModelError("The model has no UncertainParameter to evaluate. Use solve_many().")
    paired = [z for z in model.contexts() if z.paired]
    data = keyed(keyed(data, [*model.uncertain, *paired]), model.uncertain)
    observed = read_rows(data, "data")
    for u in model.uncertain:
        if u not in observed:
            raise DataError(f"data has no rows for {u.name()}. Give every uncertain parameter's.")
    check_paired([(p.name(), rows) for p, rows in observed.items() if not _is_unpaired(p)])
    return observed


def _is_unpaired(leaf: Any) -> bool:
    return isinstance(leaf, ContextParameter) and not leaf.paired


class Cases:
    """Every instance of the unpaired contexts, with every row of the other data."""

    def __init__(self, batch: Batch, observed: dict[Any, Observations]) -> None:
        self.batch, model = batch, batch.model
        known = all_parameters(model)
        samples = {u: observed[u].flat for u in model.uncertain}
        for leaf in observed:  # A context may be there for the sake of another set.
            if not (leaf in known or leaf in samples or isinstance(leaf, ContextParameter)):
                raise DataError(f"data has {leaf.name()}, which is not in this problem. Drop it.")
        for z in known:
            if isinstance(z, ContextParameter) and z.paired and z not in observed:
                raise DataError(
                    f"data has no rows for the paired context {z.name()}. Give the value that was "
                    f"seen with each row, as in {{{model.uncertain[0].name()}: rows, {z.name()}: "
                    "rows}."
                )
        unpaired = {z: observed.get(z, z.observations).values for z in known if _is_unpaired(z)}
        family = Instances.family(unpaired)
        self.shape = members, rows = family.count, len(observed[model.uncertain[0]])
        paired = {
            p: each.values for p, each in observed.items() if p in known and p not in unpaired
        }
        own, place = Instances(paired, rows).distinct()
        member, kind = np.divmod(np.arange(members * own.count), own.count)
        values = family.take(member).rows | own.take(kind).rows
        self.trial = Trial(Instances(values, len(member)), samples)
        if own.count > 1:
            place = (own.count * np.arange(members)[:, None] + place).ravel()
            samples = {u: np.tile(v, (members, 1)) for u, v in samples.items()}
            self.trial = Trial(self.trial.instances, samples, place)
        self.index = index_of([each for p, each in observed.items() if not _is_unpaired(p)])

    def evaluate(self, eta: float, n_jobs: int | None) -> Evaluation:
        """Solve under the installed sets, and score."""
        solutions, refusals = solve_checked(self.batch, self.trial.instances, n_jobs)
        raise_if_hopeless(self.batch, self.trial.instances, solutions, refusals)
        return self.scored(solutions, eta)

    def scored(self, solutions: Solutions, eta: float, covered: Array | None = None) -> Evaluation:
        scores, sense = self.batch.scorer.scores(self.trial, solutions), self.batch.model.sense
        solved = scores.solved.reshape(self.shape)
        measures: dict[str, tuple[Array, Any]] = {
            "objective": (sense * scores.promised, solved),
            "violation": (scores.violated, True),
            "excess": (scores.excess, solved),
            "realized": (sense * scores.realized, solved),
            "coverage": (self._covered() if covered is None else covered, True),
            "infeasible": (~solved, True),
        }
        by_row, overall = {}, {}
        for name, (values, counted) in measures.items():
            totals = values.reshape(self.shape).sum(axis=0, where=counted)
            counts = np.broadcast_to(counted, self.shape).sum(axis=0)
            with np.errstate(invalid="ignore"):
                by_row[name], overall[name] = totals / counts, float(totals.sum() / counts.sum())
        del overall["excess"]
        cvar = tail_mean(scores.excess[scores.solved], eta) if solved.any() else np.nan
        return Evaluation(**overall, cvar=cvar, eta=eta, by_row=by_row, index=self.index)

    def covering_sizes(self) -> Array | None:
        """For each case, the least factor on the sets that covers it, if one pass can tell."""
        sizes, instances = np.zeros(self.shape), self.trial.instances
        for u, each in current_sets(self.batch.model).items():
            if instances.moves(each) or not each.size_fields:
                return None
            points = self.trial.samples[u][: self.shape[1]]
            try:
                own = by_blocks(instances.region(each, 0).concrete().scores, points)
            except DataError:  # Scenarios and distributions cover no new rows.
                return None
            sizes = np.maximum(sizes, own)
        return sizes

    def _covered(self) -> Array:
        """Whether each case's realizations all lie in their sets."""
        covered = np.ones(self.shape, dtype=bool)
        for u, each in current_sets(self.batch.model).items():
            try:
                covered &= self._inside(each, self.trial.samples[u])
            except DataError:  # A ball of distributions holds no points.
                return np.full(self.shape, np.nan)
        return covered

    def _inside(self, region: Any, points: Array) -> Array:
        instances, place = self.trial.instances, self.trial.place
        if not instances.moves(region):
            own = instances.region(region, 0).concrete()
            return by_blocks(own.includes, points[: self.shape[1]])
        if place is None:
            groups = list(np.arange(np.prod(self.shape)).reshape(self.shape))
        else:
            groups = np.split(place.argsort(), np.bincount(place).cumsum()[:-1])
        inside = np.zeros(self.shape, dtype=bool)
        with borrowed(list(instances.rows)):
            for i, cases in enumerate(groups):
                instances.assign(i)
                own = points if place is None else points[cases]
                inside.flat[cases] = instances.region(region, i).concrete().includes(own)
        return inside
