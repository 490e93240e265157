"""The default sampler: a conditional normalizing flow."""

import numpy as np
import torch
import zuko
from torch import Tensor, nn

from lropt_dsl.arrays import Array
from lropt_dsl.learning.algebra import tensor
from lropt_dsl.learning.gaussian import HIDDEN, Gaussian, fit_gaussian
from lropt_dsl.learning.likelihood import Rows, maximize_likelihood, seeded

TRANSFORMS, RATE, STEPS = 3, 0.005, 2000


class Flow(nn.Module):
    """`u = mean(z) + scale(z) spline(noise; z)`: a spline flow inside a fitted normal law.

    The normal law removes the units, and constant or dependent entries. The splines start as the
    identity, so a fit that stops early is never worse on the validation rows than that law.
    """

    def __init__(self, gaussian: Gaussian) -> None:
        super().__init__()
        self.gaussian = gaussian
        self.splines = zuko.flows.NSF(
            gaussian.width,
            len(gaussian.slopes),
            transforms=TRANSFORMS,
            hidden_features=(HIDDEN, HIDDEN),
            passes=2,  # A draw then costs two passes, however many entries there are.
        ).double()
        for transform in self.splines.transform.transforms:
            nn.init.zeros_(transform.hyper[-1].weight)
            nn.init.zeros_(transform.hyper[-1].bias)

    def forward(self, contexts: Tensor, noise: Tensor) -> Tensor:
        """Draws of shape (B, k, d), from standard normal noise of shape (B, k, width)."""
        features = self.gaussian.inputs(contexts)[:, None].expand(-1, noise.shape[1], -1)
        shaped = self.splines(features).transform.inv(noise)
        mean, scale = self.gaussian(contexts)
        return mean[:, None] + (shaped * scale[:, None] if scale.ndim == 2 else shaped @ scale.mT)


def fit_flow(contexts: Array, values: Array, rows: Rows, rng: np.random.Generator) -> Flow:
    """A flow fitted by likelihood, and stopped early."""
    gaussian = fit_gaussian(contexts, values, rows, rng, correlated=True)
    with seeded(rng), torch.no_grad():
        flow = Flow(gaussian)
        features, residuals = gaussian.whitened(tensor(contexts), tensor(values))
        noise = gaussian.noise(features, residuals)[0].float()
    features = features.float()
    if not gaussian.full:  # A constant entry has no density, so it is given a harmless one.
        noise = torch.where(gaussian.root > 0, noise, tensor(rng.normal(size=noise.shape)).float())

    def loss(splines: nn.Module, index: Array) -> Tensor:
        return -splines(features[index]).log_prob(noise[index]).mean()

    maximize_likelihood(flow.splines.float(), loss, rows, rng, RATE, STEPS)
    return flow.double()
