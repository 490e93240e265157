"""The linear map in `center + scale z`, and its estimate from data."""

from dataclasses import dataclass
from math import prod
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from lropt_dsl.arrays import Array, Shape, dense
from lropt_dsl.errors import DataError

DENSE_LIMIT = 200  # Above this many entries, an estimated scale is diagonal plus low rank.
FACTORS = 10


@dataclass(frozen=True)
class SparseParameter:
    """A sparse array with a fixed pattern, whose nonzeros are a CVXPY parameter."""

    pattern: sp.coo_array
    data: cp.Parameter

    @property
    def shape(self) -> Shape:
        return self.pattern.shape


@dataclass(frozen=True)
class Scale:
    """A d x k matrix by its entries, sorted by row. They may be those of a CVXPY parameter."""

    shape: tuple[int, int]
    row: Array
    column: Array
    entries: Any
    diagonal: bool

    @staticmethod
    def of(scale: Any, shape: Shape) -> "Scale":
        """Read a set's `scale` argument, for a parameter of the given shape."""
        size = prod(shape)
        if scale.shape == ():
            scale = scale * np.ones(shape)
        diagonal = scale.shape == shape
        if isinstance(scale, SparseParameter) or sp.issparse(scale):
            pattern = scale.pattern if isinstance(scale, SparseParameter) else scale
            place, entries = np.ravel_multi_index(pattern.coords, pattern.shape), scale.data
        elif isinstance(scale, cp.Expression):
            place, entries = np.arange(scale.size), scale
        else:
            place = np.flatnonzero(scale)
            entries = scale.ravel()[place]
        if diagonal:
            return Scale((size, size), place, place, entries, True)
        row, column = np.divmod(place, scale.shape[1])
        return Scale(scale.shape, row, column, entries, False)

    def matrix(self) -> sp.csr_array:
        """The current numbers."""
        return sp.csr_array((dense(self.entries), (self.row, self.column)), shape=self.shape)

    def columns(self, chosen: Array) -> Array:
        """The columns in a mask, as a dense matrix."""
        result, kept = np.zeros((self.shape[0], chosen.sum())), chosen[self.column]
        result[self.row[kept], (chosen.cumsum() - 1)[self.column[kept]]] = self.entries[kept]
        return result


def check_scale(scale: Any, shape: Shape) -> None:
    """Refuse a scale that does not fit a parameter of this shape."""
    size = prod(shape)
    if scale.shape not in ((), shape) and not (len(scale.shape) == 2 and scale.shape[0] == size):
        raise DataError(
            f"scale has shape {scale.shape}, but the parameter has shape {shape}. Give a scalar, "
            f"an array of shape {shape}, or a matrix with {size} rows."
        )


def spread(rows: Array) -> Array:
    """Each column's standard deviation, and exactly 0 for a constant column."""
    return np.where(np.ptp(rows, axis=0) > 0, rows.std(axis=0, ddof=min(1, len(rows) - 1)), 0.0)


def covariance_root(rows: Array) -> Any:
    """A matrix S with `S S'` the covariance of `rows`, computed free of the columns' units.

    With few rows the correlations are shrunk, since a singular estimate would exclude every new
    row. Past `DENSE_LIMIT` columns S is `[diagonal, factors]`, and sparse.
    """
    count, size = rows.shape
    deviation = spread(rows)
    standard = (rows - rows.mean(axis=0)) * (deviation > 0) / np.where(deviation > 0, deviation, 1)
    standard /= np.sqrt(max(count - 1, 1))
    if size > DENSE_LIMIT:
        return _factor_root(standard, deviation)
    correlation = standard.T @ standard
    if count < 2 * size + 2:
        weight = size / (count + size)
        correlation = (1 - weight) * correlation + weight * np.eye(size)
    values, vectors = np.linalg.eigh(correlation)
    values[values < 1e-13 * size] = 0
    return deviation[:, None] * (vectors * np.sqrt(values)) @ vectors.T


def _factor_root(standard: Array, deviation: Array) -> sp.coo_array:
    from scipy.sparse.linalg import svds

    count, size = standard.shape
    factors = np.zeros((size, 0))
    if count > 2 and deviation.any():
        _, values, vectors = svds(standard, k=min(FACTORS, count - 2), rng=0)
        # Noise alone gives singular values up to 1 + sqrt(size / count) (Marchenko and Pastur).
        real = values > 1.05 * (1 + np.sqrt(size / count))
        factors = vectors[real].T * np.sqrt(values[real] ** 2 - 1)
    own = np.sqrt(np.maximum(1 - (factors**2).sum(axis=1), 0.01))
    root = sp.hstack([sp.diags_array(deviation * own), sp.coo_array(deviation[:, None] * factors)])
    return root.tocsr().tocoo()
