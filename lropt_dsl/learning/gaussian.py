"""The default predictor: a normal law whose mean and covariance follow the context."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lropt_dsl.arrays import Array
from lropt_dsl.learning.algebra import tensor
from lropt_dsl.learning.likelihood import STEPS, Rows, Standard, maximize_likelihood, seeded
from lropt_dsl.sets.scale import covariance_root, spread

HIDDEN = 64
LINEAR_STEPS = 300  # The linear model starts with its mean already fitted.
CORRELATED_LIMIT = 100  # Above this many entries, the scale is entry by entry.
TURNING_LIMIT = 24  # Above this many, the correlations are the same in every context.
WIDEST = 8.0  # Bounds the logarithm of a predicted spread, however strange the context.


class Gaussian(nn.Module):
    """`u = regression(z) + root (a(z) + diag(exp s(z)) (I + L(z))^-1 noise)`.

    `root` whitens the residuals of a ridge regression, so a, s and the strictly triangular L have
    no units and start at zero. They are affine in z, plus a network's output if `hidden`.

    Args:
        features: The number of entries in a context.
        size: The number of entries in u.
        rank: The number of directions in which the residuals vary, or None to ignore correlation.
        hidden: Whether there is a network.
        centered: Whether the mean is known to be zero.
    """

    slopes: Tensor
    root: Tensor
    inverse: Tensor

    def __init__(
        self, features: int, size: int, rank: int | None, hidden: bool, centered: bool
    ) -> None:
        super().__init__()
        self.design = {"rank": rank, "hidden": hidden, "centered": centered}
        self.full, self.centered = rank is not None, centered
        self.width = width = size if rank is None else rank
        self.inputs, self.outputs = Standard(features), Standard(size)
        self.register_buffer("slopes", torch.zeros(features, size))
        self.register_buffer("root", torch.zeros((size, width) if self.full else size))
        self.register_buffer("inverse", torch.zeros((size, width) if self.full else size))
        self.turning = self.full and width <= TURNING_LIMIT
        count = 2 * width + 1 + self.turning * width**2
        self.lower = nn.Parameter(torch.zeros((width, width) if self.full else 0))
        self.linear, self.network = nn.Linear(features, count), None
        last = [self.linear]
        if hidden:
            last.append(nn.Linear(HIDDEN, count))
            layers = [nn.Linear(features, HIDDEN), nn.SiLU(), nn.Linear(HIDDEN, HIDDEN), nn.SiLU()]
            self.network = nn.Sequential(*layers, last[-1])
        for layer in last:
            nn.init.zeros_(layer.weight)
            nn.init.zeros_(layer.bias)
        self.double()

    def _heads(self, features: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
        """a, s and I + L."""
        out, width = self.linear(features), self.width
        out = out if self.network is None else out + self.network(features)
        mean = out[:, :width] * (not self.centered)
        logs = WIDEST * torch.tanh(
            (out[:, width : 2 * width] + out[:, 2 * width, None]) / 2 / WIDEST
        )
        if not self.full:
            return mean, logs, None
        lower = self.lower[None]
        if self.turning:
            lower = lower + out[:, 2 * width + 1 :].reshape(-1, width, width) / width
        return mean, logs, lower.tril(-1) + torch.eye(width, dtype=out.dtype)

    def regression(self, features: Tensor) -> Tensor:
        return self.outputs.undo(features @ self.slopes)

    def whitened(self, contexts: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        """The standardized contexts, and the regression's residuals with unit covariance."""
        features = self.inputs(contexts)
        residuals = values - self.regression(features)
        return features, residuals @ self.inverse if self.full else residuals * self.inverse

    def noise(self, features: Tensor, residuals: Tensor) -> tuple[Tensor, Tensor]:
        """The standard normal noise behind whitened residuals, and s."""
        mean, logs, mixing = self._heads(features)
        noise = (residuals - mean) * (-logs).exp()
        if mixing is None:
            return noise * (self.root > 0), logs * (self.root > 0)
        return ((mixing @ noise[..., None])[..., 0] if self.turning else noise @ mixing[0].T), logs

    def forward(self, contexts: Tensor) -> tuple[Tensor, Tensor]:
        """The mean, and a root of the covariance: (B, d, rank), or (B, d) entry by entry."""
        features = self.inputs(contexts)
        mean, logs, mixing = self._heads(features)
        if mixing is None:
            return self.regression(features) + mean * self.root, self.root * logs.exp()
        scale = torch.linalg.solve_triangular(
            mixing, self.root * logs.exp()[:, None], upper=False, left=False
        )
        return self.regression(features) + mean @ self.root.T, scale


def fit_gaussian(
    contexts: Array,
    values: Array,
    rows: Rows,
    rng: np.random.Generator,
    correlated: bool,
    centered: bool = False,
) -> Gaussian:
    """The better on the validation rows of the linear model and the network."""
    inputs, outputs, slopes = _regress(contexts, values, rows, centered)
    residuals = values - outputs.undo(inputs(tensor(contexts)) @ slopes).numpy()
    # Errors count from the center, which need not be their mean if the user gave it.
    both = np.vstack([residuals, -residuals]) if centered else residuals
    rank, root, inverse = _whitening(both, len(values), correlated)

    def loss(model: Gaussian, index: Array) -> Tensor:
        noise, logs = model.noise(features[index], whitened[index])
        return (noise.square() / 2 + logs).sum(dim=1).mean()

    fits = []
    for hidden in (False, True) if len(rows.validation) else (False,):
        with seeded(rng):
            model = Gaussian(contexts.shape[1], values.shape[1], rank, hidden, centered)
        model.inputs, model.outputs, model.slopes = inputs, outputs, slopes
        model.root, model.inverse = tensor(root), tensor(inverse)
        features, whitened = model.whitened(tensor(contexts), tensor(values))
        steps = STEPS if hidden else LINEAR_STEPS
        fits.append((maximize_likelihood(model, loss, rows, rng, steps=steps), model))
    return min(fits, key=lambda fit: fit[0])[1]


def _regress(
    contexts: Array, values: Array, rows: Rows, centered: bool
) -> tuple[Standard, Standard, Tensor]:
    """Ridge regression in standard units. One penalty for all columns keeps their relations."""
    from sklearn.linear_model import RidgeCV

    inputs, outputs = Standard(contexts.shape[1]), Standard(values.shape[1])
    inputs.observe(contexts[rows.training])
    slopes = np.zeros((contexts.shape[1], values.shape[1]))
    if not centered:
        outputs.observe(values[rows.training])
    if not centered and len(rows.training) > 2:
        x, y = inputs(tensor(contexts[rows.training])), outputs(tensor(values[rows.training]))
        ridge = RidgeCV(np.geomspace(1e-3, 1e7, 21)).fit(x.numpy(), y.numpy())
        slopes = ridge.coef_.reshape(slopes.T.shape).T
    return inputs, outputs, tensor(slopes)


def _whitening(residuals: Array, count: int, correlated: bool) -> tuple[int | None, Any, Any]:
    """The rank, a root of the covariance with independent columns, and the map back to those."""
    size, lengths = residuals.shape[1], spread(residuals)
    units = np.where(lengths > 0, lengths, np.inf)
    if not (correlated and 1 < size <= CORRELATED_LIMIT and count > size and lengths.any()):
        return None, lengths, 1 / units
    root = covariance_root(residuals)
    _, singular, axes = np.linalg.svd(root / units[:, None])
    if (rank := int((singular > 1e-8).sum())) < size:
        root = root @ axes[:rank].T
    return rank, root, np.linalg.pinv(root / units[:, None]).T / units[:, None]
