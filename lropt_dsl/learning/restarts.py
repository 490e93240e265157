"""Several runs of the learner, side by side if `n_jobs` allows."""

from dataclasses import replace

from lropt_dsl.counterpart import parallel
from lropt_dsl.counterpart.dualize import Regions
from lropt_dsl.learning.lagrangian import Step
from lropt_dsl.learning.learner import Learner


def run_restarts(learner: Learner) -> list[tuple[Regions, list[Step]]]:
    """The learned sets and the steps of each run. A run's seed depends on its number alone."""
    options = learner.options
    shared = parallel.workers(options.n_jobs) > 1 and options.restarts > 0
    if not shared or options.callback is not None:  # Elsewhere a callback would act on a copy.
        return [learner.run(restart) for restart in range(options.restarts + 1)]
    quiet = replace(learner, options=replace(options, progress=False))
    runs = range(options.restarts + 1)
    return parallel.mapped(quiet.run, runs, learner.scorer.model, options.n_jobs)
