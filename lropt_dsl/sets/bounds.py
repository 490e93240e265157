"""Bounds that are infinite on some sides."""

import numpy as np
import scipy.sparse as sp

from lropt_dsl.arrays import Array, Shape
from lropt_dsl.errors import DataError
from lropt_dsl.sets.base import Sample, UncertaintySet
from lropt_dsl.sets.polyhedral import Polyhedral


class OpenBox(UncertaintySet):
    """`lower <= u <= upper`, which becomes a `Polyhedral` once its shape is known."""

    fields = ("lower", "upper")
    lower: Array
    upper: Array

    def __init__(self, lower: Array, upper: Array) -> None:
        if not (np.isfinite(lower) | np.isfinite(upper)).any():
            raise DataError("lower and upper are all infinite. Give at least one finite bound.")
        self._set(lower=lower, upper=upper)

    def natural_shape(self) -> Shape | None:
        return self.lower.shape or self.upper.shape or None

    def fit(self, shape: Shape, sample: Sample | None) -> UncertaintySet:
        if self.natural_shape() not in (None, shape):
            raise DataError(f"The bounds have shape {self.natural_shape()}. Give shape {shape}.")
        bounds = np.ravel([np.broadcast_to(side, shape) for side in (-self.lower, self.upper)])
        axes, used = sp.eye_array(len(bounds) // 2), np.flatnonzero(np.isfinite(bounds))
        return Polyhedral(sp.vstack([-axes, axes], "csr")[used], bounds[used]).fit(shape, None)
