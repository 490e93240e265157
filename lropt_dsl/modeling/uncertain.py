"""The uncertain parameter, and how its set is completed from its data."""

from dataclasses import dataclass
from typing import Any, NoReturn

import cvxpy as cp
import numpy as np

from lropt_dsl.arrays import Array, Shape, dense, number, whole
from lropt_dsl.calibration.conformal import calibration_split, conformal_quantile, conformal_rank
from lropt_dsl.calibration.splits import copied
from lropt_dsl.errors import DataError, ModelError
from lropt_dsl.modeling.context import ContextParameter
from lropt_dsl.modeling.data import Observations, check_paired, read, read_shape
from lropt_dsl.sets.base import Sample, UncertaintySet
from lropt_dsl.sets.norm_ball import Ellipsoidal
from lropt_dsl.sets.scenarios import flat_rows


@dataclass(frozen=True, eq=False)
class Origin:
    """How a set came from a parameter's data, so that no later promise reuses the same rows."""

    observations: Observations | None
    declared: UncertaintySet  # What the user wrote.
    unseen: Array  # The rows that had no part in its shape.


class UncertainParameter(cp.Parameter):
    """A value that is known only to lie in a set. Constraints on it hold for the whole set.

    Args:
        shape: A scalar, vector or matrix shape, as in CVXPY. By default, that of a row of `data`.
        uncertainty_set: Where it ranges. The default is `Ellipsoidal()`.
        data: One observation per row. It supplies whatever the set omits, and `train()` uses it.
        name: What to call it in messages.

    Examples:
        >>> import lropt_dsl as lr
        >>> demand = UncertainParameter(2, lr.Box.from_bounds([1, 2], [3, 5]))
        >>> stock = cp.Variable(2)
        >>> round(lr.RobustProblem(cp.Minimize(cp.sum(stock)), [demand <= stock]).solve(), 4)
        8.0
    """

    _fitted: UncertaintySet | None

    def __init__(
        self,
        shape: Any = None,
        uncertainty_set: UncertaintySet | None = None,
        data: Any = None,
        name: str | None = None,
    ) -> None:
        if isinstance(shape, UncertaintySet) or np.ndim(shape) > 1:
            raise DataError(
                "The first argument is the shape. Write UncertainParameter(shape, "
                "uncertainty_set, data=rows), or UncertainParameter(data=rows)."
            )
        if shape is None:
            shape = () if data is None else read(data, None, "data").values.shape[1:]
        super().__init__(read_shape(shape), name=name)
        self._name: str = f"u{self.id}" if name is None else str(name)
        label = f"The data of {self._name}"
        self.observations = None if data is None else read(data, self.shape, label)
        self._region: tuple[Any, ...] = (None, None, None, ())
        self.uncertainty_set = Ellipsoidal() if uncertainty_set is None else uncertainty_set

    @property
    def data(self) -> Array | None:
        """The observations, one per row."""
        return None if self.observations is None else self.observations.values

    @data.setter
    def data(self, rows: Any) -> None:
        raise DataError("data cannot be replaced. Make a new UncertainParameter with the new rows.")

    @property
    def uncertainty_set(self) -> UncertaintySet:
        """The set, with whatever it omitted filled in. Assign to it to change the model."""
        if self._fitted is None and self.declared.omits_size:
            self.calibrate()
        elif self._fitted is None:
            self._fitted = self.fitted(np.arange(len(self.observations or ())))
        assert self._fitted is not None
        return self._fitted

    @uncertainty_set.setter
    def uncertainty_set(self, given: UncertaintySet) -> None:
        if isinstance(given, type) and issubclass(given, UncertaintySet):
            raise DataError(f"uncertainty_set is a class. Call it: {given.__name__}().")
        if not isinstance(given, UncertaintySet):
            raise DataError(
                f"uncertainty_set must be a set such as Ellipsoidal(), but is a "
                f"{type(given).__name__}. Pass observations as data=."
            )
        own = given.origin is not None and given.origin.observations is self.observations
        fitted: UncertaintySet | None
        if own and self.observations is not None:
            declared, fitted = given.origin.declared, given
        else:
            declared, fitted = given, None
            self._check_contexts(given)
            self._check_labels(given)
            if self.observations is None or not (given.omits_shape or given.omits_size):
                fitted = given.fit(self.shape, None)
        self.declared: UncertaintySet = declared
        self._fitted = fitted

    def _check_labels(self, given: UncertaintySet) -> None:
        """A set reads its arrays by position, so labelled ones must be in the data's order."""
        columns = list(self.observations.columns or ()) if self.observations else []
        for labels in given.labels:
            if set(labels) & set(columns) and list(labels) != columns:
                raise DataError(
                    f"The set's arrays are labelled {list(labels)}, but the data of {self.name()} "
                    f"has the columns {columns}. Select them in that order: series[frame.columns]."
                )

    def _check_contexts(self, given: UncertaintySet) -> None:
        for context in given.contexts:
            if not (isinstance(context, ContextParameter) and context.paired):
                raise DataError(
                    "context must be a paired ContextParameter, whose row i was seen with row i "
                    f"of the data of {self.name()}."
                )
            if self.observations is not None:
                check_paired(
                    [(self.name(), self.observations), (context.name(), context.observations)]
                )

    def fitted(self, rows: Array, seed: int = 0) -> UncertaintySet:
        """The declared set, completed from some increasing rows of the data and not yet sized."""
        assert self.observations is not None
        contexts = {context: context.data[rows] for context in self.declared.contexts}
        flat, unseen = self.observations.flat, np.ones(len(self.observations), dtype=bool)
        unseen[rows] = False
        sample = Sample(flat[rows] if unseen.any() else flat, contexts, seed, _learn)
        origin = Origin(self.observations, self.declared, np.flatnonzero(unseen))
        return self.declared.fit(self.shape, sample)._with(origin=origin)

    def spent(self) -> Array:
        """Which rows of the data went into the set as declared, and so cannot be held out."""
        assert self.observations is not None
        rows = self.observations.flat
        spent = np.zeros(len(rows), dtype=bool)
        for each in self.declared.components():
            source = each.origin and each.origin.observations
            if source and np.array_equal(source.values, self.observations.values):
                spent |= np.bincount(each.origin.unseen, minlength=len(rows)) == 0
            elif source:
                spent |= copied(rows, np.delete(source.flat, each.origin.unseen, axis=0))
            if (points := each.arrays().get("points", each.arrays().get("centers"))) is not None:
                spent |= copied(rows, flat_rows(points))
        return spent

    def calibrate(self, alpha: float = 0.05, seed: int = 0) -> UncertaintySet:
        """Size the set to contain a new observation with probability at least `1 - alpha`.

        The size is the `ceil((n + 1)(1 - alpha))`-th smallest score among n rows that had no part
        in the set's shape (split conformal prediction). A shape that is already fitted or trained
        is kept if it left enough such rows. Otherwise the declared set is fitted afresh.

        Args:
            alpha: The probability of missing a new observation.
            seed: Fixes the split and the fit, whenever the set is fitted afresh.

        Returns:
            The calibrated set, which is also installed.

        Raises:
            DataError: If there are too few rows for `alpha`. The message says how many are needed.
        """
        alpha, seed = number(alpha, "alpha", 0, 1, strict=True), whole(seed, "seed", 0)
        if self.observations is None:
            raise DataError(f"{self.name()} has no data to calibrate on. Give it data=.")
        self.check_no_history()
        current, count = self._fitted, len(self.observations)
        origin = None if current is None else current.origin
        unseen = origin.unseen if origin and origin.observations is self.observations else ()
        if current is None or conformal_rank(len(unseen), alpha) > len(unseen):
            rows = calibration_split(self.spent(), alpha, self.declared.omits_shape, seed)[0]
            current = self.fitted(rows, seed)
        elif not _has_size(current):
            current = self.fitted(np.setdiff1d(np.arange(count), np.asarray(unseen)), seed)
        current.scaled(1)  # A set with no size says so here.
        scores = self.scores(current, self.observations.flat, None, current.origin.unseen)
        self._fitted = current.scaled(conformal_quantile(scores, alpha))
        return self._fitted

    def check_no_history(self) -> None:
        """Refuse to fit a set to past rows if its arrays took other values on those rows."""
        for name, array in self.declared.arrays().items():
            leaves = array.parameters() if isinstance(array, cp.Expression) else []
            if any(isinstance(leaf, ContextParameter) for leaf in leaves):
                raise DataError(
                    f"The {name} of {self.name()}'s set is a ContextParameter, so past rows came "
                    "from other sets. Pass it as context= instead, or write the model with "
                    "`forecast + error` and give the errors as data."
                )

    @staticmethod
    def scores(of: UncertaintySet, points: Array, contexts: Any, rows: Array) -> Array:
        """The factor by which a set must be scaled to contain each of some rows of `points`.

        `contexts` maps each context parameter to its rows, or is None for their own data.
        """
        if not of.contexts:
            return of.concrete().scores(points[rows])
        values = {z: z.data if contexts is None else contexts[z] for z in of.contexts}
        # A predicted scale has up to d x d numbers for each row, so rows go a few at a time.
        parts = np.array_split(rows, 1 + len(rows) * points.shape[1] // 20_000)
        scores = [
            of.scores_given(points[part], of.predict({z: v[part] for z, v in values.items()}))
            for part in parts
            if len(part)
        ]
        return np.concatenate([np.zeros(0), *scores])

    def region(self) -> UncertaintySet:
        """The concrete set at the context's current value. It is stable until that changes."""
        current = self.uncertainty_set
        if not current.contexts:
            return current
        values = {context: dense(context)[None] for context in current.contexts}
        key = [value.tobytes() for value in values.values()]
        if self._region[0] is not current or self._region[1] != key:
            arrays = {name: rows[0] for name, rows in current.predict(values).items()}
            self._region = (current, key, current.at(arrays), tuple(arrays))
        return self._region[2]

    def predicted(self) -> tuple[str, ...]:
        """The names of the arrays in `region()` that depend on the context."""
        return self._region[3] if self.region() is not self.uncertainty_set else ()

    def holds(self, given: UncertaintySet) -> bool:
        """Whether this very set is installed."""
        return self._fitted is given

    # CVXPY would otherwise solve the nominal problem without a word.

    @property
    def value(self) -> NoReturn:
        """An uncertain parameter has no value, so this raises."""
        raise ModelError(
            f"{self.name()} is uncertain, so it has no value. Solve with RobustProblem rather than "
            "cp.Problem, and use its worst_case() or evaluate() for expressions that contain it."
        )

    @value.setter
    def value(self, value: Any) -> None:
        raise ModelError(
            f"{self.name()} is uncertain, so it takes no value. Assign its .uncertainty_set; for "
            "one fixed value, that is Scenarios([value])."
        )

    def canonicalize(self) -> Any:
        return self.value

    def is_hermitian(self) -> bool:
        # This lets `quad_form(x, S)` be written, which is x'Sx whether or not S is symmetric.
        return bool(self.ndim == 2 and self.shape[0] == self.shape[1])

    def __repr__(self) -> str:
        shown = self.declared if self._fitted is None else self._fitted
        return f"UncertainParameter({self.shape}, {shown!r}, name={self.name()!r})"


def _has_size(fitted: UncertaintySet) -> bool:
    """Whether the set has not been scaled to nothing, after which its shape cannot grow back."""
    now, vanished = fitted.arrays(), fitted.scaled(0).arrays()
    return any((dense(now[name]) != dense(vanished[name])).any() for name in fitted.size_fields)


def _learn(declared: UncertaintySet, shape: Shape, sample: Sample) -> UncertaintySet:
    """Fit a contextual set. Only this needs torch, so it is imported here."""
    from lropt_dsl.learning.contextual import fit_contextual

    return fit_contextual(declared, shape, sample)
