"""A parameter with a history."""

from typing import Any

import cvxpy as cp
import numpy as np

from lropt_dsl.arrays import Array
from lropt_dsl.errors import DataError
from lropt_dsl.modeling.data import Observations, read, read_shape


class ContextParameter(cp.Parameter):
    """A `cp.Parameter` whose past values are known, so that training can range over them.

    Set `.value` before `solve()`, as for any parameter.

    Args:
        shape: The shape of one value.
        data: One past value per row.
        paired: If true, row i was seen together with row i of the uncertain data. If false, the
            rows are a family of instances independent of that data, and row j of every unpaired
            parameter is instance j.
        **attributes: As for `cp.Parameter`, such as `nonneg=True` or `name`.

    Examples:
        >>> price = ContextParameter(2, [[5, 7], [6, 8]], paired=False, nonneg=True)
        >>> price.value = price.data[0]
    """

    def __init__(self, shape: Any, data: Any, paired: bool = True, **attributes: Any) -> None:
        super().__init__(read_shape(shape), **attributes)
        self.paired = bool(paired)
        self.observations: Observations = read(data, self.shape, f"The data of {self.name()}")
        check_attributes(self, self.data, f"The data of {self.name()}")

    @property
    def data(self) -> Array:
        """The past values, one per row."""
        return self.observations.values


def check_attributes(parameter: cp.Parameter, rows: Array, name: str) -> None:
    """Refuse rows that a parameter's attributes forbid, since the counterpart relies on them."""
    declared = [key for key, value in parameter.attributes.items() if value]
    if not declared:
        return
    if set(declared) <= {"nonneg", "pos", "nonpos", "neg"}:
        signed = rows if parameter.is_nonneg() else -rows
        suspects = np.flatnonzero((signed < 0).reshape(len(rows), -1).any(axis=1))
    else:
        suspects = np.arange(len(rows))
    probe = cp.Parameter(parameter.shape, **parameter.attributes)
    for row in suspects:
        try:
            probe.value = rows[row]
        except ValueError:
            raise DataError(
                f"{name} breaks the attribute {', '.join(declared)} in row {row}. Correct that "
                "row, or drop the attribute."
            ) from None
