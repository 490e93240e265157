"""Checked copies of numeric arguments, and index arithmetic on sparse patterns."""

from collections.abc import Callable
from numbers import Integral, Real
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from lropt_dsl.errors import DataError, ModelError

Array = np.ndarray
Shape = tuple[int, ...]


def finite(value: Any, name: str) -> Any:
    """A read-only float copy of a dense or sparse argument, all of whose entries are finite."""
    try:
        if np.iscomplexobj(value):
            raise TypeError("it is complex")
        if sp.issparse(value):
            array = sp.coo_array(value, dtype=float, copy=True)
            array.sum_duplicates()
            entries = array.data
        else:
            array = entries = np.array(np.asarray(value, dtype=float))
    except (TypeError, ValueError) as error:
        raise DataError(f"{name} must be an array of real numbers ({error}).") from None
    if not np.isfinite(entries).all():
        raise DataError(f"{name} has NaN or infinite entries. Replace them with finite numbers.")
    entries.flags.writeable = False
    return array


def number(value: Any, name: str, low: float, high: float = np.inf, strict: bool = False) -> float:
    """A scalar argument between two bounds, which it may equal unless `strict`."""
    scalar = value.item() if isinstance(value, np.ndarray) and value.size == 1 else value
    if isinstance(scalar, Real) and not isinstance(scalar, bool):
        result = float(scalar)
        if low < result < high or (not strict and result in (low, high)):
            return result
    left, right = "()" if strict else "[]"
    raise DataError(f"{name} must be a number in {left}{low:g}, {high:g}{right}; got {value!r}.")


def whole(value: Any, name: str, low: int = 1) -> int:
    """An integer argument of at least `low`."""
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < low:
        raise DataError(f"{name} must be an integer of at least {low}; got {value!r}.")
    return int(value)


def choice(value: Any, name: str, options: tuple[str, ...]) -> str:
    """An argument that is one of a few words."""
    if not isinstance(value, str) or value not in options:
        raise DataError(f"{name} must be one of {', '.join(map(repr, options))}; got {value!r}.")
    return value


def dense(value: Any) -> Array:
    """The numbers in an array, a sparse array or a CVXPY expression."""
    if isinstance(value, cp.Expression):
        for parameter in value.parameters():
            if parameter.value is None:
                raise ModelError(f"Parameter {parameter.name()} has no value. Set its .value.")
        value = value.value
    return value.toarray() if sp.issparse(value) else np.asarray(value, dtype=float)


def flat(value: Any) -> Any:
    """A row-major vector of the entries of an array, a sparse array or a CVXPY expression."""
    if isinstance(value, cp.Expression):
        return value if value.ndim == 1 else cp.vec(value, order="C")
    return value.reshape(-1)


def by_blocks(function: Callable[[Array], Array], rows: Array) -> Array:
    """`function(rows)`, a few rows at a time, so that its temporaries stay small."""
    step = max(2000, 400_000 // max(rows[:1].size, 1))
    return np.concatenate([function(rows[i : i + step]) for i in range(0, max(len(rows), 1), step)])


def matches(keys: Array, wanted: Array) -> tuple[Array, Array]:
    """Every pair (i, j) with `wanted[i] == keys[j]`, ordered by i. `keys` is sorted."""
    first = keys.searchsorted(wanted, "left")
    counts = keys.searchsorted(wanted, "right") - first
    owner = np.arange(len(wanted)).repeat(counts)
    return owner, np.arange(len(owner)) + (first - counts.cumsum() + counts).repeat(counts)


def distinct(keys: Array) -> tuple[Array, Array]:
    """The sorted distinct values of nonnegative integers, and each key's place among them."""
    if len(keys) and (top := keys.max()) < 4 * len(keys):  # A table is faster than a sort.
        present = np.zeros(top + 1, dtype=bool)
        present[keys] = True
        return np.flatnonzero(present), (present.cumsum() - 1)[keys]
    return np.unique(keys, return_inverse=True)


def largest_by(labels: Array, sizes: Array) -> Array:
    """For each label, the largest of its nonnegative sizes."""
    result = np.zeros(labels.max(initial=-1) + 1)
    np.maximum.at(result, labels, sizes)
    return result


def summing(groups: Array, count: int, weights: Any = 1.0) -> sp.csr_array:
    """The matrix that adds entry i, times its weight, into `groups[i]`."""
    size = len(groups)
    entries = np.broadcast_to(weights, size).astype(float)
    return sp.csc_array((entries, groups, np.arange(size + 1)), shape=(count, size)).tocsr()


def added_up(values: Array, row: Array, column: Array, shape: tuple[int, int]) -> sp.csr_array:
    """The matrix of some entries, without those that cancel to within rounding."""
    matrix = sp.csr_array((values, (row, column)), shape)
    if matrix.nnz < len(values):
        sizes = sp.csr_array((abs(values), (row, column)), shape).data
        matrix.data[abs(matrix.data) < 1e-14 * sizes] = 0
    matrix.eliminate_zeros()
    return matrix


def gather(vector: Any, index: Array) -> Any:
    """`vector[index]`, for a dense, sparse or CVXPY vector."""
    if isinstance(vector, cp.Expression):
        if len(index) == vector.size and (index == np.arange(len(index))).all():
            return vector
        return summing(index, vector.size).T @ vector
    if sp.issparse(vector):
        order = vector.coords[0].argsort(kind="stable")
        owner, entry = matches(vector.coords[0][order], index)
        return np.bincount(owner, vector.data[order][entry], len(index))
    return vector[index]
