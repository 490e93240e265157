"""The conditions under which a certificate holds."""

from typing import Any

import numpy as np

from lropt_dsl.arrays import dense
from lropt_dsl.calibration.certificate import Certificate
from lropt_dsl.counterpart.model import Model
from lropt_dsl.modeling.context import ContextParameter


class Guarantee:
    """A certificate, with the sets and the values of fixed parameters that it was issued for."""

    def __init__(self, certificate: Certificate | None, model: Model, sets: dict[Any, Any]) -> None:
        self.certificate, self.sets = certificate, dict(sets)
        fixed = (p for p in model.parameters if not isinstance(p, ContextParameter))
        self.values: dict[Any, Any] = {
            p: None if p.value is None else dense(p).copy() for p in fixed
        }

    def changed(self) -> str:
        """What has changed since, in words. Empty if nothing has."""
        for u, installed in self.sets.items():
            if not u.holds(installed):
                return f"the set of {u.name()} changed"
        for parameter, value in self.values.items():
            if parameter.value is None or not np.array_equal(dense(parameter), value):
                return f"the value of {parameter.name()} changed"
        return ""
