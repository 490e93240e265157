"""The worst case of a concave torch function over balls, and its gradient in the decision."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from lropt_dsl.arrays import Array, Shape
from lropt_dsl.errors import DataError, ModelError
from lropt_dsl.sets.ball import Ball

ROUNDING = 1e-5  # Relative. It allows for a cost that computes in single precision.


@dataclass(frozen=True)
class Probe:
    """The cost at a decision and at `point = center + stretch z`."""

    z: Array
    point: Array
    value: float
    slope: Array  # In the decision.
    ascent: Array  # In z.
    corner: Array  # The z at which the tangent plane is highest.
    magnitude: float  # Of the terms that make up the value.

    @property
    def ceiling(self) -> float:
        """By concavity, no point of the ball costs more."""
        return self.value + max(float(self.ascent @ (self.corner - self.z)), 0.0)


class Adversary:
    """Maximizes `cost(x, u)` over u in each ball, starting from where it last stopped."""

    def __init__(self, cost: Callable[..., Any], shape: Shape, balls: list[Ball]) -> None:
        self.cost, self.shape, self.balls = cost, shape, balls
        self.maps = [(ball.middle(), m := ball.stretch(), m.T.tocsr()) for ball in balls]
        self.places = [np.zeros(stretch.shape[1]) for _, stretch, _ in self.maps]
        self.reaches = np.full(len(balls), np.inf)  # Inverse curvatures, by Barzilai and Borwein.

    def worst(self, x: Array, climbs: int = 5, tolerance: float = 1e-4) -> tuple[Probe, float]:
        """The worst point found, and a bound on the worst case.

        By Danskin's theorem the point's `slope` is a subgradient of the worst case. Only a ball
        that may still hold the maximum is climbed.
        """
        probes = [self._probe(k, x, z) for k, z in enumerate(self.places)]
        ceilings = np.array([probe.ceiling for probe in probes])
        for _ in range(climbs * len(probes)):
            k, top = int(ceilings.argmax()), max(probes, key=lambda probe: probe.value)
            if ceilings[k] - top.value <= tolerance * abs(top.ascent).sum():
                break
            higher = self._climb(k, x, probes[k])
            if higher is probes[k]:
                break
            probes[k], ceilings[k] = higher, min(ceilings[k], higher.ceiling)
        self.places = [probe.z for probe in probes]
        return max(probes, key=lambda probe: probe.value), float(ceilings.max())

    def _climb(self, k: int, x: Array, start: Probe) -> Probe:
        """One step of ascent. For a cost affine in u, it lands on the ball's maximum."""
        target = start.corner
        if np.isfinite(self.reaches[k]):
            nearest = _project(self.balls[k], start.z + self.reaches[k] * start.ascent)
            target = target if nearest is None else nearest
        move = target - start.z
        for _ in range(20):
            if (rise := start.ascent @ move) <= 0:
                break
            end = self._probe(k, x, start.z + move)
            if end.value > start.value + rise + ROUNDING * (start.magnitude + end.magnitude):
                raise ModelError(
                    "cost is not concave in the uncertain parameter, so its worst case cannot be "
                    "found by ascent. For a convex cost, write it in CVXPY and use RobustProblem."
                )
            bend = rise - end.ascent @ move
            self.reaches[k] = move @ move / bend if bend > 1e-9 * rise else np.inf
            if end.value >= start.value + rise / 4 or bend <= rise:
                return end
            move = move * np.clip(rise / bend, 0.1, 0.9)
        self.reaches[k] = np.inf
        return start

    def _probe(self, k: int, x: Array, z: Array) -> Probe:
        (center, stretch, transpose), ball = self.maps[k], self.balls[k]
        point = center + stretch @ z
        pairs = ((x, self.shape), (point, ball.shape))
        inputs = [torch.tensor(v.reshape(shape), requires_grad=True) for v, shape in pairs]
        with torch.enable_grad():
            cost = self.cost(*inputs)
        if not (isinstance(cost, torch.Tensor) and cost.numel() == 1 and cost.requires_grad):
            raise DataError(
                "cost must return one number as a torch tensor, computed from its two arguments "
                f"by torch operations; got {cost!r}."
            )
        gradients = torch.autograd.grad(cost, inputs, materialize_grads=True)
        value, (slope, pull) = cost.item(), (g.numpy().ravel() for g in gradients)
        magnitude = abs(value) + abs(slope) @ abs(x) + abs(pull) @ abs(point)
        if not np.isfinite(magnitude):
            raise DataError(
                "cost or its gradient is NaN or infinite at a feasible decision and a point of the "
                "set. Constrain the decision to where the cost is differentiable."
            )
        ascent = transpose @ pull
        corner = ball.unit_maximizers(ascent[None])[0]
        return Probe(z, point, value, slope, ascent, corner, magnitude)


def _project(ball: Ball, z: Array) -> Array | None:
    """The nearest point of the unit body, where that is simple."""
    p = getattr(ball, "p", None)
    if p == 2:
        return z / max(np.linalg.norm(z), 1.0)
    if p not in (1, np.inf, None):
        return None
    from scipy.optimize import brentq

    def excess(threshold: float) -> float:
        return float(np.clip(abs(z) - threshold, 0, 1).sum() - getattr(ball, "gamma", p))

    threshold = brentq(excess, 0, abs(z).max()) if excess(0) > 0 else 0
    return np.sign(z) * np.clip(abs(z) - threshold, 0, 1)
