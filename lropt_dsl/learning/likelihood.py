"""Maximum likelihood with early stopping, for every model that is fitted to contexts."""

import contextlib
import copy
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from lropt_dsl.arrays import Array
from lropt_dsl.learning.algebra import tensor
from lropt_dsl.sets.scale import spread

BATCH, STEPS = 256, 4000
CHECK_EVERY = 20  # Steps between validations.
PATIENCE, SLOWDOWNS = 6, 2  # Validations without progress before the rate falls; how often it may.
PROGRESS = 2e-3  # The least gain in log likelihood per row that counts.
FEWEST_ROWS, VALIDATED_SHARE, MOST_VALIDATED = 25, 0.2, 1000


@dataclass(frozen=True)
class Rows:
    """The row numbers that fit a model, and those that stop the fit and choose among models."""

    training: Array
    validation: Array  # Empty if there are too few rows to spare any.

    @classmethod
    def of(cls, count: int, rng: np.random.Generator) -> Self:
        held = min(int(VALIDATED_SHARE * count), MOST_VALIDATED) if count >= FEWEST_ROWS else 0
        order = rng.permutation(count)
        return cls(order[held:], order[:held])

    @property
    def judging(self) -> Array:
        """The rows on which a fit is measured."""
        return self.validation if len(self.validation) else self.training


class Standard(nn.Module):
    """Brings each column to mean 0 and variance 1. A constant column becomes 0."""

    mean: Tensor
    spread: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(size, dtype=torch.float64))
        self.register_buffer("spread", torch.ones(size, dtype=torch.float64))

    def observe(self, rows: Array) -> None:
        deviation = spread(rows)
        mean = np.where(deviation > 0, rows.mean(axis=0), rows[0])
        real = deviation > 1e-14 * abs(mean)  # Anything less is rounding.
        self.mean, self.spread = tensor(mean), tensor(deviation * real)

    def forward(self, rows: Tensor) -> Tensor:
        return (rows - self.mean) / torch.where(self.spread > 0, self.spread, torch.inf)

    def undo(self, rows: Tensor) -> Tensor:
        return self.mean + self.spread * rows


@contextlib.contextmanager
def seeded(rng: np.random.Generator) -> Iterator[None]:
    """Seed torch's generator, which its layers and distributions insist on, and then restore it."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(int(rng.integers(2**63)))
        yield


def as_input(contexts: Tensor, module: Any, dtype: Any = None) -> Tensor:
    """Contexts in the precision, and on the device, of a user's module or function."""
    own = [*module.parameters(), *module.buffers()] if isinstance(module, nn.Module) else []
    like = next((each for each in own if each.is_floating_point()), torch.zeros(()))
    return contexts.to(like.device, dtype or like.dtype)


def learnable(module: nn.Module) -> list[nn.Parameter]:
    return [value for value in module.parameters() if value.requires_grad]


def maximize_likelihood(
    module: nn.Module,
    loss: Callable[[Any, Array], Tensor],
    rows: Rows,
    rng: np.random.Generator,
    rate: float = 0.01,
    steps: int = STEPS,
) -> float:
    """Move a module to the weights that do best on the validation rows, and return that loss.

    `loss(module, row numbers)` is the mean negative log likelihood. The candidates are the
    starting weights, and a running average of Adam's iterates, which has less of their noise.
    """

    def judge(candidate: nn.Module) -> float:
        with torch.no_grad():
            return float(loss(candidate, rows.judging).nan_to_num(np.inf, np.inf))

    best = judge(module)
    if not (learnable(module) and len(rows.validation)):
        return best
    moving, average = copy.deepcopy(module), copy.deepcopy(module)
    weights, means = learnable(moving), learnable(average)
    optimizer = torch.optim.AdamW(weights, rate, betas=(0.9, 0.99), fused=True)
    mark, waited, slowed = best, 0, 0
    for step in range(1, steps + 1):
        batch = rng.choice(rows.training, min(BATCH, len(rows.training)), replace=False)
        optimizer.zero_grad()
        with torch.enable_grad():
            value = loss(moving, batch)
        if not value.requires_grad:
            break
        value.backward()
        if nn.utils.clip_grad_norm_(weights, 5.0, foreach=True).isfinite():
            optimizer.step()
        for mean, weight in zip(means, weights, strict=True):
            mean.detach().lerp_(weight.detach(), max(0.03, 4 / (step + 3)))
        if step % CHECK_EVERY and step not in (5, 10):  # A few rows are overfitted that quickly.
            continue
        if (current := judge(average)) < best:
            best = current
            module.load_state_dict(average.state_dict())
        mark, waited = (best, 0) if best < mark - PROGRESS else (mark, waited + 1)
        if waited == PATIENCE:
            if slowed == SLOWDOWNS:
                break
            moving.load_state_dict(module.state_dict())
            optimizer.param_groups[0]["lr"] /= 3
            waited, slowed = 0, slowed + 1
    return best
