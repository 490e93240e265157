"""Several runs of the learner."""

from lropt_dsl.counterpart.dualize import Regions
from lropt_dsl.learning.lagrangian import Step
from lropt_dsl.learning.learner import Learner


def run_restarts(learner: Learner) -> list[tuple[Regions, list[Step]]]:
    """The learned sets and the steps of each run."""
    return [learner.run(restart) for restart in range(learner.options.restarts + 1)]
