"""Many products of a parameter's entries with variables, in a form that CVXPY compiles quickly.

CVXPY takes time and memory in proportion to a parameter's size times the number of products, so
one `cp.multiply` of 40,000 entries asks for 13 GB. Short excerpts of the parameter avoid that.
"""

import cvxpy as cp
import numpy as np

from lropt_dsl.arrays import Array, dense, flat, gather

EXCERPT = 700  # Entries in one excerpt.


class Excerpt(cp.CallbackParam):
    """Some entries of a parameter, by their row-major places, as a parameter that follows it."""

    def __init__(self, source: cp.Parameter, index: Array) -> None:
        super().__init__(lambda: dense(source).ravel()[index], len(index))
        self.source, self.index = source, index


def products(weights: cp.Expression, i: Array, vector: cp.Expression, j: Array) -> cp.Expression:
    """`flat(weights)[i] * vector[j]`. Only the weights hold parameters, and they no variables."""
    if weights.size * len(i) <= 4 * EXCERPT**2 or not isinstance(weights, cp.Parameter):
        return cp.multiply(gather(flat(weights), i), gather(vector, j))
    runs = np.array_split(np.arange(len(i)), -(-len(i) // EXCERPT))
    return cp.hstack(
        [cp.multiply(Excerpt(weights, i[run]), gather(vector, j[run])) for run in runs]
    )
