"""A decision that waits for part of the uncertainty."""

from typing import Any, NoReturn

import cvxpy as cp
import numpy as np

from lropt_dsl.arrays import Array, dense, finite, flat, gather, summing
from lropt_dsl.errors import DataError, ModelError
from lropt_dsl.modeling.data import Observations, read, read_one, read_shape
from lropt_dsl.modeling.tables import as_array, as_numbers, as_table
from lropt_dsl.modeling.uncertain import UncertainParameter


class DecisionRule(cp.Variable):
    """The decision `intercept + slopes @ observed`, whose intercept and slopes the solver picks.

    Args:
        shape: The decision's shape.
        depends_on: What is observed first: an uncertain parameter, a slice of one, or a list of
            them. `observed` is their entries, flattened by rows and joined.
        mask: Which slopes may be nonzero, of shape `(*shape, len(observed))` or one that
            broadcasts to it. The others get no variable.
        name: What to call it in messages.

    Examples:
        >>> import lropt_dsl as lr
        >>> demand = lr.UncertainParameter(2, lr.Box.from_bounds(1, 3))
        >>> order = DecisionRule((), depends_on=demand)
        >>> _ = lr.RobustProblem(cp.Minimize(order), [order == cp.sum(demand)]).solve()
        >>> order([2, 3]).round(4)
        np.float64(5.0)
    """

    def __init__(self, shape: Any, depends_on: Any, mask: Any = None, name: str | None = None):
        super().__init__(read_shape(shape), name=name)
        self._name: str = f"rule{self.id}" if name is None else name
        listed = list(depends_on) if isinstance(depends_on, list | tuple) else [depends_on]
        for item in listed:
            leaves = item.parameters() if isinstance(item, cp.Expression) else []
            uncertain = any(isinstance(leaf, UncertainParameter) for leaf in leaves)
            if not (uncertain and not item.variables()) and getattr(item, "size", 1) != 0:
                raise DataError(
                    f"depends_on has {item!r}. Give an UncertainParameter, a slice of one, or a "
                    "list of them."
                )
        self.depends_on = [item for item in listed if item.size]
        width = sum(item.size for item in self.depends_on)
        try:
            allowed = np.broadcast_to(
                True if mask is None else dense(finite(mask, "mask")) != 0, (*self.shape, width)
            )
        except ValueError as error:
            if isinstance(error, DataError):
                raise
            raise DataError(
                f"mask has shape {np.shape(mask)}. Give one of shape {(*self.shape, width)}: the "
                "rule's shape, then one place for each entry observed."
            ) from None
        self.mask = allowed.copy()
        self._intercept = cp.Variable(self.shape, name=f"{self._name}.intercept")
        self._slopes = None
        self.expansion: cp.Expression = self._intercept
        if allowed.any():
            entry, observed = np.nonzero(allowed.reshape(self.size, width))
            self._slopes = cp.Variable(len(entry), name=f"{self._name}.slopes")
            seen = gather(cp.hstack([flat(item) for item in self.depends_on]), observed)
            response = summing(entry, self.size) @ cp.multiply(self._slopes, seen)
            self.expansion = self._intercept + cp.reshape(response, self.shape, order="C")

    @property
    def intercept(self) -> Array:
        """The decision when everything observed is zero."""
        if self._intercept.value is None:
            raise ModelError(f"{self.name()} has no coefficients yet. Solve a problem with it.")
        return np.asarray(self._intercept.value)

    @property
    def slopes(self) -> Array:
        """The response to each observed entry, of shape `(*shape, len(observed))`."""
        result = np.zeros((*self.intercept.shape, self.mask.shape[-1]))
        if self._slopes is not None:
            result[self.mask] = self._slopes.value
        return result

    def __call__(self, values: Any) -> Any:
        """The decision for one value of `depends_on`, or for one value per row.

        A frame, one of its rows or a dict is matched by name with the uncertain parameters' data,
        and may have further columns.
        """
        array, width = self._read(values), self.mask.shape[-1]
        shapes = [item.shape for item in self.depends_on if len(self.depends_on) == 1] + [(width,)]
        if array.shape in shapes[:1] or array.shape == (width,) != (1,):
            return self.intercept + self.slopes @ array.ravel()
        if array.ndim and (array.shape[1:] in shapes or array.ndim == width == 1):
            rows = array.reshape(len(array), width)
            return self.intercept + np.tensordot(rows, self.slopes, axes=(1, -1))
        raise DataError(
            f"values has shape {array.shape}, but {self.name()} observes {width} entries. Give "
            f"them in shape {shapes[0]}, or one such value per row."
        )

    def _read(self, values: Any) -> Array:
        table, width = as_table(values, "values"), self.mask.shape[-1]
        if table is None:
            return as_numbers(as_array(values, "values"), "values")
        if not width:
            return np.zeros((len(table), 0))
        labels = self._labels()
        like = Observations(np.zeros((1, width)), labels and tuple(dict.fromkeys(labels)))
        shape = (len(like.columns or range(width)),)
        if table.series:
            one = shape != (1,) or bool(
                labels and table.index is not None and labels[0] in table.index
            )
        else:
            one = isinstance(values, dict) and all(np.ndim(cell) == 0 for cell in values.values())
        if one:
            array = read_one(values, shape, "values", like)
        else:
            array = read(values, shape, "values", like).values
        if labels and like.columns:  # An entry may be observed twice.
            array = array[..., [like.columns.index(label) for label in labels]]
        return array.reshape(self.depends_on[0].shape) if one and width == 1 else array

    def _labels(self) -> tuple[Any, ...] | None:
        """The column of the data that each observed entry is, or None if the data has no names."""
        from lropt_dsl.modeling.tree import evaluated  # It imports this module.

        leaves = dict.fromkeys(leaf for item in self.depends_on for leaf in item.parameters())
        named = {u: getattr(getattr(u, "observations", None), "columns", None) for u in leaves}
        if not any(named.values()):
            return None
        # Give each entry a code. An observed entry is a copy of one if it follows both its signs.
        rng = np.random.default_rng(0)
        codes = {u: rng.uniform(1, 2, u.shape) for u in leaves}
        names = {
            code: label
            for u, columns in named.items()
            for code, label in zip(codes[u].flat, columns or (), strict=False)
        }
        observed = cp.hstack([flat(item) for item in self.depends_on])
        seen, mirrored = (evaluated(observed, {u: s * codes[u] for u in codes}) for s in (1, -1))
        copies = (seen == -mirrored).all() and all(code in names for code in seen)
        if not copies or len({names[code] for code in seen}) < len(set(seen)):
            raise DataError(
                f"values cannot be matched by name, since the entries that {self.name()} observes "
                "are not distinctly named columns of the data. Give an array in the order of "
                "depends_on."
            )
        return tuple(names[code] for code in seen)

    def parameters(self) -> list[cp.Parameter]:
        return list(self.expansion.parameters())

    @property
    def value(self) -> NoReturn:
        """A rule has no single value, so this raises."""
        raise ModelError(
            f"{self.name()} is a decision rule, so its value depends on what is observed. Solve "
            "with RobustProblem, then use .intercept and .slopes, or call rule(values)."
        )

    @value.setter
    def value(self, value: Any) -> None:
        self.value  # noqa: B018

    def canonicalize(self) -> Any:
        return self.value
