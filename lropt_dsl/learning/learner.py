"""One run of the augmented Lagrangian, from the standard sets to learned ones."""

import time
from dataclasses import dataclass, replace

import numpy as np
import torch
from tqdm.auto import tqdm

from lropt_dsl.calibration.splits import Split
from lropt_dsl.counterpart import parallel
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

BATCH, PAIRED_BATCH = 8, 96  # Instances solved in a step.
VALUES = 2_000_000  # The most values of pieces and entries that a step scores.
CHECK_EVERY, PATIENCE = 15, 3  # Steps between validations; bad ones in a row that end a run.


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

    def runs(self) -> list[tuple[Regions, list[Step]]]:
        """The learned sets and the steps of each restart, side by side if `n_jobs` allows."""
        options = self.options
        n_jobs = options.n_jobs if options.callback is None else 1  # Or it would act on a copy.
        alone = parallel.workers(n_jobs) == 1 or not options.restarts
        learner = replace(self, options=replace(options, progress=options.progress and alone))
        return parallel.mapped(learner._run, range(options.restarts + 1), self.scorer.model, n_jobs)

    def _run(self, restart: int) -> tuple[Regions, list[Step]]:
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
            regions[u] = first.region(shape.start, 0)
            live[u] = list(shape.arrays(first))
        counterpart = Counterpart(self.scorer.model, regions, live, self.approximate)
        layer = Layer(counterpart, first, self.options.backend)
        units = Units(self.scorer, example.samples, self.options.goal)
        return Objective(shapes, layer, self.scorer, units, self.options.goal)

    def _descend(self, objective: Objective, rng: np.random.Generator) -> list[Step]:
        """Take steps. If the shapes clearly overfit, stop and go back to where they did best."""
        options, history = self.options, []
        tensors = [t for s in objective.shapes.values() for g in s.groups for t in g["params"]]
        checks: list[tuple[float, float, list[torch.Tensor]]] = []
        steps = lagrangian.descend(objective, lambda: self._draw(rng), self.unit, options.steps)
        hidden = None if options.progress else True
        with tqdm(steps, "train", options.steps, leave=False, delay=2, disable=hidden) as bar:
            for step in bar:
                history.append(step)
                if options.callback is not None and options.callback(step) is True:
                    break
                if time.time() > self.deadline:
                    break
                if self.validation is not None and len(history) % CHECK_EVERY == 0:
                    checks.append((*self._check(objective), lagrangian.snapshot(tensors)))
                    # About the cost after resizing to meet the constraint, in units of the CVaR.
                    merits = np.array([cost / step.multiplier + risk for cost, risk, _ in checks])
                    noise = 1 / np.sqrt(options.goal.level * self.validation.rows)
                    if merits[-PATIENCE:].min() > merits.min() + noise / 2:
                        lagrangian.restore(tensors, checks[merits.argmin()][2])
                        break
        return history

    def _check(self, objective: Objective) -> tuple[float, float]:
        """F and H on the validation rows. Instances without a solution count as risk."""
        assert self.validation is not None
        with torch.no_grad():
            estimate = objective(self.validation)
        if estimate is None:
            return np.inf, np.inf
        unsolved = (1 - estimate.solved) / self.options.eta
        return float(estimate.cost / self.unit), float(estimate.risk + unsolved)
