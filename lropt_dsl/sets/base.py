"""What every uncertainty set provides."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import TYPE_CHECKING, Any, ClassVar, Self

import cvxpy as cp
import numpy as np

from lropt_dsl.arrays import Array, Shape, by_blocks, dense, finite, number, whole
from lropt_dsl.errors import DataError, EmptySetError
from lropt_dsl.sets import programs
from lropt_dsl.sets.conic import ConicForm
from lropt_dsl.sets.directions import Constraints, Directions

if TYPE_CHECKING:
    from lropt_dsl.sets.representatives import RepresentativePoints

Contexts = Mapping[cp.Parameter, Array]  # Values of context parameters, one row per instance.


@dataclass(frozen=True)
class Sample:
    """The rows from which a set takes what its definition omits."""

    rows: Array  # Flat: one row per observation.
    contexts: Contexts
    seed: int
    learn: Callable[["UncertaintySet", Shape, "Sample"], "UncertaintySet"]  # For contextual sets.


class UncertaintySet:
    """An immutable set of values for an uncertain parameter.

    Sets combine as `a & b` (intersection), `a | b` (union) and `a + b` (Minkowski sum).

    Examples:
        >>> import lropt_dsl as lr
        >>> quarter = lr.Ellipsoidal([0, 0]) & lr.Box.from_bounds(0, 1)
        >>> quarter.contains([[0.5, 0.5], [-0.5, 0.5]])
        array([ True, False])
    """

    fields: ClassVar[tuple[str, ...]] = ()  # The attributes that hold its defining arrays.
    shape: Shape | None = None  # Of its points. None until everything omitted is filled in.
    labels: tuple[tuple[Any, ...], ...] = ()  # The indexes of arguments that came as series.
    origin: Any = None  # How a parameter fitted it, if one did. Copies keep it.

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(
            f"Sets are immutable, so {name} cannot be assigned. Build a new set, or use .scaled(), "
            "and assign it to the parameter's .uncertainty_set."
        )

    def _set(self, **attributes: Any) -> None:
        vars(self).update(attributes)

    def _with(self, **attributes: Any) -> Self:
        """A copy with other attributes, unchecked. Cached values, named `_...`, are dropped."""
        other = object.__new__(type(self))
        vars(other).update({k: v for k, v in vars(self).items() if k[0] != "_"}, **attributes)
        return other

    def __repr__(self) -> str:
        shown = (f"{name}={_brief(value)}" for name, value in self.arrays().items())
        return f"{type(self).__name__}({', '.join(shown)})"

    # Combining sets

    def __and__(self, other: "UncertaintySet") -> "UncertaintySet":
        from lropt_dsl.sets.intersection import Intersection

        return Intersection(self, other)

    def __or__(self, other: "UncertaintySet") -> "UncertaintySet":
        from lropt_dsl.sets.algebra import Union

        return Union(self, other)

    def __add__(self, other: "UncertaintySet") -> "UncertaintySet":
        from lropt_dsl.sets.minkowski_sum import MinkowskiSum

        return MinkowskiSum(self, other)

    # Completing a definition

    @property
    def omits_shape(self) -> bool:
        """Whether `fit` reads the data."""
        return False

    @property
    def omits_size(self) -> bool:
        """Whether the size is left to be calibrated."""
        return False

    def natural_shape(self) -> Shape | None:
        """The shape of its points, if its arguments tell."""
        return self.shape

    def fit(self, shape: Shape, sample: Sample | None) -> "UncertaintySet":
        """The set for a parameter of this shape, with what was omitted filled in."""
        raise NotImplementedError

    def concrete(self) -> Any:
        """The set with omissions taken from the unit ball, and parameters at their values."""
        result: UncertaintySet = self
        if self.shape is None:
            if (shape := self.natural_shape()) is None:
                raise DataError(
                    f"{self!r} has no dimension yet. Give it a center, or give it to an "
                    "UncertainParameter and use that parameter's .region()."
                )
            result = self.fit(shape, None)
        return result.pinned()

    def pinned(self) -> Self:
        """The set with any CVXPY parameters in its arrays at their current values."""
        arrays = self.arrays().items()
        values = {k: dense(v).copy()[()] for k, v in arrays if isinstance(v, cp.Expression)}
        return self.replace(values) if values else self

    @property
    def dimension(self) -> int:
        """The number of entries in a point."""
        return prod(self.concrete().shape if self.shape is None else self.shape)

    # Defining arrays. A counterpart replaces some by CVXPY parameters, and is then reused.

    def arrays(self) -> dict[str, Any]:
        """The arrays that define the set, by name."""
        return {
            name: getattr(self, name) for name in self.fields if getattr(self, name) is not None
        }

    def replace(self, arrays: Mapping[str, Any]) -> Self:
        """A copy with some of its arrays replaced, unchecked."""
        return self._with(**arrays)

    def structure(self) -> tuple[Any, ...]:
        """Everything but its arrays that a counterpart depends on."""
        return (type(self), self.shape)

    @property
    def size_fields(self) -> tuple[str, ...]:
        """The arrays that `scaled` changes. Each is affine in the factor."""
        return ()

    def scaled(self, factor: float) -> "UncertaintySet":
        """The set stretched about its center by `factor`."""
        raise DataError(f"A {type(self).__name__} has no size to change. Use a set with a radius.")

    # Context. A contextual set overrides these.

    @property
    def contexts(self) -> tuple[cp.Parameter, ...]:
        """The context parameters on which the set depends."""
        return ()

    @property
    def predictors(self) -> tuple[Any, ...]:
        """The fitted models behind `predict`, which are hashable and never change."""
        return ()

    def predict(self, contexts: Contexts) -> dict[str, Array]:
        """The arrays that depend on the context, with one row per instance."""
        return {}

    def at(self, arrays: Mapping[str, Array]) -> "UncertaintySet":
        """The concrete set for one row of `predict`."""
        return self

    def scores_given(self, points: Array, predicted: Mapping[str, Array]) -> Array:
        """`scores`, with each point in the set for its own row of `predict`."""
        sets = (self.at({k: v[i] for k, v in predicted.items()}) for i in range(len(points)))
        return np.array(
            [s.concrete().scores(p[None])[0] for s, p in zip(sets, points, strict=True)]
        )

    # Geometry, for the counterpart

    def support(self, directions: Directions, constraints: Constraints) -> cp.Expression:
        """An upper bound on `max over u of direction @ u` for each direction, tight at an optimum.

        The bound is affine, in new variables whose constraints are appended to `constraints`.
        """
        raise NotImplementedError

    def level(self, directions: Directions, constraints: Constraints) -> cp.Expression:
        """`direction @ u`, with the constraints that make it the same for every u in the set."""
        highest = self.support(directions, constraints)
        constraints.append(highest + self.support(-directions, constraints) <= 0)
        return highest

    def membership(self, point: cp.Expression) -> Constraints:
        """The constraints that put a flat point in the set. For convex sets only."""
        raise NotImplementedError

    def components(self) -> list["UncertaintySet"]:
        """This set, and all those that it is made of."""
        return [self]

    def parts(self) -> list["UncertaintySet"]:
        """Convex sets whose union is the set."""
        return [self]

    def finite_points(self) -> Array | None:
        """Its flat points, if it is a finite list."""
        return None

    def vertices(self, limit: int) -> Array | None:
        """At most `limit` flat points of the set whose hull contains it, if there are such."""
        return None

    def projected(self, entries: Array) -> "UncertaintySet":
        """A set that allows the same values of `entries`, perhaps with fewer vertices."""
        return self

    def blocks(self, entries: Array) -> Array:
        """A label for each entry, such that entries with different labels range independently."""
        return np.zeros_like(entries)

    def nonzeros(self) -> Array | None:
        """The entries that are not zero throughout the set, if it is known to be sparse."""
        return None

    @property
    def has_parameters(self) -> bool:
        return any(isinstance(array, cp.Expression) for array in self.arrays().values())

    @property
    def may_be_empty(self) -> bool:
        """Whether another size, context or parameter value could leave it without points."""
        return self.has_parameters

    def check(self) -> None:
        """Refuse a set that is empty at its parameters' current values."""

    def _check_by_solving(self) -> None:
        if not any(part._conic.is_inhabited() for part in self.concrete().parts()):
            raise self._empty()

    def _empty(self) -> EmptySetError:
        return EmptySetError(
            f"{self!r} is empty, so its constraints would hold for any decision. Loosen the "
            "conditions that contradict each other."
        )

    # Geometry, in numbers. These take flat points, and need a concrete set.

    @cached_property
    def _conic(self) -> ConicForm:
        """A convex set's constraints, compiled."""
        point = cp.Variable(self.dimension)
        return ConicForm.of(point, self.membership(point))

    def maximize(self, directions: Array) -> tuple[Array, Array]:
        """The largest `direction @ u`, and a u that attains it, for each row of `directions`."""
        return best([part._conic.maximize(directions) for part in self.parts()])

    def scores(self, points: Array) -> Array:
        """For each point, the least factor by which the set must be scaled to contain it."""
        low, high = self.scaled(0).parts(), self.parts()
        return np.min([programs.scores(*pair, points) for pair in zip(low, high, strict=True)], 0)

    def includes(self, points: Array) -> Array:
        """Whether each point is in the set."""
        return np.any([programs.includes(part, points) for part in self.parts()], axis=0)

    def middle(self) -> Array:
        """A central flat point: the center, if the set has one."""
        axes = np.eye(self.dimension)
        values, points = self.maximize(np.vstack([axes, -axes]))
        if not np.isfinite(values).all():
            raise DataError(f"{self!r} is unbounded, so it has no center. Bound every entry.")
        return points.mean(axis=0)

    # For users

    def _settled(self) -> Any:
        """`concrete()`, for a set that does not wait on a context."""
        if self.contexts:
            raise DataError(
                f"This {type(self).__name__} changes with its context. Set the context's .value, "
                "and use the uncertain parameter's .region()."
            )
        return self.concrete()

    def contains(self, points: Any) -> Any:
        """Whether a point is in the set; for rows of points, an array of answers."""
        concrete, array = self._settled(), dense(finite(points, "points"))
        if concrete.shape not in (array.shape, array.shape[1:]):
            raise DataError(
                f"points has shape {array.shape}. Give one point of shape {concrete.shape}, or one "
                "such point per row."
            )
        inside = by_blocks(concrete.includes, array.reshape(-1, concrete.dimension))
        return bool(inside[0]) if array.shape == concrete.shape else inside

    def sample(self, n: int, seed: int = 0) -> Array:
        """`n` independent uniform points, one per row. An overlap is no denser than the rest.

        A flat set is sampled within its own dimensions, and a finite set among its points.
        """
        from lropt_dsl.sets.measure import sample

        concrete, n = self._settled(), whole(n, "n")
        return sample(concrete, n, whole(seed, "seed", 0)).reshape(n, *concrete.shape)

    def volume(self, log: bool = False, seed: int = 0) -> float:
        """The volume, or with `log` its natural logarithm, which holds in any dimension.

        It is exact for balls, budgets and small polytopes, and otherwise a Monte Carlo estimate.
        For a union of balls that is `|ball| sum_k P(a point of ball k is nearest to center k)`.

        Examples:
            >>> import lropt_dsl as lr
            >>> round(lr.Ellipsoidal([0, 0], scale=[1, 2]).volume(), 4)
            6.2832
        """
        from lropt_dsl.sets.measure import log_volume, volume

        return (log_volume if log else volume)(self._settled(), whole(seed, "seed", 0))

    def diameter(self) -> float:
        """The largest Euclidean distance between two of its points.

        Examples:
            >>> import lropt_dsl as lr
            >>> lr.UnionOfBalls([[0, 0], [3, 4]], radius=1).diameter()
            7.0
        """
        from lropt_dsl.sets.diameter import diameter

        return float(diameter(self._settled()))

    def suboptimality_bound(self, lipschitz: float) -> float:
        """The most that robustness costs when the true u is in the set: `lipschitz * diameter()`.

        For such a u, `0 <= min_x max_v f(x, v) - min_x f(x, u) <= bound`. A set calibrated at
        level alpha therefore meets the bound with probability at least `1 - alpha`.

        Args:
            lipschitz: An L with `|f(x, u) - f(x, v)| <= L ||u - v||_2` for every feasible x. For
                the cost `u @ x` it is the largest feasible `||x||_2`.
        """
        lipschitz, diameter = number(lipschitz, "lipschitz", 0, 1e300), self.diameter()
        return lipschitz * diameter if lipschitz else 0.0

    def representative_points(self, n: int, seed: int = 0) -> "RepresentativePoints":
        """`n` points of the set that summarize it, with their weights and per-axis extents.

        Each connected component gets a point, the rest are shared out by volume, and k-means on
        uniform samples places them. If there are more than `n` components, near ones share.
        """
        from lropt_dsl.sets.representatives import representative_points

        return representative_points(self._settled(), whole(n, "n"), whole(seed, "seed", 0))

    def plot(self, *args: Any, **options: Any) -> Any:
        """Draw the set with Matplotlib. The arguments are those of `analysis.plots.plot_set`."""
        from lropt_dsl.analysis.plots import plot_set

        return plot_set(self, *args, **options)


def best(candidates: list[tuple[Array, Array]]) -> tuple[Array, Array]:
    """Row by row, the largest of several results of `maximize`."""
    values, points = map(np.array, zip(*candidates, strict=True))
    winner, rows = values.argmax(axis=0), np.arange(values.shape[1])
    return values[winner, rows], points[winner, rows]


def argument(value: Any, name: str) -> Any:
    """An optional argument that may be an array or an expression in CVXPY parameters."""
    if not isinstance(value, cp.Expression):
        return None if value is None else finite(value, name)
    if value.variables() or any(hasattr(leaf, "uncertainty_set") for leaf in value.parameters()):
        raise DataError(
            f"{name} depends on a decision or an uncertain parameter. Give numbers or a "
            "cp.Parameter, and put any other term in the model itself."
        )
    return value if value.parameters() else finite(value.value, name)


def labels_of(*arguments: Any) -> tuple[tuple[Any, ...], ...]:
    """The index of each argument that is a pandas series."""
    return tuple(
        tuple(each.index)
        for each in arguments
        if hasattr(each, "to_frame") and hasattr(each, "index")
    )


def _brief(value: Any) -> str:
    if isinstance(value, np.ndarray | float) and np.size(value) <= 6:
        return " ".join(np.array2string(np.asarray(value), precision=4, separator=", ").split())
    if isinstance(value, cp.Expression):
        return value.name()
    return f"<{' x '.join(map(str, value.shape))} array>"
