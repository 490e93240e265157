"""What `worst_case()` returns."""

from dataclasses import dataclass
from typing import Any

from lropt_dsl.arrays import Array


@dataclass(frozen=True)
class WorstCase:
    """The largest value of each entry of an expression, and where it is reached.

    `result[u]` is the realization of `u` for each entry, of shape `(*value.shape, *u.shape)`.

    Attributes:
        value: The worst values. For `lhs <= rhs` they are those of `lhs - rhs`.
        realizations: For each uncertain parameter, the same as `result[u]`.
    """

    value: Any
    realizations: dict[Any, Array]

    def __getitem__(self, parameter: Any) -> Array:
        return self.realizations[parameter]
