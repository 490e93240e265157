"""One run of the augmented Lagrangian, from the standard sets to learned ones."""

import time
from dataclasses import dataclass

import numpy as np
import torch
from tqdm.auto import tqdm

from lropt_dsl.counterpart.build import Counterpart
from lropt_dsl.counterpart.dualize import Regions
from lropt_dsl.counterpart.scoring import Scorer, Trial
from lropt_dsl.learning import lagrangian
from lropt_dsl.learning.history import History
from lropt_dsl.learning.lagrangian import Step
from lropt_dsl.learning.layer import Layer
from lropt_dsl.learning.objective import Objective, Units
from lropt_dsl.learning.options import Options
from lropt_dsl.learning.shapes import shape_of
from lropt_dsl.calibration.splits import Split

BATCH, PAIRED_BATCH = 8, 96  # Instances solved in a step.
VALUES = 2_000_000  # The most values of pieces and entries that a step scores.
CHECK_EVERY, PATIENCE = 10, 5  # Steps between validations, and validations without progress.


@dataclass(frozen=True)
class Learner:
    """Everything that a run needs."""

    start: Regions  # Sized to meet the CVaR constraint.
    unit: float  # What one standard deviation of CVaR costs at the start.
    scorer: Scorer
    history: History
    split: Split
    validation: Trial | None
    options: Options
    approximate: bool
    deadline: float  # By `time.time()`.

    def run(self, restart: int) -> tuple[Regions, list[Step]]:
        """Learn from the standard sets, which every restart but the first perturbs."""
        rng = np.random.default_rng([self.options.seed, 1, restart])
        shapes = {u: shape_of(each) for u, each in self.start.items()}
        groups = [group for shape in shapes.values() for group in shape.groups]
        for group in groups if restart else ():
            for value in group["params"]:
                value.detach().add_(
                    torch.from_numpy(10 * group["lr"] * rng.normal(size=(1, *value.shape)))[0]
                )
        with torch.enable_grad():
            steps = self._descend(self._objective(shapes, self._draw(rng)), rng)
        return {u: shape.result() for u, shape in shapes.items()}, steps

    def _draw(self, rng: np.random.Generator) -> Trial:
        rows, plan = self.split.training, self.scorer.evaluator.plan(self.scorer.pieces)
        each = min(BATCH, self.history.family.count) * plan.size + plan.width
        most = max(1000, min(VALUES // each, 20_000), int(50 / self.options.eta))
        rows = rng.choice(rows, most, replace=False) if len(rows) > most else rows
        return self.history.trial(rows, BATCH, max(PAIRED_BATCH, int(4 / self.options.eta)), rng)

    def _objective(self, shapes: dict, example: Trial) -> Objective:
        first = example.instances.take(np.arange(1))
        regions, live = {}, {}
        for u, shape in shapes.items():
            predicted = first.predictions(shape.start)
            regions[u] = shape.start.at({name: rows[0] for name, rows in predicted.items()})
            live[u] = list(shape.arrays(first))
        counterpart = Counterpart(self.scorer.model, regions, live, self.approximate)
        layer = Layer(counterpart, first, self.options.backend)
        units = Units(self.scorer, example.samples)
        return Objective(shapes, layer, self.scorer, units, self.options.goal)

    def _descend(self, objective: Objective, rng: np.random.Generator) -> list[Step]:
        """Take steps, and leave the shapes where they did best on the validation rows."""
        options, history = self.options, []
        tensors = [t for s in objective.shapes.values() for g in s.groups for t in g["params"]]
        best, best_step, kept = np.inf, 0, None
        steps = lagrangian.descend(objective, lambda: self._draw(rng), self.unit, options.steps)
        bar = tqdm(
            steps,
            "train",
            options.steps,
            False,
            delay=2,
            disable=None if options.progress else True,
        )
        with bar:
            for step in bar:
                history.append(step)
                stop = options.callback is not None and options.callback(step) is True
                stop = stop or time.time() > self.deadline or len(history) == options.steps
                if self.validation is not None and (stop or len(history) % CHECK_EVERY == 0):
                    if (merit := self._merit(objective, step.multiplier)) < best:
                        best, best_step, kept = merit, step.step, lagrangian.snapshot(tensors)
                    stop = stop or step.step - best_step >= PATIENCE * CHECK_EVERY
                if stop:
                    break
        if kept is not None:
            lagrangian.restore(tensors, kept)
        return history

    def _merit(self, objective: Objective, multiplier: float) -> float:
        """About the cost after resizing to meet the constraint on the validation rows."""
        assert self.validation is not None
        with torch.no_grad():
            estimate = objective(self.validation)
        if estimate is None:
            return np.inf
        unsolved = (1 - estimate.solved) / self.options.eta
        return float(estimate.cost / self.unit + max(multiplier, 0) * estimate.risk + unsolved)
