"""The two sides of the training problem, F and H, as differentiable functions of the shapes."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from lropt_dsl.arrays import Array
from lropt_dsl.counterpart.numeric import Point
from lropt_dsl.counterpart.scoring import Scorer, Trial, tail_weights
from lropt_dsl.learning.algebra import Tensors, tensor
from lropt_dsl.learning.layer import Layer
from lropt_dsl.learning.shapes import Shape
from lropt_dsl.learning.sizing import Goal

NO_RISK = -3.0  # Where a piece that cannot be violated counts, in standard deviations.


class Units:
    """Each row's spread under the uncertainty, which puts rows of any units on one scale."""

    def __init__(self, scorer: Scorer, samples: Mapping[Any, Array], goal: Goal) -> None:
        self.scorer, self.shared = scorer, goal.as_written
        self.probe = scorer.probe(samples)
        self.rows: Any = None

    def observe(self, point: Point, errors: Mapping[Any, Array]) -> Array:
        """Follow the spreads at some decisions, and return which of their pieces move at all.

        A piece that does not move cannot be violated. If it is tight, it would pin the CVaR at 0.
        """
        spread, tolerances = self.probe(point, errors)
        moved = spread > tolerances
        typical = (spread * moved).sum(axis=0) / np.maximum(moved.sum(axis=0), 1)
        rows = np.zeros(self.scorer.rows)
        np.maximum.at(rows, self.scorer.parent, typical)
        if self.shared:
            rows[:] = rows.max()
        # A row that has not moved yet takes its first spread as soon as it has one.
        old = np.full(len(rows), np.inf) if self.rows is None else self.rows
        followed = np.where(np.isinf(old), rows, np.maximum(0.8 * old + 0.2 * rows, rows / 2))
        self.rows = np.where(rows > 0, followed, old)
        return moved


@dataclass(frozen=True)
class Estimate:
    """F and H on one trial, and the share of its instances that had a solution."""

    cost: torch.Tensor
    risk: torch.Tensor
    solved: float


class Objective:
    """Solves a trial's instances under the current shapes, and scores the decisions."""

    def __init__(
        self, shapes: Mapping[Any, Shape], layer: Layer, scorer: Scorer, units: Units, goal: Goal
    ) -> None:
        self.shapes, self.layer, self.scorer = shapes, layer, scorer
        self.units, self.goal = units, goal

    def __call__(self, trial: Trial) -> Estimate | None:
        """None if no instance has a solution."""
        arrays = {u: shape.arrays(trial.instances) for u, shape in self.shapes.items()}
        solved, decisions = self.layer(arrays, trial.instances)
        if not solved.any():
            return None
        index = np.flatnonzero(solved)
        samples = {u: rows[None] for u, rows in trial.samples.items()}
        if trial.place is not None:
            rows = solved[trial.place]
            index = trial.place[rows]
            decisions = {v: x[(solved.cumsum() - 1)[index]] for v, x in decisions.items()}
            samples = {u: values[rows, None] for u, values in trial.samples.items()}
        instances, scorer = trial.instances.take(index), self.scorer
        numbers = {v: x.detach().numpy() for v, x in decisions.items()}
        moved = self.units.observe(scorer.point(instances, numbers), self.layer.errors(numbers))

        point = scorer.point(instances, decisions, Tensors())
        values = point.values(scorer.pieces, {u: tensor(rows) for u, rows in samples.items()})
        scaled = (values - self.goal.kappa) / tensor(self.units.rows[scorer.parent])
        counted = torch.from_numpy(moved[:, None]) & scaled.isfinite()
        risk = cvar(torch.where(counted, scaled, NO_RISK).max(dim=-1).values, self.goal.level)
        if self.goal.realized:
            costs, weight = scorer.realized(point, values), self.goal.risk_weight
            cost = (1 - weight) * costs.mean() + weight * cvar(costs, self.goal.eta)
        else:
            cost = point.certain(scorer.cost).mean()
        return Estimate(cost, risk, float(solved.mean()))


def cvar(values: torch.Tensor, share: float) -> torch.Tensor:
    """The mean of the largest `share` of the values. It needs no auxiliary variable."""
    weights = tensor(tail_weights(values.numel(), share))
    return values.flatten().topk(len(weights)).values @ weights
