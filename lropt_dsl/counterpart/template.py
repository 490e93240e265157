"""A set with CVXPY parameters in place of the arrays that change between solves."""

from collections.abc import Iterable, Mapping
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from lropt_dsl.sets.base import UncertaintySet
from lropt_dsl.sets.scale import SparseParameter


class Template:
    """Stands for every set that differs from `region` only in the arrays named `live`."""

    def __init__(self, region: UncertaintySet, live: Iterable[str]) -> None:
        arrays = region.arrays()
        self.region = region  # The one whose values the parameters hold.
        self.parameters: dict[str, cp.Parameter] = {}
        replacements: dict[str, Any] = {}
        for name in live:
            array = arrays[name]
            if not isinstance(array, cp.Expression):
                value = _numbers(array)
                parameter = self.parameters[name] = cp.Parameter(value.shape, name=name)
                parameter.save_value(value)
                sparse = sp.issparse(array)
                replacements[name] = SparseParameter(array, parameter) if sparse else parameter
        self.symbolic = region.replace(replacements)

    def fits(self, region: UncertaintySet) -> bool:
        """Whether the parameters can express `region`."""
        if region is self.region:
            return True
        new, old = region.arrays(), self.region.arrays()
        if region.structure() != self.region.structure() or new.keys() != old.keys():
            return False
        return all(
            _same_pattern(new[name], old[name])
            if name in self.parameters
            else _same(new[name], old[name])
            for name in new
        )

    def values(self, arrays: Mapping[str, Any]) -> dict[cp.Parameter, Any]:
        """The parameters' values for a set with these arrays."""
        return {p: _numbers(arrays[name]) for name, p in self.parameters.items() if name in arrays}

    def load(self, region: UncertaintySet) -> None:
        """Give the parameters the values of a set that fits."""
        if region is not self.region:
            for parameter, value in self.values(region.arrays()).items():
                parameter.save_value(value)
            self.region = region


def _numbers(array: Any) -> np.ndarray:
    return np.asarray(array.data if sp.issparse(array) else array, dtype=float)


def _same_pattern(new: Any, old: Any) -> bool:
    if isinstance(new, cp.Expression) or np.shape(new) != np.shape(old):
        return False
    if sp.issparse(new) and sp.issparse(old):
        return np.array_equal(new.tocoo().coords, old.tocoo().coords)
    return not (sp.issparse(new) or sp.issparse(old))


def _same(new: Any, old: Any) -> bool:
    if new is old or isinstance(old, cp.Expression):
        return new is old
    return _same_pattern(new, old) and np.array_equal(_numbers(new), _numbers(old))
