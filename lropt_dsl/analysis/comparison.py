"""Tables of evaluations: one set at several sizes, and several sets sized by one rule."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from lropt_dsl.analysis.evaluation import MEASURES, Cases, Evaluation, read_data
from lropt_dsl.analysis.instances import current_sets, restoring_sets, solve_checked
from lropt_dsl.arrays import Array, choice, dense, finite, number
from lropt_dsl.counterpart import parallel
from lropt_dsl.counterpart.batch import Batch
from lropt_dsl.counterpart.dualize import Regions
from lropt_dsl.counterpart.model import Model
from lropt_dsl.counterpart.scoring import Trial
from lropt_dsl.errors import DataError, EmptySetError, LroptError
from lropt_dsl.learning.options import Options
from lropt_dsl.learning.sizing import Curve, Goal, resized
from lropt_dsl.modeling.data import Observations
from lropt_dsl.sets.base import UncertaintySet

if TYPE_CHECKING:
    import pandas as pd

COLUMNS = ["size", *MEASURES]
SIZES, RISKIEST = 15, 0.3  # How many sizes a default curve has, and its largest violation.
SCOUTING = 400  # The most paired cases on which its range is found.
SHARED = ("eta", "beta", "holdout")  # The options that make up the certificate.


def _row(size: float, evaluation: Evaluation) -> dict[str, Any]:
    return {"size": size} | {name: getattr(evaluation, name) for name in MEASURES}


def pareto(batch: Batch, data: Any, sizes: Any, eta: float, n_jobs: int | None) -> "pd.DataFrame":
    """See `RobustProblem.pareto`."""
    import pandas as pd

    model, eta = batch.model, number(eta, "eta", 0, 1, strict=True)
    cases, sets = Cases(batch, read_data(model, data)), current_sets(model)
    if not any(each.size_fields for each in sets.values()):
        raise DataError("No set in the model has a size to vary. Use a set with a radius.")
    sizes = _spanning(batch, sets, cases, eta) if sizes is None else dense(finite(sizes, "sizes"))
    if sizes.ndim != 1 or not len(sizes) or (sizes < 0).any():
        raise DataError("sizes must be a list of factors, each 0 or more, such as [0.5, 1, 2].")
    rows, covering = [], cases.covering_sizes()
    with restoring_sets(model):
        for size in sizes.tolist():
            for u, each in resized(sets, size).items():
                u._fitted = each  # The public setter would fit it again, and so recompile.
            try:
                solutions = solve_checked(batch, cases.trial.instances, n_jobs)[0]
                covered = None if covering is None else covering <= size * (1 + 1e-7)
                rows.append(_row(size, cases.scored(solutions, eta, covered)))
            except EmptySetError:  # It has shrunk away from its support.
                rows.append({"size": size, "violation": 1.0, "coverage": 0.0, "infeasible": 1.0})
    return pd.DataFrame(rows, columns=COLUMNS, dtype=float)


def _spanning(batch: Batch, sets: Regions, cases: Cases, eta: float) -> Array:
    """Sizes from a risky one to a safe one, and 1."""
    trial = cases.trial
    if trial.place is not None and trial.instances.count > SCOUTING:
        some = np.linspace(0, trial.rows - 1, SCOUTING).astype(int)
        samples = {u: rows[some] for u, rows in trial.samples.items()}
        trial = Trial.paired(trial.instances.take(trial.place[some]), samples)
    curve = Curve(sets, batch, batch.scorer, trial, Goal())
    low = min(curve.size_for_violation(max(RISKIEST, eta), 0.1), 0.8)
    high = max(curve.size_for_violation(eta / 20, 0.1), 1.2)
    sizes = np.linspace(low, high, SIZES)
    inner = sizes[1:-1]
    inner[abs(inner - 1).argmin()] = 1
    return sizes


@dataclass(frozen=True)
class Comparison:
    """Sizes and evaluates one candidate at a time, in this process or another."""

    model: Model
    fresh: Callable[[], Any]  # Makes a `RobustProblem` over the same expressions.
    candidates: list[tuple[Regions, dict[str, Any]]]  # Sets, and options for `train`.
    observed: dict[Any, Observations]
    eta: float
    rule: str

    def __call__(self, position: int) -> dict[str, Any]:
        (sets, options), problem = self.candidates[position], self.fresh()
        with restoring_sets(self.model):
            try:
                for u, each in sets.items():
                    u.uncertainty_set = each
                if self.rule == "train":
                    problem.train(self.eta, **options)
                for u in sets if self.rule == "coverage" else ():
                    u.calibrate(self.eta)
                evaluation = Cases(problem._batch, self.observed).evaluate(self.eta, 1)
                return _row(_radius([u.uncertainty_set for u in sets]), evaluation) | {"error": ""}
            except LroptError as error:
                return {"error": " ".join(str(error).split())}


def _radius(sets: list[UncertaintySet]) -> float:
    sizes = [each.arrays().get(name) for each in sets for name in each.size_fields]
    return float(sizes[0]) if len(sizes) == 1 and isinstance(sizes[0], float) else np.nan


def compare(
    batch: Batch,
    fresh: Callable[[], Any],
    sets: Any,
    data: Any,
    eta: float,
    rule: str,
    n_jobs: int | None,
    options: dict[str, Any],
) -> "pd.DataFrame":
    """See `RobustProblem.compare`."""
    import pandas as pd

    model, eta = batch.model, number(eta, "eta", 0, 1, strict=True)
    choice(rule, "rule", ("train", "coverage", "given"))
    observed = read_data(model, data)
    if not isinstance(sets, Mapping) or not sets:
        raise DataError('sets must map names to sets, as in {"box": Box(), "ball": Ellipsoidal()}.')
    candidates = []
    for name, entry in sets.items():
        regions, own = _candidate(model, entry, f"sets[{name!r}]")
        if rule != "train" and (options or own):
            raise DataError(f"rule={rule!r} does not train. Drop {', '.join(options | own)}.")
        _check_options(fresh().train, eta, options | own)
        candidates.append((regions, options | own))
    comparison = Comparison(model, fresh, candidates, observed, eta, rule)
    if any(own.get("callback") for _, own in candidates):
        n_jobs = 1  # Elsewhere it would act on a copy.
    rows = parallel.mapped(comparison, range(len(candidates)), model, n_jobs)
    names = pd.Index(list(sets), name="set", tupleize_cols=False)
    return pd.DataFrame(rows, names, [*COLUMNS, "error"]).astype(dict.fromkeys(COLUMNS, float))


def _candidate(model: Model, entry: Any, name: str) -> tuple[Regions, dict[str, Any]]:
    """One entry of `sets`, as a set for some uncertain parameters and options for `train`."""
    is_pair = isinstance(entry, tuple) and len(entry) == 2 and isinstance(entry[1], Mapping)
    regions, options = entry if is_pair else (entry, {})
    if isinstance(regions, UncertaintySet) and len(model.uncertain) == 1:
        regions = {model.uncertain[0]: regions}
    known = dict.fromkeys(model.uncertain)
    if not isinstance(regions, Mapping) or not all(
        u in known and isinstance(each, UncertaintySet) for u, each in regions.items()
    ):
        raise DataError(
            f"{name} must be a set, or {{u: set}} over the problem's uncertain parameters if it "
            "has several, or a pair of that and a dict of options for train()."
        )
    if shared := [key for key in SHARED if key in options]:
        raise DataError(f"{name} sets {shared[0]}, which all sets share. Pass it to compare().")
    return dict(regions), dict(options)


def _check_options(train: Callable[..., Any], eta: float, options: dict[str, Any]) -> None:
    """A bad option is the caller's mistake, not a set's failure."""
    try:
        arguments = inspect.signature(train).bind(eta, **options)
    except TypeError as error:
        raise DataError(f"train() {error}. See its documentation for the options.") from None
    arguments.apply_defaults()
    Options(**arguments.arguments)
