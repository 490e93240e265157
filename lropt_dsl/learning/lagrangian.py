"""The stochastic augmented Lagrangian method of Wang, Becker, Van Parys and Stellato."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch

from lropt_dsl.counterpart.scoring import Trial
from lropt_dsl.learning.objective import Objective
from lropt_dsl.quiet import quiet

PENALTY = 3.0  # mu, as a multiple of the multiplier.
MEMORY = (0.7, 0.95)  # Of Adam's two moments. Longer ones overshoot the penalty's narrow valley.
INNER_STEPS = 10  # Between updates of the multiplier.


@dataclass(frozen=True)
class Step:
    """One step of training, as it appears in `TrainResult.history`.

    Attributes:
        step: Its number, from 0.
        objective: The objective on this step's instances.
        cvar: The CVaR less kappa, in standard deviations of the rows. Training drives it to 0.
        multiplier: The Lagrange multiplier, in units where it starts at 1.
        solved: The share of this step's instances that had a solution.
    """

    step: int
    objective: float
    cvar: float
    multiplier: float
    solved: float


def descend(
    objective: Objective, draw: Callable[[], Trial], unit: float, steps: int
) -> Iterator[Step]:
    """Minimize F / `unit` subject to H = 0, moving the objective's shapes in place."""
    shapes = objective.shapes.values()
    groups = [dict(group) for shape in shapes for group in shape.groups]
    tensors = [value for group in groups for value in group["params"]]
    optimizer = torch.optim.Adam(groups, betas=MEMORY, fused=True)
    rates = [group["lr"] for group in groups]
    multiplier, risks, feasible = 1.0, [], snapshot(tensors)
    for step in range(steps):
        estimate = objective(draw())
        if estimate is None:  # The last step left the feasible sizes.
            restore(tensors, feasible)
            shrink([size for shape in shapes for size in shape.sizes], 0.02)
            feasible = snapshot(tensors)
            yield Step(step, np.nan, np.nan, multiplier, 0.0)
            continue
        feasible = snapshot(tensors)
        F, H = estimate.cost / unit, estimate.risk
        # The penalty follows the multiplier, so the problem is as well scaled late as at the start.
        penalty = PENALTY * multiplier
        lagrangian = F + multiplier * H + penalty / 2 * H**2
        for group, rate in zip(optimizer.param_groups, rates, strict=True):
            group["lr"] = rate * (1 + np.cos(np.pi * step / steps)) / 2
        if differentiate(lagrangian / multiplier, tensors):
            optimizer.step()
            risks.append(H.item())
        if estimate.solved < 1 - objective.goal.eta / 2:
            shrink([size for shape in shapes for size in shape.sizes], 0.02 * (1 - estimate.solved))
        if len(risks) == INNER_STEPS:
            multiplier, risks = multiplier + penalty * float(np.clip(np.mean(risks), -0.2, 0.4)), []
        cost = objective.scorer.model.sense * estimate.cost.item()
        yield Step(step, cost, H.item(), multiplier, estimate.solved)


def differentiate(loss: torch.Tensor, tensors: list[torch.Tensor]) -> bool:
    """Set the tensors' gradients, and say whether they can be used."""
    if not (loss.isfinite() and loss.requires_grad):
        return False
    try:
        with quiet():
            gradients = torch.autograd.grad(loss, tensors, allow_unused=True)
    except BaseException as error:  # Moreau panics on a NaN, and a panic is not an Exception.
        if type(error).__name__ != "PanicException":
            raise
        return False
    for value, gradient in zip(tensors, gradients, strict=True):
        value.grad = gradient
    # A degenerate solution has a huge derivative, which would stall Adam for many steps.
    return bool(torch.nn.utils.clip_grad_norm_(tensors, 20.0).isfinite())


def snapshot(tensors: list[torch.Tensor]) -> list[torch.Tensor]:
    return [value.detach().clone() for value in tensors]


def restore(tensors: list[torch.Tensor], saved: list[torch.Tensor]) -> None:
    for value, old in zip(tensors, saved, strict=True):
        value.detach().copy_(old)


def shrink(sizes: list[torch.Tensor], by: float) -> None:
    for size in sizes:
        size.detach().sub_(by)
