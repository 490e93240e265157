"""The region of conformal contextual robust optimization (Patel, Rayan and Tewari)."""

from collections.abc import Callable
from typing import Any

import cvxpy as cp
import numpy as np

from lropt_dsl.arrays import Array, Shape, choice, dense, finite, number, whole
from lropt_dsl.errors import DataError
from lropt_dsl.sets.base import Sample, UncertaintySet

Sampler = Callable[[Array, int, np.random.Generator], Any]


class ConformalUnion(UncertaintySet):
    """`{u : min_k ||(u - c_k) / scale||_p <= radius}`, for k draws `c_k` of u given the context.

    The radius is calibrated on the parameter's data. The draws depend only on the seed and the
    context's value, so a context always has the same region.

    Args:
        context: A paired `ContextParameter`.
        sampler: `sampler(contexts, k, rng)` maps a (B, m) array to (B, k, d) draws, and takes its
            randomness from the NumPy generator `rng`. See also `torch_sampler`. By default a
            conditional normalizing flow is fitted to the data.
        k: The number of balls, or `"auto"` for the number past which the volume hardly falls.
        p: The norm's order, from 1 to `np.inf`.
        scale: The unit of each entry. The default is 1 with a sampler. With the flow it follows
            the entries' errors, and has a geometric mean of 1.

    Examples:
        >>> import lropt_dsl as lr
        >>> def sampler(contexts, k, rng):
        ...     return contexts[:, None] + rng.choice([-5, 5], (len(contexts), k, 1))
        >>> rng = np.random.default_rng(0)
        >>> z = lr.ContextParameter(1, rng.normal(size=(200, 1)))
        >>> data = sampler(z.data, 1, rng)[:, 0] + rng.normal(0, 0.5, (200, 1))
        >>> u = lr.UncertainParameter(1, ConformalUnion(z, sampler), data)
        >>> z.value = [1.0]
        >>> u.region().contains([[-4.0], [1.0], [6.0]])
        array([ True, False,  True])
    """

    context: Any
    sampler: Sampler | None
    k: int | str
    p: float
    scale: Array | None

    def __init__(
        self,
        context: Any,
        sampler: Sampler | None = None,
        k: int | str = 10,
        p: float = 2,
        scale: Any = None,
    ) -> None:
        if not isinstance(context, cp.Parameter):
            raise DataError(f"context is a {type(context).__name__}. Give a ContextParameter.")
        if sampler is not None and not callable(sampler):
            raise DataError("sampler must be a function of (contexts, k, rng), or None for a flow.")
        k = choice(k, "k", ("auto",)) if isinstance(k, str) else whole(k, "k")
        if scale is not None:
            scale = dense(finite(scale, "scale"))
            if not (scale > 0).all():
                raise DataError("scale has an entry of 0 or less. Give each entry a positive unit.")
        self._set(context=context, sampler=sampler, k=k, p=number(p, "p", 1), scale=scale)

    def __repr__(self) -> str:
        return f"ConformalUnion(context={self.context.name()}, k={self.k!r}, p={self.p:g})"

    @property
    def omits_shape(self) -> bool:
        return self.sampler is None or self.k == "auto"

    @property
    def omits_size(self) -> bool:
        return True

    @property
    def contexts(self) -> tuple[cp.Parameter, ...]:
        return (self.context,)

    def fit(self, shape: Shape, sample: Sample | None) -> UncertaintySet:
        if sample is None:
            raise DataError("A ConformalUnion is calibrated on data. Give the parameter data=.")
        if self.scale is not None and self.scale.shape not in ((), shape):
            raise DataError(
                f"scale has shape {self.scale.shape}, but the parameter has shape {shape}. Give a "
                "scalar, or an array of the parameter's shape."
            )
        return sample.learn(self, shape, sample)

    def scaled(self, factor: float) -> UncertaintySet:
        raise DataError("A ConformalUnion has no radius yet. Scale u.uncertainty_set instead.")
