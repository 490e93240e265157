"""The normal form: a sparse vector of polynomials in parameters, decisions and uncertainty."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from lropt_dsl.arrays import Array, added_up, distinct, matches

WEIGHT_SHIFT = 32
DECISION_MASK = (1 << WEIGHT_SHIFT) - 1


@dataclass(frozen=True, slots=True)
class Form:
    """A vector whose row r adds up `value * weight * decision * symbol` over its entries.

    The three factors are indices into the tables of a `Space`, where index 0 is the number 1. A
    weight is a function of parameters alone, a decision a certain function of variables, and a
    symbol an entry of an uncertain parameter or of a nonlinear term in them. Entries are sorted
    by row, and may repeat. Nothing is stored per row, so size follows the model's nonzeros.
    """

    size: int
    row: Array
    symbol: Array
    feature: Array  # The weight in the high bits, and the decision in the low ones.
    value: Array
    single: bool = False  # Whether entry i is known to be the only one of row i.

    @staticmethod
    def of(
        size: int,
        row: Array,
        value: Array | float = 1.0,
        symbol: Array | int = 0,
        feature: Array | int = 0,
    ) -> "Form":
        """A form from its entries. A number stands for the same value in each."""
        zeros = np.zeros(len(row), dtype=np.int64)
        return Form(size, zeros + row, zeros + symbol, zeros + feature, zeros + value)

    @staticmethod
    def constant(array: Any) -> "Form":
        """The entries of a dense or sparse array, in row-major order."""
        if not sp.issparse(array):
            values = np.ravel(array)
            size, row = values.size, values.nonzero()[0]
            values = values[row]
        elif array.format == "csc":  # As CVXPY holds it. Converting costs more than all the rest.
            column = np.arange(array.shape[1]).repeat(array.indptr[1:] - array.indptr[:-1])
            places = array.indices * np.int64(array.shape[1]) + column
            order = places.argsort()
            size, row, values = array.shape[0] * array.shape[1], places[order], array.data[order]
        else:
            return Form.constant(sp.csc_array(array.reshape(array.shape[0], -1)))
        zeros = np.zeros(len(row), dtype=np.int64)
        return Form(size, row, zeros, zeros, values.astype(float, copy=False))

    @staticmethod
    def run(size: int, symbol: Array | int = 0, feature: Array | int = 0) -> "Form":
        """One entry of value 1 in each row."""
        return replace(Form.of(size, np.arange(size), 1.0, symbol, feature), single=True)

    @staticmethod
    def joined(size: int, forms: Sequence["Form"], rows: Sequence[Array]) -> "Form":
        """All the entries of `forms`, each moved to its place in `rows`."""
        row = np.concatenate(rows)
        symbol = np.concatenate([form.symbol for form in forms])
        feature = np.concatenate([form.feature for form in forms])
        value = np.concatenate([form.value for form in forms])
        return Form(size, row, symbol, feature, value).moved(size, row)

    @staticmethod
    def sum(forms: Sequence["Form"]) -> "Form":
        """The sum of forms of one size."""
        return Form.joined(forms[0].size, forms, [form.row for form in forms])

    @staticmethod
    def stack(forms: Sequence["Form"]) -> "Form":
        """One form after another."""
        if len(forms) == 1:
            return forms[0]
        starts = np.cumsum([0] + [form.size for form in forms])
        rows = [form.row + start for form, start in zip(forms, starts, strict=False)]
        return Form.joined(int(starts[-1]), forms, rows)

    @property
    def weight(self) -> Array:
        return self.feature >> WEIGHT_SHIFT

    @property
    def decision(self) -> Array:
        return self.feature & DECISION_MASK

    def __len__(self) -> int:
        """The number of entries."""
        return len(self.row)

    def __add__(self, other: "Form") -> "Form":
        return Form.sum([self, other])

    def __sub__(self, other: "Form") -> "Form":
        return self + -other

    def __neg__(self) -> "Form":
        return Form(self.size, self.row, self.symbol, self.feature, -self.value, self.single)

    def times(self, factors: Array) -> "Form":
        """Each row times its own number."""
        return Form(self.size, self.row, self.symbol, self.feature, self.value * factors[self.row])

    def only(self, entries: Array) -> "Form":
        """The form with some of its entries, given as a mask or as indices."""
        if entries.dtype == bool and entries.all():
            return self
        row, symbol = self.row[entries], self.symbol[entries]
        return Form(self.size, row, symbol, self.feature[entries], self.value[entries])

    def moved(self, size: int, row: Array) -> "Form":
        """The same entries in other rows."""
        result = Form(size, row, self.symbol, self.feature, self.value)
        if size == 1 or (row[:-1] <= row[1:]).all():
            return result
        return result.only(row.argsort(kind="stable"))

    def coefficients(self) -> "Form":
        """The same entries without their symbols."""
        return Form(self.size, self.row, np.zeros_like(self.row), self.feature, self.value)

    def take(self, rows: Array) -> "Form":
        """`self[rows]`. A negative index gives a row of zero."""
        owner, entry = matches(self.row, rows)
        return Form(len(rows), owner, self.symbol[entry], self.feature[entry], self.value[entry])

    def mapped(self, size: int, target: Array, source: Array, factor: Array) -> "Form":
        """The linear map that adds `factor[i] * self[source[i]]` into row `target[i]`."""
        if self.single:
            value = self.value[source] * factor
            return Form(size, target, self.symbol[source], self.feature[source], value).moved(
                size, target
            )
        counts = self.row.searchsorted(source, "right") - self.row.searchsorted(source, "left")
        if counts.sum() > 4 * (len(source) + len(self)):  # Add up as we go, lest it explode.
            linear = sp.csr_array((factor, (target, source)), shape=(size, self.size))
            return self._through(linear)
        taken = self.take(source).times(factor)
        return taken.moved(size, target[taken.row])

    def combined(self) -> "Form":
        """The form with like entries added up, and zeros dropped."""
        rows, row = distinct(self.row)
        compact = Form(len(rows), row, self.symbol, self.feature, self.value)._through(None)
        return Form(self.size, rows[compact.row], compact.symbol, compact.feature, compact.value)

    def _through(self, linear: sp.csr_array | None) -> "Form":
        features, feature = distinct(self.feature)
        keys, key = distinct(self.symbol * len(features) + feature)
        matrix = added_up(self.value, self.row, key, (self.size, len(keys)))
        matrix = matrix if linear is None else linear @ matrix
        matrix.eliminate_zeros()
        symbol, feature = np.divmod(keys[matrix.indices], max(len(features), 1))
        row = np.arange(matrix.shape[0]).repeat(np.diff(matrix.indptr))
        return Form(matrix.shape[0], row, symbol, features[feature], matrix.data)
