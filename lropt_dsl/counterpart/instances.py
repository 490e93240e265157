"""Values of a model's parameters, for many instances at once."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

import cvxpy as cp
import numpy as np

from lropt_dsl.arrays import Array, dense
from lropt_dsl.errors import DataError
from lropt_dsl.modeling.tree import Derived, evaluated
from lropt_dsl.quiet import quiet
from lropt_dsl.sets.base import UncertaintySet


@contextlib.contextmanager
def borrowed(leaves: list[Any]) -> Iterator[None]:
    """Put the values of some variables and parameters back afterwards."""
    with quiet():  # CVXPY warns on reading sparse leaves.
        saved = [(leaf, leaf.value) for leaf in leaves if not isinstance(leaf, cp.CallbackParam)]
        try:
            yield
        finally:
            for leaf, value in saved:
                leaf.save_value(value)


def parameters_of(region: UncertaintySet) -> list[cp.Parameter]:
    """The parameters on which a set depends: its contexts, and any in its arrays."""
    arrays = (array for array in region.arrays().values() if isinstance(array, cp.Expression))
    return [*region.contexts, *(p for array in arrays for p in array.parameters())]


class Instances:
    """`count` instances. A parameter without rows has its current value in all of them."""

    def __init__(self, rows: Mapping[cp.Parameter, Array], count: int) -> None:
        self.rows, self.count = dict(rows), count
        self._parent: tuple[Instances, Array] | None = None
        self._cache: dict[Any, Any] = {}

    @staticmethod
    def family(rows: Mapping[Any, Array]) -> "Instances":
        """The instances in the rows of some unpaired contexts, or one if there are none."""
        if len(lengths := {len(each) for each in rows.values()}) > 1:
            listed = ", ".join(f"{z.name()} has {len(each)}" for z, each in rows.items())
            raise DataError(
                f"Row j of every unpaired ContextParameter is instance j, but {listed} rows. "
                "Give them equal numbers of rows."
            )
        return Instances(rows, max(lengths, default=1))

    def take(self, index: Array) -> "Instances":
        """Some of the instances. What is computed for them is computed once, for all."""
        part = Instances({p: rows[index] for p, rows in self.rows.items()}, len(index))
        part._parent = (self, index)
        return part

    def distinct(self) -> tuple["Instances", Array]:
        """The distinct instances, and each instance's place among them."""
        if not self.rows:
            return Instances({}, 1), np.zeros(self.count, dtype=int)
        table = np.hstack([rows.reshape(self.count, -1) for rows in self.rows.values()])
        _, first, place = np.unique(table, axis=0, return_index=True, return_inverse=True)
        return Instances({p: rows[first] for p, rows in self.rows.items()}, len(first)), place

    def assign(self, i: int) -> None:
        """Give the parameters their values in one instance. Use it inside `borrowed`."""
        for parameter, rows in self.rows.items():
            parameter.save_value(rows[i])

    def moves(self, region: UncertaintySet) -> bool:
        """Whether a set may differ from one instance to the next."""
        return any(p in self.rows or isinstance(p, cp.CallbackParam) for p in parameters_of(region))

    def region(self, of: UncertaintySet, i: int) -> UncertaintySet:
        """A set at the context of one instance."""
        return of.at({name: rows[i] for name, rows in self.predictions(of).items()})

    def value(self, expression: cp.Expression) -> Array:
        """A function of parameters: one value per instance, or one row if it is the same in all."""
        if expression in self.rows:
            return self.rows[expression]
        if self._parent is not None:
            whole = self._parent[0].value(expression)
            return whole if len(whole) == 1 else whole[self._parent[1]]
        if expression not in self._cache:
            inner = expression.expression if isinstance(expression, Derived) else expression
            varying = [p for p in inner.parameters() if p in self.rows]
            if self.rows and any(isinstance(p, cp.CallbackParam) for p in inner.parameters()):
                with borrowed(list(self.rows)):  # A callback may read any of them.
                    values = []
                    for i in range(self.count):
                        self.assign(i)
                        values.append(dense(inner).copy())
            else:
                each = ({p: self.rows[p][i] for p in varying} for i in range(self.count))
                values = [evaluated(inner, row) for row in each] if varying else [dense(inner)]
            self._cache[expression] = np.array(values)
        return self._cache[expression]

    def predictions(self, of: UncertaintySet) -> dict[str, Array]:
        """The arrays of a contextual set, with one row per instance."""
        if not of.contexts:
            return {}
        key = of.predictors  # Resized copies share them, and so share predictions.
        if key not in self._cache and self._parent and key in self._parent[0]._cache:
            whole, index = self._parent[0]._cache[key], self._parent[1]
            self._cache[key] = {name: rows[index] for name, rows in whole.items()}
        if key not in self._cache:
            shapes = {z: (self.count, *z.shape) for z in of.contexts}
            values = {z: np.broadcast_to(self.value(z), shape) for z, shape in shapes.items()}
            self._cache[key] = of.predict(values)
        return self._cache[key]
