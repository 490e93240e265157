"""How given decisions fare against given realizations."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from lropt_dsl.arrays import Array
from lropt_dsl.counterpart.form import Form
from lropt_dsl.counterpart.instances import Instances
from lropt_dsl.counterpart.maxima import pieces_of
from lropt_dsl.counterpart.model import Model
from lropt_dsl.counterpart.numeric import Algebra, Evaluator, Point
from lropt_dsl.counterpart.solutions import Solutions
from lropt_dsl.counterpart.tolerance import Probe
from lropt_dsl.errors import RobustRuleError

PIECES = 64  # A row with more is scored whole.
CHUNK = 2_000_000  # How many values are held at once.


@dataclass(frozen=True)
class Trial:
    """Instances, and realizations to score their decisions against.

    If `place` is given, realization n belongs to instance `place[n]` alone. Otherwise every
    instance meets every realization.
    """

    instances: Instances
    samples: Mapping[Any, Array]  # For each uncertain parameter, flat rows.
    place: Array | None = None

    @property
    def rows(self) -> int:
        return len(next(iter(self.samples.values()))) if self.place is None else len(self.place)

    @staticmethod
    def paired(instances: Instances, samples: Mapping[Any, Array]) -> "Trial":
        """Each instance with its own realization. Equal instances are solved once."""
        distinct, place = instances.distinct()
        return Trial(distinct, samples, place if distinct.count > 1 or not samples else None)


@dataclass(frozen=True)
class Scores:
    """Arrays of shape (instances, realizations), or (1, realizations) for a paired trial.

    Attributes:
        solved: Whether the instance has a solution. Where not, the numbers are NaN.
        violated: Whether any uncertain row is violated, or there is no solution.
        promised: The optimal value, as a cost: negated for `Maximize`.
        realized: The cost that came about.
        excess: The largest row, after any `shift` and `units`.
    """

    solved: Array
    violated: Array
    promised: Array
    realized: Array
    excess: Array


class Scorer:
    """A model's uncertain rows, ready to be evaluated. An equality gives two rows."""

    def __init__(self, model: Model) -> None:
        self.model, forms = model, model.translator()
        self.evaluator, self.cost = Evaluator(forms.space), forms(model.cost)
        pieces, parents, self.rows = [Form.constant(np.zeros(0))], [np.zeros(0, dtype=int)], 0
        for statement in model.statements:
            form = forms(statement.expression)
            form = Form.stack([form, -form]) if statement.equality else form
            parent = np.arange(form.size)
            if forms.space.nonlinear(form).any():
                try:
                    form, parent = pieces_of(form, forms.space, PIECES)
                except RobustRuleError:
                    form = form.combined()
            pieces.append(form)
            parents.append(parent + self.rows)
            self.rows += int(parent.max(initial=-1)) + 1
        self.pieces, self.parent = Form.stack(pieces), np.concatenate(parents)
        # The objective's row is `uncertain cost - bound`, and comes last.
        self.of_objective = np.flatnonzero(
            (self.parent == self.rows - 1) & (model.bound is not None)
        )

    def point(self, instances: Instances, decisions: Any, algebra: Algebra | None = None) -> Point:
        return Point(self.evaluator, instances, decisions, algebra)

    def realized(self, point: Point, values: Any) -> Any:
        """The cost that comes about, given the pieces' values."""
        cost = point.certain(self.cost)
        if not len(self.of_objective):
            return cost
        return cost + point.algebra.largest(values[..., self.of_objective])

    def probe(self, samples: Mapping[Any, Array]) -> Probe:
        return Probe(self.pieces, samples)

    def scores(
        self, trial: Trial, solutions: Solutions, shift: float = 0.0, units: Array | None = None
    ) -> Scores:
        """Score a trial's solutions.

        With `units`, one for each row, `excess` is the largest `(piece - shift) / unit` over the
        pieces that the uncertainty moves.
        """
        paired = trial.place is not None
        shape = (trial.rows, 1) if paired else (trial.instances.count, trial.rows)
        which = np.arange(shape[0]) if trial.place is None else trial.place
        violated, realized, excess = np.ones(shape, dtype=bool), *np.full((2, *shape), np.nan)
        probe = self.probe(trial.samples)
        for rows, columns in self._chunks(np.flatnonzero(solutions.solved[which]), shape[1]):
            part = solutions.take(which[rows])
            point = self.point(trial.instances.take(which[rows]), part.decisions)
            samples = {
                u: v[rows, None] if paired else v[None, columns] for u, v in trial.samples.items()
            }
            values = point.values(self.pieces, samples)
            spreads, tolerances = probe(point, part.errors, samples if paired else None)
            violated[rows, columns] = ~(values <= tolerances[:, None]).all(axis=-1)
            realized[rows, columns] = self.realized(point, values)
            if units is not None:
                moved = spreads > tolerances
                values = np.where(moved[:, None], (values - shift) / units[self.parent], -np.inf)
            excess[rows, columns] = np.fmax.reduce(values, axis=-1, initial=-np.inf)
        solved = np.broadcast_to(solutions.solved[which, None], shape)
        promised = np.where(solved, self.model.sense * solutions.values[which, None], np.nan)
        arrays = (solved, violated, promised, realized, excess)
        return Scores(*(array.T if paired else array for array in arrays))

    def _chunks(self, rows: Array, columns: int) -> Iterator[tuple[Array, slice]]:
        plan = self.evaluator.plan(self.pieces)
        width = plan.size + plan.width + (0 if plan.is_dense else len(plan.row))
        wide = max(1, min(columns, CHUNK // width))
        tall = max(1, CHUNK // (max(wide, 32) * width + plan.spread.shape[0] + len(plan.row)))
        for row in range(0, len(rows), tall):
            for column in range(0, columns, wide):
                yield rows[row : row + tall], slice(column, column + wide)


def tail_mean(values: Array, share: float) -> float:
    """CVaR: the mean of the largest `share` of the values."""
    values = values.ravel()
    weights = tail_weights(len(values), share)
    top = -np.sort(np.partition(-values, len(weights) - 1)[: len(weights)])
    return float(weights @ top)


def tail_weights(count: int, share: float) -> Array:
    """The weights in a CVaR of the largest of `count` values, in decreasing order."""
    mass = share * count
    return np.minimum(mass - np.arange(min(count, np.ceil(mass - 1e-9) or 1)), 1) / mass
