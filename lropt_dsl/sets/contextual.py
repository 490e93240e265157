"""A set whose arrays are predicted from a context."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NoReturn, Protocol, Self

import cvxpy as cp
import numpy as np

from lropt_dsl.arrays import Array, Shape, dense
from lropt_dsl.errors import DataError
from lropt_dsl.sets.base import Contexts, Sample, UncertaintySet


class Predictor(Protocol):
    """A fitted model that never changes."""

    @property
    def names(self) -> tuple[str, ...]:
        """The arrays that it predicts."""

    def __call__(self, contexts: Array) -> dict[str, Array]:
        """The arrays for each row of flat contexts."""

    def state(self) -> dict[str, Any]:
        """What was fitted, as JSON values and arrays."""


class Contextual(UncertaintySet):
    """A fitted set that follows a context. `u.region()` is the set at the context's value.

    It is what `u.uncertainty_set` holds for a `ConformalUnion`, or for a ball with `context=`.

    Attributes:
        context: The context parameter.
        radius: The size, which is the same in every context.
        k: The number of balls, for a `ConformalUnion`.
        volumes: After `k="auto"`, the logarithm of the mean volume for each number of balls tried.
    """

    declared: Any
    model: Predictor
    body: Any  # A concrete set, in which the predicted arrays are placeholders.
    volumes: dict[int, float] | None

    def __init__(
        self, declared: Any, model: Predictor, body: Any, volumes: dict[int, float] | None = None
    ) -> None:
        self._set(declared=declared, model=model, body=body, volumes=volumes, shape=body.shape)

    @property
    def context(self) -> Any:
        return self.declared.context

    @property
    def radius(self) -> Any:
        return self.body.radius

    @property
    def k(self) -> int:
        return len(self.body.centers)

    def __repr__(self) -> str:
        given = super().__repr__().removeprefix("Contextual(")
        return f"{type(self.declared).__name__}(context={self.context.name()}, {given}"

    def fit(self, shape: Shape, sample: Sample | None) -> UncertaintySet:
        if shape != self.shape:
            raise DataError(
                f"The set was fitted for shape {self.shape}, but the parameter has shape {shape}. "
                "Declare a new set."
            )
        return self

    def state(self) -> dict[str, Any]:
        """Everything that was fitted, calibrated or trained, as JSON values and NumPy arrays."""
        given = getattr(self.declared, "radius", None)
        arrays = {k: np.array(v) for k, v in self.arrays().items() if isinstance(v, np.ndarray)}
        if not (isinstance(given, cp.Expression) and self.radius is given):
            arrays["radius"] = np.array(dense(self.radius))
        volumes = self.volumes and np.array(list(self.volumes.items()))
        return {
            "kind": "union" if "centers" in self.model.names else "ball",
            "p": str(self.body.p),  # JSON has no infinity.
            "shape": list(self.body.shape),
            "context": list(self.context.shape),
            "arrays": arrays,  # The rest are sparse or CVXPY parameters, and as declared.
            "model": self.model.state(),
            "volumes": volumes,
        }

    # The arrays that are the same in every context

    def arrays(self) -> dict[str, Any]:
        return {k: v for k, v in self.body.arrays().items() if k not in self.model.names}

    def replace(self, arrays: Mapping[str, Any]) -> Self:
        return self._with(body=self.body.replace(arrays))

    def structure(self) -> tuple[Any, ...]:
        return (type(self), self.model, *self.body.structure())

    @property
    def size_fields(self) -> tuple[str, ...]:
        return ("radius",)

    def scaled(self, factor: float) -> UncertaintySet:
        return self._with(body=self.body.scaled(factor))

    def check(self) -> None:
        self.body.check()

    # The arrays that follow the context

    @property
    def contexts(self) -> tuple[cp.Parameter, ...]:
        return (self.context,)

    @property
    def predictors(self) -> tuple[Any, ...]:
        return (self.model,)

    def predict(self, contexts: Contexts) -> dict[str, Array]:
        rows = np.array(contexts[self.context], dtype=float).reshape(-1, self.context.size)
        if not np.isfinite(rows).all():
            raise DataError(f"{self.context.name()} has a NaN or infinite value. Give finite ones.")
        arrays = self.model(rows)
        for array in arrays.values():
            array.flags.writeable = False
        return arrays

    def at(self, arrays: Mapping[str, Array]) -> UncertaintySet:
        return self.body.replace({name: np.asarray(value) for name, value in arrays.items()})

    def scores_given(self, points: Array, predicted: Mapping[str, Array]) -> Array:
        body, count = self.body.concrete(), len(points)
        if "centers" in predicted:
            centers = predicted["centers"].reshape(count, -1, self.dimension)
            return nearest_scores(body, points, centers).min(axis=1)
        center = predicted["center"].reshape(count, -1) if "center" in predicted else body.middle()
        offsets = points - center
        offsets[abs(offsets) <= 1e-12 * abs(points)] = 0
        if "scale" not in predicted:
            return body.replace({"center": np.zeros(body.shape)}).scores(offsets)
        scale, slack = predicted["scale"], 1e-9 * np.maximum(abs(points), abs(center))
        if scale.shape[1:] == self.shape:
            lengths = abs(scale).reshape(count, -1)
            z, missed = offsets / np.where(lengths > 0, lengths, np.inf), offsets * (lengths == 0)
        else:
            # Rows are brought to one length first, so that rank does not depend on units.
            lengths = np.linalg.norm(scale, axis=2)
            unit = scale / np.where(lengths > 0, lengths, np.inf)[..., None]
            if body.p != 2 and (np.linalg.matrix_rank(unit, rtol=1e-9) < unit.shape[2]).any():
                return super().scores_given(points, predicted)
            relative = offsets / np.where(lengths > 0, lengths, np.inf)
            z = _shortest(unit, relative)
            missed, slack = offsets - np.einsum("bdk,bk->bd", scale, z), slack + 1e-6 * lengths
        distances = np.where((abs(missed) > slack).any(axis=1), np.inf, body.gauge(z))
        return distances / body.radius if body.radius else np.where(distances > 0, np.inf, 0)

    def _needs_a_context(self, *arguments: Any, **options: Any) -> NoReturn:
        raise DataError(
            f"This set depends on {self.context.name()}, so it has no one geometry. Set that "
            "parameter's .value, and ask the uncertain parameter's .region() instead."
        )

    concrete = support = membership = parts = _needs_a_context
    maximize = scores = includes = middle = _needs_a_context


def _shortest(matrices: Array, targets: Array) -> Array:
    """The shortest z with `matrix @ z` nearest to each target. The matrices' rows have length 1."""
    probe = np.broadcast_to(np.cos(np.arange(targets.shape[1])), targets.shape)
    with suppress(np.linalg.LinAlgError):
        both = np.linalg.solve(matrices, np.stack([targets, probe], axis=2))
        if abs(both[..., 1]).max() < 1e5:  # So none is nearly singular.
            return both[..., 0]
    return np.einsum("bkd,bd->bk", np.linalg.pinv(matrices, rcond=1e-9), targets)


def nearest_scores(union: Any, points: Array, centers: Array) -> Array:
    """Each point's score in each of its own balls, which have the union's metric and radius."""
    offsets = points[:, None] - centers
    offsets[abs(offsets) <= 1e-12 * abs(points[:, None])] = 0  # Rounding, in a constant entry.
    ball = union.replace({"centers": np.zeros((1, *union.shape))})
    return ball.scores(offsets.reshape(-1, points.shape[1])).reshape(centers.shape[:2])
