"""`train()` from end to end: fit, learn, choose, certify. It changes nothing in the model."""

import sys
import time
from functools import cached_property
from typing import Any

import numpy as np

from lropt_dsl.calibration.certificate import Certificate, allowed_violations, last_passing
from lropt_dsl.calibration.splits import split_rows
from lropt_dsl.counterpart.batch import Batch
from lropt_dsl.counterpart.dualize import Regions
from lropt_dsl.counterpart.model import Model
from lropt_dsl.counterpart.scoring import Scorer, Trial
from lropt_dsl.errors import DataError, TrainingError
from lropt_dsl.learning.history import History
from lropt_dsl.learning.layer import NotDifferentiableError
from lropt_dsl.learning.learner import Learner
from lropt_dsl.learning.objective import Units
from lropt_dsl.learning.options import Options
from lropt_dsl.learning.result import TrainResult
from lropt_dsl.learning.selection import choose
from lropt_dsl.learning.shapes import has_shape
from lropt_dsl.learning.sizing import Curve, resized
from lropt_dsl.modeling.uncertain import Origin

SOLVES, PAIRED_SOLVES = 16, 400  # Instances solved for each size that is tried.
HELD_OUT, PAIRED_HELD_OUT = 50_000, 1500  # The most rows to validate on, and to certify on.


class Training:
    """One call of `train()`."""

    def __init__(self, model: Model, options: Options, approximate: bool) -> None:
        self.began = time.time()
        self.model, self.options, self.approximate = model, options, approximate
        self.history, self.scorer = History(model), Scorer(model)
        self.rng = np.random.default_rng([options.seed, 0])
        self.cheap = self.history.instances <= 4 * SOLVES  # Otherwise each row costs a solve.
        most = HELD_OUT if self.cheap else PAIRED_HELD_OUT
        eta, beta, holdout = options.eta, options.beta, options.holdout
        spent = np.any([u.spent() for u in model.uncertain], axis=0)
        self.split = split_rows(spent, eta, beta, holdout, most, self.rng)
        self.seen = np.concatenate([self.split.training, self.split.validation])
        self.trial = self._trial(self.seen[: 2 * HELD_OUT])
        self.steps: list[Any] = []

    def _trial(self, rows: np.ndarray) -> Trial:
        own = max(PAIRED_SOLVES, int(20 / self.options.eta))
        return self.history.trial(rows, SOLVES, own, self.rng)

    def _curve(self, sets: Regions) -> Curve:
        batch = Batch(self.model, self.approximate)
        return Curve(sets, batch, self.scorer, self.trial, self.options.goal)

    def _standard(self, rows: np.ndarray) -> Curve:
        """The declared sets, completed from some rows, with CVXPY parameters at their values."""
        rows, seed = np.sort(rows), self.options.seed
        sets = {u: u.fitted(rows, seed).pinned() for u in self.model.uncertain}
        if not any(each.size_fields for each in sets.values()):
            raise DataError("No set in the model has a size to train. Use a set with a radius.")
        return self._curve(sets)

    def run(self) -> tuple[TrainResult, Batch]:
        """The result, and the compiled model for its sets."""
        options, split = self.options, self.split
        learns = options.learn == "shape"
        standard = self._standard(split.training if learns else self.seen)
        chosen, reason = standard, 'learn="size"'
        self._check_solvable(standard)
        if learns:
            chosen, reason = self._learn(standard)
            if not any(each.contexts for each in standard.sets.values()):
                refitted = self._standard(self.seen)  # The validation rows are free again.
                chosen, standard = refitted if chosen is standard else chosen, refitted
        held = self.history.pairs(split.certificate, self.rng) if len(split.certificate) else None
        learned = chosen is not standard
        if held is None:  # The promise is then about every row and every instance.
            whole = self.history.trial(self.seen, sys.maxsize, sys.maxsize, self.rng)
            chosen, standard = chosen.on(whole), standard.on(whole)
        size, certificate = self._size(chosen, held)
        objective = standard_objective = self._objective(chosen, size)
        standard_sets = resized(chosen.sets, size)
        if learned:
            try:  # For the report alone: the choice was made before the held-out rows were seen.
                other = self._size(standard, held)[0]
                standard_objective = self._objective(standard, other)
                standard_sets = resized(standard.sets, other)
            except TrainingError:
                standard_objective, standard_sets = np.nan, {}
        sets = {
            u: each._with(origin=Origin(u.observations, u.declared, np.sort(split.certificate)))
            for u, each in resized(chosen.sets, size).items()
        }
        rows = {use: len(numbers) for use, numbers in vars(split).items()}
        result = TrainResult(
            float(objective),
            float(standard_objective),
            learned,
            reason,
            sets,
            dict(standard_sets),
            rows,
            self.steps,
            time.time() - self.began,
            options.eta,
            options.kappa,
            certificate,
        )
        return result, chosen.batch

    def _objective(self, curve: Curve, size: float) -> float:
        """The objective to report, over more instances than a search can afford."""
        sampled = (
            curve.trial.instances.count < self.history.family.count and not self.history.paired
        )
        return self.model.sense * (curve.on(self._wide) if sampled else curve)(size).cost

    @cached_property
    def _wide(self) -> Trial:
        return self.history.trial(self.seen[:5000], PAIRED_SOLVES, PAIRED_SOLVES, self.rng)

    def _check_solvable(self, curve: Curve) -> None:
        outcome = curve(curve.size_for_violation(self.options.eta, 0.5))
        if any(np.isfinite(each.cost) for each in curve.outcomes.values()):
            return
        if curve.refusal is not None:
            raise curve.refusal
        if outcome.unbounded > outcome.infeasible:
            raise TrainingError(
                "The model is unbounded at every size of the set. Bound the decisions."
            )
        statuses = curve.solutions(min(curve.outcomes)).statuses
        if not any(status.startswith("infeasible") for status in statuses):
            raise TrainingError(
                "The solver failed at every size of the set. Rescale the model's units."
            )
        equality = any(statement.equality for statement in self.model.statements)
        raise TrainingError(
            "The model is infeasible at every size of the set, down to almost a single point. "
            + ("An uncertain equality needs a DecisionRule. " if equality else "")
            + "Check that it is feasible when the uncertain parameters are at their mean."
        )

    def _measure_risk(self, curve: Curve) -> float:
        """Fix the units in which a curve's CVaR is taken, and return the size that meets it."""
        curve.size_for_violation(self.options.eta, 0.5)
        size = min(
            curve.outcomes,
            key=lambda s: (np.isnan(curve(s).cost), abs(curve(s).violation - self.options.eta)),
        )
        solutions = curve.solutions(size)
        solved, trial = np.flatnonzero(solutions.solved), curve.trial
        units = Units(self.scorer, trial.samples, self.options.goal)
        if not len(solved):
            raise TrainingError("The learned set has no solution at any size. Pass learn='size'.")
        part = solutions.take(solved)
        units.observe(self.scorer.point(trial.instances.take(solved), part.decisions), part.errors)
        curve.measure_risk(units.rows)
        return curve.size_for_risk(0.05 if self.options.beta else 1e-4)

    def _learn(self, standard: Curve) -> tuple[Curve, str]:
        """The best shape; and if that is the standard one, why."""
        options, rows = self.options, self.split.validation
        if options.beta is not None and len(rows) * options.eta < 1:
            return standard, "too few rows are left to compare shapes on"
        if not any(map(has_shape, standard.sets.values())):
            return standard, "this kind of set has only a size to learn"
        size = self._measure_risk(standard)
        unit = self._unit(standard, size)
        if not unit > 0:
            return standard, "the size of the set does not trade cost against risk"
        validation = self._trial(rows) if len(rows) else None
        deadline = self.began + (np.inf if options.time_limit is None else options.time_limit)
        start = resized(standard.sets, size)
        learner = Learner(
            start,
            unit,
            self.scorer,
            self.history,
            self.split,
            validation,
            options,
            self.approximate,
            deadline,
        )
        try:
            runs = learner.runs()
        except NotDifferentiableError as error:
            return standard, str(error)
        curves = [standard, *(self._curve(sets) for sets, _ in runs)]
        if validation is None:
            best = 1 + int(np.argmin([self._cost_at_threshold(curve) for curve in curves[1:]]))
        else:
            rungs = 16 if self.cheap else 8
            # The fewer tail rows there are for each entry, the likelier a gain is mere noise.
            entries = sum(u.size for u in self.model.uncertain)
            margin = min(1, 3 * entries / (options.goal.level * len(self.split.training)))
            best = choose(
                [curve.on(validation) for curve in curves], options.eta, rungs, margin, self.rng
            )
        self.steps = runs[max(best - 1, 0)][1]
        return curves[best], "" if best else "no learned shape beat it on the validation rows"

    def _cost_at_threshold(self, curve: Curve) -> float:
        return float(np.nan_to_num(curve(self._measure_risk(curve)).cost, nan=np.inf))

    def _unit(self, curve: Curve, size: float) -> float:
        """The cost of one unit of CVaR, so that the multiplier starts near 1."""
        for factor in (0.8, 0.4, 0.1, 1.25, 2.5):
            here, there = curve(size), curve(size * factor)
            cost, risk = abs(here.promised - there.promised), abs(here.risk - there.risk)
            if cost > 1e-7 * abs(here.promised) and risk > 1e-3:
                return cost / risk
        return np.nan

    def _size(self, curve: Curve, held: Trial | None) -> tuple[float, Certificate | None]:
        """The final size: certified on any held-out rows, or else set by the CVaR."""
        eta, beta = self.options.eta, self.options.beta
        if held is None or beta is None:
            size = self._measure_risk(curve)
            if not curve(size).risk <= 1e-6 or curve(size).unbounded:
                raise TrainingError(
                    f"No feasible size of the set brings the CVaR at eta={eta:g} down to "
                    f"kappa={self.options.kappa:g}. Raise kappa or eta, or loosen the constraints."
                )
            return size, None
        sizes, test = curve.ladder(eta, 24 if self.cheap else 14), curve.on(held)

        def violations(size: float) -> int:
            return round(test(size).violation * held.rows)

        passed = last_passing(sizes, violations, held.rows, eta, beta)
        if passed is None:
            raise TrainingError(
                f"Even the safest size of the set failed on {violations(sizes[0])} of {held.rows} "
                f"held-out rows ({test(sizes[0]).infeasible:.0%} had no solution), and eta={eta:g} "
                f"allows {allowed_violations(held.rows, eta, beta)}. The model may have no "
                "decision that safe. Raise eta, loosen the constraints, or give more rows."
            )
        return passed
