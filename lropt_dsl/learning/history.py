"""A model's data, served as trials."""

from typing import Any

import numpy as np

from lropt_dsl.arrays import Array, dense
from lropt_dsl.counterpart.instances import Instances
from lropt_dsl.counterpart.model import Model
from lropt_dsl.counterpart.scoring import Trial
from lropt_dsl.errors import DataError, ModelError
from lropt_dsl.modeling.context import ContextParameter
from lropt_dsl.modeling.data import check_indexes, check_paired


class History:
    """The observations of a model's uncertain and context parameters."""

    def __init__(self, model: Model) -> None:
        if not model.uncertain:
            raise ModelError("The model has no UncertainParameter, so there is no set to train.")
        for u in model.uncertain:
            if u.observations is None:
                raise DataError(
                    f"{u.name()} has no data, so its violations cannot be counted. Give every "
                    "uncertain parameter data=, with one observation per row."
                )
            u.check_no_history()
        contexts = model.contexts()
        for parameter in model.parameters:
            if not isinstance(parameter, ContextParameter):
                dense(parameter)  # It says so if it has no value.
        paired, unpaired = ([z for z in contexts if z.paired is kind] for kind in (True, False))
        observed: list[Any] = [*model.uncertain, *paired]
        check_paired([(leaf.name(), leaf.observations) for leaf in observed])
        self.family = Instances.family({z: z.data for z in unpaired})
        check_indexes([(z.name(), z.observations) for z in unpaired])
        self.samples = {u: u.observations.flat for u in model.uncertain if u.observations}
        self.count = len(self.samples[model.uncertain[0]])
        self.paired = {z: z.data for z in paired}
        self._distinct = Instances(self.paired, self.count).distinct()[0].count

    @property
    def instances(self) -> int:
        """How many different problems there can be to solve."""
        return self._distinct * self.family.count

    def pairs(self, rows: Array, rng: np.random.Generator) -> Trial:
        """Each row with its own context and a random instance, so that the pairs are i.i.d."""
        chosen = rng.integers(self.family.count, size=len(rows))
        values = {z: data[rows] for z, data in self.paired.items()}
        instances = Instances(values | self.family.take(chosen).rows, len(rows))
        return Trial.paired(instances, {u: data[rows] for u, data in self.samples.items()})

    def trial(self, rows: Array, solves: int, own: int, rng: np.random.Generator) -> Trial:
        """As much as a few solves can say about some rows.

        Independent instances each meet every row, and at most `solves` are drawn. A paired context
        meets only its own row, and at most `own` are drawn.
        """
        if self.paired:
            few = self.instances <= own or len(rows) <= own
            return self.pairs(rows if few else rng.choice(rows, own, replace=False), rng)
        family = self.family
        if family.count > solves:
            family = family.take(rng.choice(family.count, solves, replace=False))
        return Trial(family, {u: data[rows] for u, data in self.samples.items()})
