"""A parameter with a history."""

from typing import Any

import cvxpy as cp
import numpy as np

from lropt_dsl.arrays import Array
from lropt_dsl.errors import DataError
from lropt_dsl.modeling.data import Observations, read, read_one, read_shape
from lropt_dsl.modeling.tables import row_name


class ContextParameter(cp.Parameter):
    """A `cp.Parameter` whose past values are known, so that training can range over them.

    Set `.value` before `solve()`, as for any parameter. If the data came in a frame, the value
    may be a row of a frame or a dict, and is matched by name. A nested list is read by rows.

    Args:
        shape: The shape of one value, or None to take it from the data. A boolean column is one
            entry, and a categorical column is one 0/1 entry for each category that occurs.
        data: One past value per row.
        paired: If true, row i was seen together with row i of the uncertain data. If false, the
            rows are a family of instances independent of that data, and row j of every unpaired
            parameter is instance j.
        **attributes: As for `cp.Parameter`, such as `nonneg=True` or `name`.

    Examples:
        >>> import pandas as pd
        >>> past = pd.DataFrame({"heat": [21, 30], "sky": pd.Categorical(["rain", "sun"])})
        >>> weather = ContextParameter(data=past)
        >>> weather.columns
        ('heat', 'sky=rain', 'sky=sun')
        >>> weather.value = {"sky": "sun", "heat": 25}
        >>> weather.value
        array([25.,  0.,  1.])
    """

    def __init__(
        self, shape: Any = None, data: Any = None, paired: bool = True, **attributes: Any
    ) -> None:
        label = f"The data of {attributes.get('name') or 'the ContextParameter'}"
        if data is None:
            raise DataError("A ContextParameter needs its past values. Pass them as data=.")
        wanted = None if shape is None else read_shape(shape)
        self.observations: Observations = read(data, wanted, label, categories=True)
        self.paired = bool(paired)
        super().__init__(self.data.shape[1:], **attributes)
        check_attributes(self, self.data, label, self.observations.index)

    @property
    def columns(self) -> tuple[Any, ...] | None:
        """The label of each entry, if the data came in a frame."""
        return self.observations.columns

    @property
    def value(self) -> Any:
        """The current value, which is a copy of what was assigned."""
        return super().value

    @value.setter
    def value(self, value: Any) -> None:
        name = f"The value of {self.name()}"
        array = None if value is None else read_one(value, self.shape, name, self.observations)
        try:
            cp.Parameter.value.fset(self, array)
        except ValueError as error:
            raise DataError(f"{name} breaks an attribute: {error} Correct the value.") from None

    @property
    def data(self) -> Array:
        """The past values, one per row."""
        return self.observations.values


def check_attributes(parameter: cp.Parameter, rows: Array, name: str, index: Any = None) -> None:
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
    for row in suspects.tolist():
        try:
            probe.value = rows[row]
        except ValueError:
            raise DataError(
                f"{name} breaks the attribute {', '.join(declared)} in {row_name(index, row)}. "
                "Correct that row, or drop the attribute."
            ) from None
