"""How contextual sets are learned, from their fit by likelihood.

A paired context is scored against its own row alone, so each solve buys one sample. Most of the
learning is therefore in a few numbers that all contexts share.
"""

import copy
from dataclasses import replace
from typing import Any

import numpy as np

from lropt_dsl.counterpart.instances import Instances
from lropt_dsl.learning.algebra import tensor
from lropt_dsl.learning.likelihood import learnable
from lropt_dsl.learning.shapes import (
    SHIFT_RATE,
    STRETCH_RATE,
    BallShape,
    Shape,
    Tensors,
    frozen,
    shape_of,
)
from lropt_dsl.sets.base import UncertaintySet
from lropt_dsl.sets.contextual import Contextual

TUNING_RATE = 0.002  # For a predictor's weights, as a share of their size.


class ForecastShape(Shape):
    """A shift and a stretch in each context's own coordinates, and the predictor's weights."""

    def __init__(self, start: Any) -> None:
        super().__init__(start)
        self.context, self.radius = start.context, start.radius
        self.model = replace(start.model, forecast=copy.deepcopy(start.model.forecast))
        forecast = self.model.forecast
        rank = len(forecast.stretch) if forecast.stretch.ndim == 2 else 1
        if "center" in self.model.names:
            self._learn(forecast.shift, SHIFT_RATE)
        if "scale" in self.model.names:
            self._learn(forecast.stretch, STRETCH_RATE / 2 / np.sqrt(rank))
        for weight in learnable(forecast):
            if weight.numel():
                self._learn(weight, TUNING_RATE * float(weight.detach().square().mean().sqrt()))

    def _learn(self, value: Any, rate: float) -> None:
        self.groups.append({"params": [value.requires_grad_()], "lr": rate})

    def arrays(self, instances: Instances) -> Tensors:
        contexts = instances.value(self.context).reshape(-1, self.context.size)
        radius = self.radius * self.sizes[0].exp()
        return {**self.model.tensors(tensor(contexts)), "radius": radius[None]}

    def result(self) -> UncertaintySet:
        forecast = copy.deepcopy(self.model.forecast)
        forecast.zero_grad()
        forecast.shift, forecast.stretch = forecast.shift.detach(), forecast.stretch.detach()
        sized = self.start.scaled(float(self.sizes[0].detach().exp()))
        return sized._with(model=replace(self.model, forecast=forecast))


class UnionShape(Shape):
    """The balls' shared metric and radius. Their centers stay where they are drawn."""

    def __init__(self, start: Any) -> None:
        self.ball = BallShape(start.body, "centers")
        self.start = start._with(body=self.ball.start)
        self.groups = [g for g in self.ball.groups if g["params"][0] is not self.ball.shift]
        self.sizes = self.ball.sizes

    def arrays(self, instances: Instances) -> Tensors:
        centers = tensor(instances.predictions(self.start)["centers"])
        return self.ball.arrays(instances) | {"centers": centers}

    def result(self) -> UncertaintySet:
        arrays = self.ball.arrays(Instances({}, 1))
        return self.start.replace({name: frozen(arrays[name][0]) for name in ("scale", "radius")})


@shape_of.register(Contextual)
def _contextual_shape(start: Contextual) -> Shape:
    return UnionShape(start) if "centers" in start.model.names else ForecastShape(start)
