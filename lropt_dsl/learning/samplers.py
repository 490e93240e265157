"""Conditional torch distributions as samplers. Importing this loads no torch."""

from collections.abc import Callable
from typing import Any

import numpy as np

from lropt_dsl.arrays import Array
from lropt_dsl.errors import DataError
from lropt_dsl.sets.conformal_union import Sampler


def torch_sampler(conditional: Callable[[Any], Any], dtype: Any = None) -> Sampler:
    """A sampler for `ConformalUnion`, from a conditional torch distribution such as a zuko flow.

    Args:
        conditional: Maps a (B, m) tensor of contexts to a distribution whose `sample()` is (B, d).
        dtype: Of that tensor. The default is that of a module's weights, or else torch's default.

    Examples:
        >>> import torch
        >>> sampler = torch_sampler(lambda z: torch.distributions.Normal(z, 1.0))
        >>> sampler(np.zeros((4, 2)), 10, np.random.default_rng(0)).shape
        (4, 10, 2)
    """
    if not callable(conditional):
        raise DataError("conditional must be a function from contexts to a torch distribution.")

    def sampler(contexts: Array, k: int, rng: np.random.Generator) -> Array:
        import torch

        from lropt_dsl.learning.likelihood import as_input, seeded

        with seeded(rng), torch.no_grad():
            distribution = conditional(as_input(torch.tensor(contexts), conditional, dtype))
            if not hasattr(distribution, "sample"):
                raise DataError(
                    f"conditional returned a {type(distribution).__name__}. Return a torch "
                    "distribution, or pass a function that returns draws as the sampler itself."
                )
            return distribution.sample((k,)).transpose(0, 1).cpu().double().numpy()

    return sampler
