"""Fits contextual sets to data, and restores them from a saved state."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from hashlib import blake2b
from typing import Any

import cvxpy as cp
import numpy as np
import torch
from torch import Tensor, nn

import lropt_dsl.learning.contextual_shapes  # noqa: F401  (whatever is fitted here can be trained)
from lropt_dsl.arrays import Array, Shape, dense, finite, number, whole
from lropt_dsl.calibration.ball_count import COUNTS, inflection, log_volumes
from lropt_dsl.errors import DataError
from lropt_dsl.learning.algebra import tensor
from lropt_dsl.learning.flows import Flow, fit_flow
from lropt_dsl.learning.gaussian import Gaussian
from lropt_dsl.learning.likelihood import Rows, seeded
from lropt_dsl.learning.predictors import Forecast, Given, check_finite, fit_forecast
from lropt_dsl.sets.base import Sample, UncertaintySet
from lropt_dsl.sets.conformal_union import ConformalUnion, Sampler
from lropt_dsl.sets.contextual import Contextual, nearest_scores
from lropt_dsl.sets.scale import check_scale
from lropt_dsl.sets.union_of_balls import UnionOfBalls

NUMBERS = 4_000_000  # The most that are drawn to measure a union, or remembered from a sampler.


@dataclass(frozen=True, eq=False)
class BallModel:
    """Predicts the arrays that a ball omits."""

    forecast: Forecast
    shape: Shape
    names: tuple[str, ...]

    def tensors(self, contexts: Tensor) -> dict[str, Tensor]:
        center, scale = self.forecast(contexts)
        if scale.ndim == 2:
            scale = scale.reshape(-1, *self.shape)
        elif scale.shape[1:] == self.shape:  # A zero column keeps it from reading as entrywise.
            scale = nn.functional.pad(scale, (0, 1))
        arrays = {"center": center.reshape(-1, *self.shape), "scale": scale}
        return {name: arrays[name] for name in self.names}

    def __call__(self, contexts: Array) -> dict[str, Array]:
        with torch.no_grad():
            arrays = self.tensors(tensor(contexts))
        check_finite(tensor(contexts), *arrays.values())
        return {name: array.contiguous().numpy() for name, array in arrays.items()}

    def state(self) -> dict[str, Any]:
        gaussian = self.forecast.gaussian
        design = None if gaussian is None else dict(gaussian.design)
        return {"names": list(self.names), "design": design, "weights": _weights(self.forecast)}


@dataclass(frozen=True, eq=False)
class UnionModel:
    """Draws `k` centers for a context, with a generator that only the seed and the context fix."""

    source: Flow | Sampler
    shape: Shape
    k: int
    seed: int
    drawn: dict[bytes, Array] = field(default_factory=dict)  # Training meets a row many times.
    names: tuple[str, ...] = ("centers",)

    def __reduce__(self) -> tuple[Any, ...]:
        return UnionModel, (self.source, self.shape, self.k, self.seed)

    def __call__(self, contexts: Array) -> dict[str, Array]:
        keys = [blake2b((row + 0.0).astype("<f8").tobytes()).digest() for row in contexts]  # -0 = 0
        known = {key: draws for key in keys if (draws := self.drawn.get(key)) is not None}
        new = {key: row for key, row in zip(keys, contexts, strict=True) if key not in known}
        if new:
            rngs = [np.random.default_rng([self.seed, int.from_bytes(key[:16])]) for key in new]
            fresh = dict(zip(new, self._draw(np.array(list(new.values())), rngs), strict=True))
            known |= fresh
            if (len(self.drawn) + len(fresh)) * (self.k * np.prod(self.shape) + 32) <= NUMBERS:
                self.drawn.update(fresh)
        return {"centers": np.array([known[key] for key in keys]).reshape(-1, self.k, *self.shape)}

    def _draw(self, contexts: Array, rngs: list[np.random.Generator]) -> Any:
        if not isinstance(self.source, Flow):
            return [self._sampled(row, rng) for row, rng in zip(contexts, rngs, strict=True)]
        noise = np.array([rng.normal(size=(self.k, self.source.gaussian.width)) for rng in rngs])
        step = max(1, 50_000 // noise[0].size)
        with torch.no_grad():
            parts = map(self.source, tensor(contexts).split(step), tensor(noise).split(step))
            return finite(torch.cat(list(parts)).numpy(), "The flow's draws for this context")

    def _sampled(self, context: Array, rng: np.random.Generator) -> Array:
        """One call for each context, so that its draws do not depend on the rest of a batch."""
        shown, size = f"(1, {len(context)})", int(np.prod(self.shape))
        draws = self.source(context[None].copy(), self.k, rng)
        draws = draws.detach().cpu().numpy() if isinstance(draws, Tensor) else draws
        if draws is None:
            raise DataError("sampler returned None. Return an array of shape (contexts, k, d).")
        draws = finite(draws, "What sampler returned")
        if draws.shape not in ((1, self.k, size), (1, self.k, *self.shape)):
            raise DataError(
                f"sampler returned shape {draws.shape} for contexts of shape {shown} and "
                f"k={self.k}. Return shape {(1, self.k, size)}: contexts, then draws, then entries."
            )
        return draws.reshape(self.k, size)

    def state(self) -> dict[str, Any]:
        state: dict[str, Any] = {"k": self.k, "seed": self.seed, "design": None, "weights": {}}
        if isinstance(self.source, Flow):
            state |= {"design": dict(self.source.gaussian.design), "weights": _weights(self.source)}
        return state


def fit_contextual(declared: Any, shape: Shape, sample: Sample) -> Contextual:
    """Fit a `ConformalUnion`, or a ball with `context=`, to a sample. It is not yet calibrated."""
    contexts = sample.contexts[declared.context].reshape(-1, declared.context.size)
    rng = np.random.default_rng([sample.seed, 2])
    if isinstance(declared, ConformalUnion):
        return _fit_union(declared, shape, contexts, sample.rows, sample.seed, rng)
    body = _ball(declared, shape)
    center = None if declared.center is None else dense(body.center).ravel()
    forecast = fit_forecast(declared, shape, center, contexts, sample.rows, rng)
    return Contextual(declared, BallModel(forecast, shape, _omitted(declared)), body)


def _ball(declared: Any, shape: Shape) -> Any:
    return declared._with(context=None, predictor=None, origin=None).fit(shape, None)


def _omitted(ball: Any) -> tuple[str, ...]:
    return tuple(name for name in ("center", "scale") if getattr(ball, name) is None)


def _union(declared: ConformalUnion, shape: Shape, k: int, scale: Any = None) -> UncertaintySet:
    return UnionOfBalls(np.zeros((k, *shape)), 1.0, declared.p, scale).fit(shape, None)


def _fit_union(
    declared: ConformalUnion,
    shape: Shape,
    contexts: Array,
    values: Array,
    seed: int,
    rng: np.random.Generator,
) -> Contextual:
    source: Any = declared.sampler
    scale, volumes = declared.scale, None
    if source is None:
        rows = Rows.of(len(values), rng)
        source, judged = fit_flow(contexts, values, rows, rng), rows.judging
    else:
        judged = rng.permutation(len(values))[: 1000 if declared.k == "auto" else 100]
    model = UnionModel(
        source, shape, max(COUNTS) if declared.k == "auto" else int(declared.k), seed
    )
    if not len(judged):
        return Contextual(declared, model, _union(declared, shape, model.k, scale))
    judged = judged[: max(50, NUMBERS // (model.k * values.shape[1]))]
    points = values[judged]
    draws = model(contexts[judged])["centers"].reshape(len(judged), model.k, -1)
    if scale is None and declared.sampler is None:
        errors = abs(points[:, None] - draws).mean(axis=(0, 1))
        if errors.any():
            scale = (errors / np.exp(np.log(errors[errors > 0]).mean())).reshape(shape)
    if declared.k == "auto":
        units = np.broadcast_to(1.0 if scale is None else scale, shape).ravel()
        volumes = log_volumes(points, draws, units, declared.p)
        model = replace(model, k=inflection(volumes), drawn={})
    # The radius starts in the data's units, which is where train() begins to search.
    body = _union(declared, shape, model.k, scale)
    typical = nearest_scores(body, points, draws[:, : model.k]).min(axis=1).mean()
    return Contextual(declared, model, body.scaled(typical if 0 < typical < np.inf else 1), volumes)


def restore_contextual(declared: Any, shape: Shape, state: Mapping[str, Any]) -> Contextual:
    """The fitted set that gave `state`, around the context and code of the set as declared.

    Raises:
        DataError: If the state is damaged, or belongs to a set that was declared otherwise.
    """
    declared = declared.declared if isinstance(declared, Contextual) else declared
    try:
        with seeded(np.random.default_rng(0)):  # Building a layer draws its first weights.
            return _restore(declared, tuple(shape), state)
    except (AttributeError, LookupError, RuntimeError, TypeError, ValueError) as error:
        raise DataError(
            f"The saved state does not fit {declared!r} ({' '.join(str(error).split())}). Declare "
            "the set, its context and any predictor or sampler as they were when it was saved."
        ) from error


def _restore(declared: Any, shape: Shape, state: Mapping[str, Any]) -> Contextual:
    union, saved = isinstance(declared, ConformalUnion), state["model"]
    features, size = declared.context.size, int(np.prod(shape))
    _same("the kind of set", state["kind"], "union" if union else "ball")
    _same("p", state["p"], str(declared.p))
    _same("the shape", tuple(state["shape"]), shape)
    _same("the context's shape", tuple(state["context"]), declared.context.shape)
    gaussian = None
    if saved["design"] is not None:
        if not 0 <= (saved["design"]["rank"] or 0) <= size:
            raise ValueError("its rank is impossible")
        gaussian = Gaussian(features, size, **saved["design"])
    model: Any
    if union:
        k = whole(saved["k"], "k")
        _same("k", k if state["volumes"] is None else "auto", declared.k)
        _same("having a sampler", gaussian is None, declared.sampler is not None)
        source = declared.sampler if gaussian is None else _load(Flow(gaussian), saved["weights"])
        model = UnionModel(source, shape, k, whole(saved["seed"], "seed", 0))
        body = _union(declared, shape, k, declared.scale)
    else:
        _same("what is predicted", tuple(saved["names"]), _omitted(declared))
        given = None if declared.predictor is None else Given(declared.predictor, features, shape)
        forecast = Forecast(given, gaussian, tensor(declared.context.data[:1].reshape(1, -1)))
        model = BallModel(_load(forecast, saved["weights"]), shape, _omitted(declared))
        body = _ball(declared, shape)
    body = _with_saved(body, state["arrays"], union)
    volumes = state["volumes"]
    volumes = None if volumes is None else {int(k): float(volume) for k, volume in volumes}
    return Contextual(declared, model, body, volumes)


def _with_saved(body: Any, saved: Mapping[str, Any], union: bool) -> UncertaintySet:
    """The body with its saved arrays. A ball keeps the numbers that the user gave it."""
    arrays, own = {name: finite(value, name) for name, value in saved.items()}, body.arrays()
    if "radius" in arrays or not isinstance(body.radius, cp.Expression):
        arrays["radius"] = number(arrays["radius"], "radius", 0)
    for name in arrays.keys() - {"radius"}:
        if union and name == "scale":
            check_scale(arrays[name], body.shape)
        elif isinstance(own[name], cp.Expression):
            _same(f"the shape of {name}", arrays[name].shape, own[name].shape)
        elif not np.array_equal(arrays[name], own[name]):
            raise ValueError(f"another {name} was given")
    return body.replace(arrays)


def _same(what: str, saved: Any, declared: Any) -> None:
    if saved != declared:
        raise ValueError(f"{what} was {saved} and is now {declared}")


def _weights(module: nn.Module) -> dict[str, Array]:
    return {name: value.numpy().copy() for name, value in module.state_dict().items()}


def _load(module: Any, weights: Mapping[str, Array]) -> Any:
    tensors = {name: torch.tensor(np.array(value)) for name, value in weights.items()}
    if any(value.isnan().any() for value in tensors.values()):
        raise ValueError("a weight is NaN")
    module.load_state_dict(tensors)
    return module
