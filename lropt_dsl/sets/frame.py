"""A ball's scale as a one-to-one map, which gives each point its unit coordinates."""

from functools import cached_property

import numpy as np

from lropt_dsl.arrays import Array
from lropt_dsl.sets.scale import Scale


class Frame:
    """A linear map with `rank` independent columns, whose rows have the given `lengths`."""

    lengths: Array
    rank: int
    log_determinant: float  # The log of the factor by which volumes of its rank grow.

    def forward(self, z: Array) -> Array:
        raise NotImplementedError

    def coordinates(self, offsets: Array) -> Array:
        """The z that gives each offset in the map's range."""
        raise NotImplementedError

    def backward(self, points: Array, center: Array) -> Array:
        """The z with `center + forward(z)` at each point, which is infinite if there is none.

        At rank 0 it still has one entry, to say which.
        """
        offsets = points - center
        z = self.coordinates(offsets)
        if self.rank == len(self.lengths):
            return z
        slack = 1e-6 * self.lengths + 1e-7 * abs(offsets) + 1e-9 * abs(center)
        missed = (abs(self.forward(z) - offsets) > slack).any(axis=1, keepdims=True)
        return np.where(missed, np.inf, z if self.rank else 0.0)


class Diagonal(Frame):
    """A root of `D^2 + F F'`. With `F / D = U s V'`, it is `D (I + U (sqrt(1 + s^2) - 1) U')`."""

    def __init__(self, diagonal: Array, factors: Array, lengths: Array) -> None:
        self.used = slice(None) if diagonal.all() else np.flatnonzero(diagonal)
        self.lengths, self.own = lengths, diagonal[self.used]
        self.rank, self.log_determinant = len(self.own), np.log(self.own).sum()
        self.axes = factors[self.used] / self.own[:, None]
        if self.axes.size:
            self.axes, values, _ = np.linalg.svd(self.axes, full_matrices=False)
            self.gains = np.hypot(1, values)
            self.log_determinant += np.log(self.gains).sum()

    def _stretched(self, z: Array, power: int) -> Array:
        if not self.axes.size:
            return z
        return z + (z @ self.axes * (self.gains**power - 1)) @ self.axes.T

    def forward(self, z: Array) -> Array:
        offsets = np.zeros((len(z), len(self.lengths)))
        offsets[:, self.used] = self._stretched(z, 1) * self.own
        return offsets

    def coordinates(self, offsets: Array) -> Array:
        return self._stretched(offsets[:, self.used] / self.own, -1)


class Dense(Frame):
    """A matrix, held with rows of length 1 so that nothing depends on the entries' units."""

    def __init__(self, unit: Array, lengths: Array, log_determinant: float) -> None:
        self.unit, self.lengths, self.log_determinant = unit, lengths, log_determinant
        self.rank = unit.shape[1]

    @cached_property
    def _inverse(self) -> Array:
        invert = np.linalg.inv if self.rank == len(self.unit) else np.linalg.pinv
        return invert(self.unit) / np.where(self.lengths > 0, self.lengths, 1)

    def forward(self, z: Array) -> Array:
        return z @ (self.unit.T * self.lengths)

    def coordinates(self, offsets: Array) -> Array:
        return offsets @ self._inverse.T


def frame_of(scale: Scale, euclidean: bool) -> Frame | None:
    """A one-to-one map with the same image of the unit body, if there is one.

    Dependent columns can be merged only for the Euclidean ball, which rotations leave as it is.
    """
    size, row, column, entries = scale.shape[0], scale.row, scale.column, scale.entries
    lengths = np.sqrt(np.bincount(row, entries**2, size))
    if scale.diagonal:
        return Diagonal(lengths, np.zeros((size, 0)), lengths)
    counts = np.bincount(column, entries != 0, scale.shape[1])
    if (counts == 1).sum() >= np.count_nonzero(lengths):
        single = counts[column] == 1
        own = np.sqrt(np.bincount(row, entries**2 * single, size))
        fits = euclidean or counts.sum() == np.count_nonzero(own)
        if fits and (own >= 1e-6 * lengths).all():
            return Diagonal(own, scale.columns(counts > 1), lengths)
    unit = scale.columns(counts > 0) / np.where(lengths > 0, lengths, 1)[:, None]
    growth = np.linalg.slogdet(unit)[1] if unit.shape[1] == size else -np.inf
    # With rows of length 1, no singular value is far below the determinant. Else try a solve.
    probe = np.cos(np.arange(size))
    if growth > -14 or (growth > -np.inf and abs(np.linalg.solve(unit, probe)).max() < 1e5):
        return Dense(unit, lengths, growth + np.log(lengths).sum())
    left, values, _ = np.linalg.svd(unit, full_matrices=False)
    rank = int((values > 1e-9 * values[0]).sum())
    if rank < unit.shape[1]:
        if not euclidean:
            return None
        unit = left[:, :rank] * values[:rank] * (lengths > 0)[:, None]
    gains = values * lengths if rank == size else np.linalg.svdvals(unit * lengths[:, None])
    return Dense(unit, lengths, np.log(gains).sum())
