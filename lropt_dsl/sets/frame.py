"""A ball's scale as a one-to-one map, which carries uniform points to uniform points."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from lropt_dsl.arrays import Array


@dataclass(frozen=True)
class Frame:
    """The map `z -> matrix (z + axes (gains * axes' z))`, where `axes` is orthonormal."""

    matrix: Any  # Sparse if it has one entry per column.
    inverse: Any
    axes: Array
    gains: Array
    log_determinant: float  # The log of the factor by which volumes of its rank grow.

    @property
    def rank(self) -> int:
        return int(self.matrix.shape[1])

    def forward(self, z: Array) -> Array:
        return (z + (z @ self.axes * self.gains) @ self.axes.T) @ self.matrix.T

    def backward(self, offsets: Array) -> Array:
        """The z that gives each offset, which is infinite for an offset out of the map's range."""
        z = offsets @ self.inverse.T
        z = z - (z @ self.axes * (self.gains / (1 + self.gains))) @ self.axes.T
        if self.rank < self.matrix.shape[0]:
            slack = 1e-7 * (abs(offsets) + abs(self.matrix).sum(axis=1))
            z[(abs(self.forward(z) - offsets) > slack).any(axis=1)] = np.inf
        return z


def frame_of(stretch: sp.csr_array, euclidean: bool) -> Frame | None:
    """A one-to-one map with the same image of the unit body, if there is one.

    Dependent columns can be merged only for the Euclidean ball, which rotations leave as it is.
    """
    columns = sp.csc_array(stretch, copy=True)
    columns.eliminate_zeros()
    columns = columns[:, np.diff(columns.indptr) > 0]
    single = np.diff(columns.indptr) == 1
    lengths = np.sqrt(columns.power(2).sum(axis=1))
    own = np.sqrt(columns[:, single].power(2).sum(axis=1))
    used = np.flatnonzero(lengths)
    diagonal = single.all() and len(single) == len(used)
    if diagonal or (euclidean and (own[used] > 1e-6 * lengths[used]).all()):
        # Diagonal plus low rank: D^2 + F F' = D (I + U s^2 U') D, where F / D = U s V'.
        factors = columns[:, ~single].toarray()[used] / own[used, None]
        axes, values, _ = np.linalg.svd(factors, full_matrices=False)
        place, shape = (used, np.arange(len(used))), (len(own), len(used))
        matrix, inverse = (sp.csr_array((own[used] ** k, place), shape) for k in (1, -1))
        growth = np.log(own[used]).sum() + np.log1p(values**2).sum() / 2
        return Frame(matrix, inverse.T, axes, np.hypot(1, values) - 1, growth)
    units = np.where(lengths > 0, lengths, 1.0)  # So that the rank does not depend on units.
    unit = columns.toarray() / units[:, None]
    left, values, _ = np.linalg.svd(unit, full_matrices=False)
    rank = int((values > 1e-9 * values[0]).sum())
    if rank < unit.shape[1]:
        if not euclidean:
            return None
        unit = left[:, :rank] * values[:rank] * (lengths > 0)[:, None]
    matrix = unit * units[:, None]
    if rank == len(units):
        growth = np.log(values).sum() + np.log(units).sum()
    else:
        growth = np.log(np.linalg.svdvals(matrix)).sum()
    return Frame(matrix, np.linalg.pinv(unit) / units, np.zeros((rank, 0)), np.zeros(0), growth)
