"""What `worst_case()` returns."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from lropt_dsl.arrays import Array
from lropt_dsl.errors import DataError
from lropt_dsl.modeling.data import entry_labels
from lropt_dsl.modeling.display import html_table, text_table

ROWS, COLUMNS = 10, 8  # The most that are printed.


@dataclass(frozen=True, repr=False)
class WorstCase:
    """The largest value of each entry of an expression, and where it is reached.

    `result[u]` is the realization of `u` for each entry, of shape `(*value.shape, *u.shape)`.

    Attributes:
        value: The worst values. For `lhs <= rhs` they are those of `lhs - rhs`.
        realizations: For each uncertain parameter, the same as `result[u]`.

    Examples:
        >>> import cvxpy as cp, lropt_dsl as lr
        >>> u = lr.UncertainParameter(2, lr.Box.from_bounds([1, 2], [3, 5]), name="demand")
        >>> lr.RobustProblem(cp.Minimize(0)).worst_case(u[0] - u[1])
        Worst case
        row  value  demand[0]  demand[1]
        0        1          3          2
    """

    value: Any
    realizations: dict[Any, Array]

    def __getitem__(self, parameter: Any) -> Array:
        if parameter not in self.realizations:
            raise DataError(
                f"{parameter} has no worst realization here. Index by an UncertainParameter of the "
                "expression, other than one with a Wasserstein set. A decision has .value."
            )
        return self.realizations[parameter]

    def to_frame(self) -> Any:
        """A pandas frame with a row for each entry: its `value`, then the realization.

        The realization's columns have the labels of the data. If those clash, each starts with its
        parameter's name.
        """
        import pandas as pd

        labels, table = self._table()
        shape = np.shape(self.value)
        index = pd.MultiIndex.from_product(map(range, shape)) if len(shape) > 1 else None
        return pd.DataFrame(table, index=index, columns=labels)

    def _table(self) -> tuple[list[str], Array]:
        each = [
            (u.name(), label)
            for u in self.realizations
            for label in entry_labels(u.observations, u.shape, u.name())
        ]
        labels = ["value", *(label for _, label in each)]
        if len(set(labels)) < len(labels):
            labels = ["value", *(f"{name}: {label}" for name, label in each)]
        values = np.reshape(self.value, (-1, 1))
        points = (rows.reshape(len(values), u.size) for u, rows in self.realizations.items())
        return labels, np.hstack([values, *points])

    def _shown(self) -> tuple[list[list[str]], str]:
        """The cells to print, and their caption."""
        labels, table = self._table()
        rows, caption = [["row", *labels[: COLUMNS + 1]]], "Worst case"
        order = np.arange(len(table))
        if len(table) > ROWS:
            order = np.argsort(-table[:, 0], kind="stable")[:ROWS]
            caption += f", the {ROWS} largest of {len(table):,} rows"
        if len(labels) > COLUMNS + 1:
            caption += f", the first {COLUMNS} of {len(labels) - 1:,} entries"
        for i in order:
            at = np.unravel_index(i, np.shape(self.value) or (1,))
            rows.append([", ".join(map(str, at)), *(f"{v:.6g}" for v in table[i, : COLUMNS + 1])])
        return rows, caption + " (to_frame() has all)" * ("," in caption)

    def __repr__(self) -> str:
        rows, caption = self._shown()
        return f"{caption}\n{text_table(rows)}"

    def _repr_html_(self) -> str:
        return html_table(*self._shown())
