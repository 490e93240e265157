"""A ball's center and scale as functions of the context: the default model, or the user's."""

import copy
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lropt_dsl.arrays import Array, Shape
from lropt_dsl.errors import DataError
from lropt_dsl.learning.algebra import tensor
from lropt_dsl.learning.gaussian import Gaussian, fit_gaussian
from lropt_dsl.learning.likelihood import (
    Rows,
    Standard,
    as_input,
    learnable,
    maximize_likelihood,
    seeded,
)


class Given(nn.Module):
    """A private copy of the user's module, whose outputs are checked and made flat."""

    def __init__(self, module: Any, features: int, shape: Shape) -> None:
        super().__init__()
        if not isinstance(module, nn.Module):
            raise DataError(
                f"predictor is a {type(module).__name__}. Give a torch.nn.Module that maps a "
                "(B, m) tensor of contexts to centers, or to a pair (centers, scales)."
            )
        self.module, self.shape, self.size = copy.deepcopy(module).cpu(), shape, int(np.prod(shape))
        self.inputs, self.outputs = Standard(features), Standard(self.size)
        self.eval()  # Dropout or batch statistics would make a context's set vary.

    def forward(self, contexts: Tensor) -> tuple[Tensor, Tensor | None]:
        count, size = len(contexts), self.size
        try:
            result = self.module(as_input(self.inputs(contexts), self.module))
        except (RuntimeError, TypeError, IndexError) as error:
            raise DataError(
                f"predictor failed on contexts of shape {tuple(contexts.shape)} ({error}). It must "
                "take one tensor, with a flat context in each row."
            ) from error
        pair = isinstance(result, tuple | list) and len(result) == 2
        center, scale = result if pair else (result, None)
        entrywise = ((count, size), (count, *self.shape))
        if not isinstance(center, Tensor) or center.shape not in entrywise:
            raise DataError(
                f"predictor returned {_described(center)} as the centers of {count} contexts. "
                f"Return a tensor of shape {entrywise[0]}, or a pair (centers, scales)."
            )
        center = self.outputs.undo(center.double().reshape(count, size))
        if scale is None:
            return center, None
        if isinstance(scale, Tensor) and scale.shape in entrywise:
            return center, self.outputs.spread * scale.double().reshape(count, size)
        if isinstance(scale, Tensor) and scale.ndim == 3 and scale.shape[:2] == (count, size):
            return center, self.outputs.spread[:, None] * scale.double()
        raise DataError(
            f"predictor returned {_described(scale)} as the scales of {count} contexts. Return a "
            f"tensor of shape {entrywise[0]}, or ({count}, {size}, k) for matrices."
        )


def _described(value: Any) -> str:
    kind = f"a {type(value).__name__}"
    return f"shape {tuple(value.shape)}" if isinstance(value, Tensor) else kind


def check_finite(contexts: Tensor, *outputs: Tensor | None) -> None:
    """Refuse predictions with a NaN or an infinity."""
    for output in outputs:
        if output is not None and not output.isfinite().all():
            context = contexts[int((~output.isfinite()).nonzero()[0, 0])].numpy()
            raise DataError(
                "predictor returned a NaN or infinite value for the context "
                f"{np.array2string(context, threshold=8)}. Make it finite for every context."
            )


class Forecast(nn.Module):
    """`center + scale shift` and `scale (I + stretch)`, for a predicted center and scale.

    `shift` and `stretch` are zero until `train()` moves them. A scale that is entry by entry is
    multiplied by `exp(stretch)` instead.

    Args:
        given: The user's module, if any.
        gaussian: The default model. Beside a user's module, it is for the scale alone.
        example: One context, as a row.
    """

    shift: Tensor
    stretch: Tensor

    def __init__(self, given: Given | None, gaussian: Gaussian | None, example: Tensor) -> None:
        super().__init__()
        self.given, self.gaussian = given, gaussian
        with torch.no_grad():
            scale = self._predicted(example)[1]
        self.register_buffer("shift", scale.new_zeros(scale.shape[-1]))
        self.register_buffer("stretch", scale.new_zeros(scale.shape[-1:] * (scale.ndim - 1)))

    def _predicted(self, contexts: Tensor) -> tuple[Tensor, Tensor]:
        center, scale = (None, None) if self.given is None else self.given(contexts)
        if self.gaussian is not None:
            mean, scale = self.gaussian(contexts)
            center = mean if center is None else center
        if center is None or scale is None:
            raise DataError("predictor no longer returns scales. Give the one that was fitted.")
        return center, scale

    def forward(self, contexts: Tensor) -> tuple[Tensor, Tensor]:
        center, scale = self._predicted(contexts)
        if scale.ndim == 2:
            return center + scale * self.shift, scale * self.stretch.exp()
        return center + scale @ self.shift, scale + scale @ self.stretch


def fit_forecast(
    ball: Any,
    shape: Shape,
    center: Array | None,
    contexts: Array,
    values: Array,
    rng: np.random.Generator,
) -> Forecast:
    """Fit a declared ball's predictor by likelihood. `center` is the flat one it has, if any."""
    rows, z = Rows.of(len(values), rng), tensor(contexts)
    given = scale = None
    if ball.predictor is not None:
        with seeded(rng):
            given = _fit_given(ball.predictor, shape, center, contexts, values, rows, rng)
        with torch.no_grad():
            predicted, scale = given(z)
        check_finite(z, predicted, scale)
        center = predicted.numpy() if center is None else center
    if scale is not None:
        return Forecast(given, None, z[:1])
    errors = values if center is None else values - center
    gaussian = fit_gaussian(contexts, errors, rows, rng, ball.p == 2, center is not None)
    return Forecast(given, gaussian, z[:1])


def _fit_given(
    module: Any,
    shape: Shape,
    center: Array | None,
    contexts: Array,
    values: Array,
    rows: Rows,
    rng: np.random.Generator,
) -> Given:
    """A trained module works in the data's units, and a fresh one learns best in standard units.

    So both are fitted, and the validation rows choose.
    """
    raw, z, u = Given(module, contexts.shape[1], shape), tensor(contexts), tensor(values)
    with torch.no_grad():
        predicted, scale = raw(z)
    check_finite(z, predicted, scale)
    if center is not None and scale is None:
        raise DataError(
            "predictor returns only centers, but the set has a center already. Drop center=, or "
            "return a pair (centers, scales)."
        )
    standard = copy.deepcopy(raw)
    standard.inputs.observe(contexts)
    standard.outputs.observe(values)
    varies = standard.outputs.spread > 0
    units = standard.outputs.spread[varies]
    if not (learnable(raw) and len(rows.validation) and len(units)):
        return raw

    def loss(model: Given, index: Array) -> Tensor:
        predicted, scale = model(z[index])
        errors = (u[index] - (predicted if center is None else tensor(center)))[:, varies] / units
        if scale is None:  # Each entry has the variance that suits it best.
            return (errors.square().mean(dim=0) + 1e-12).log().sum() / 2
        if scale.ndim == 2:
            variance = (scale[:, varies] / units).square() + 1e-12
            return (errors.square() / variance + variance.log()).sum(dim=1).mean() / 2
        root = scale[:, varies] / units[:, None]
        lower = torch.linalg.cholesky_ex(root @ root.mT + 1e-10 * torch.eye(len(units))).L
        noise = torch.linalg.solve_triangular(lower, errors[..., None], upper=False)[..., 0]
        return (noise.square() / 2 + lower.diagonal(dim1=1, dim2=2).log()).sum(dim=1).mean()

    return min((raw, standard), key=lambda model: maximize_likelihood(model, loss, rows, rng))
