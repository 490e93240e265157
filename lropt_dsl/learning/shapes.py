"""How each kind of set is learned: in coordinates where the starting set is the unit body.

No step size then depends on the data's units.
"""

from functools import singledispatch
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch

from lropt_dsl.arrays import dense
from lropt_dsl.counterpart.instances import Instances
from lropt_dsl.learning.algebra import tensor
from lropt_dsl.sets.algebra import Combination
from lropt_dsl.sets.ball import Ball
from lropt_dsl.sets.base import UncertaintySet
from lropt_dsl.sets.polyhedral import Polyhedral
from lropt_dsl.sets.scale import DENSE_LIMIT, Scale
from lropt_dsl.sets.union_of_balls import UnionOfBalls

SHIFT_RATE, SIZE_RATE, STRETCH_RATE = 0.02, 0.01, 0.02  # Adam's step sizes.
Tensors = dict[str, torch.Tensor]


class Shape:
    """A set as a function of tensors that start at zero. This base learns the size alone.

    Attributes:
        start: The starting set, with its arrays in the layout that `arrays` gives them.
        groups: The tensors to learn and their step sizes, as torch's optimizers take them.
    """

    def __init__(self, start: UncertaintySet) -> None:
        self.start, self.groups = start, list[dict[str, Any]]()
        self.sizes = [self.learned((), SIZE_RATE)]  # Logarithms of factors on the size.

    def learned(self, shape: tuple[int, ...], rate: float) -> torch.Tensor:
        """A new tensor to learn."""
        value = torch.zeros(shape, dtype=torch.float64, requires_grad=True)
        self.groups.append({"params": [value], "lr": rate})
        return value

    def arrays(self, instances: Instances) -> Tensors:
        """The arrays that vary, with one row per instance or one row for all."""
        if not self.start.size_fields:
            return {}
        low, high = self.start.scaled(0).arrays(), self.start.arrays()
        factor, names = self.sizes[0].exp(), self.start.size_fields
        return {k: (tensor(low[k]) + factor * tensor(high[k] - low[k]))[None] for k in names}

    def result(self) -> UncertaintySet:
        """The set that the tensors now describe."""
        start, arrays = self.start.arrays(), self.arrays(Instances({}, 1))
        return self.start.replace({k: frozen(v[0], start[k]) for k, v in arrays.items()})


def frozen(value: torch.Tensor, like: Any = None) -> Any:
    """A tensor as a set's array, of the same kind as another."""
    array = value.detach().numpy().copy()
    array.flags.writeable = False
    if sp.issparse(like):
        return sp.coo_array((array, like.coords), shape=like.shape)
    return array[()]


@singledispatch
def shape_of(start: UncertaintySet) -> Shape:
    """The way to learn a set."""
    return Shape(start)


def has_shape(of: UncertaintySet) -> bool:
    """Whether a set has more to learn than its size."""
    return bool(of.contexts) or shape_of.dispatch(type(of)) is not shape_of.dispatch(object)


class BallShape(Shape):
    """`center + radius S c`, `S (I + M)` and `radius e^s`, for the starting scale S.

    An ellipsoid learns all of M. Other sets keep their axes, and so does an ellipsoid with a sparse
    scale or very many entries: each entry of S then learns its own factor.
    """

    def __init__(self, start: Any, centers: str) -> None:
        scale, shape = Scale.of(start.scale, start.shape), start.shape
        (size, rank), matrix = scale.shape, scale.matrix()
        small = max(size, rank) <= DENSE_LIMIT and not sp.issparse(start.scale)
        self.full = getattr(start, "p", None) == 2 and size > 1 and small
        own = matrix.toarray() if self.full else start.scale
        own = np.full(shape, own) if own.shape == () else own
        super().__init__(start.replace({"scale": own, centers: dense(getattr(start, centers))}))
        self.name, self.centers = centers, tensor(self.start.arrays()[centers])
        self.scale, self.radius = tensor(own.data if sp.issparse(own) else own), start.radius
        self.lengths = tensor(np.sqrt(matrix.power(2).sum(axis=1)))
        count = self.centers.numel() // size
        self.shift = self.learned((count, rank if self.full else size), SHIFT_RATE)
        if self.full:
            self.stretch = self.learned((rank, rank), STRETCH_RATE / np.sqrt(rank))
        else:
            self.stretch = self.learned(self.scale.shape, STRETCH_RATE)

    def arrays(self, instances: Instances) -> Tensors:
        if self.full:
            scale, shift = self.scale + self.scale @ self.stretch, self.shift @ self.scale.T
        else:
            scale, shift = self.scale * self.stretch.exp(), self.shift * self.lengths
        centers = self.centers + self.radius * shift.reshape(self.centers.shape)
        radius = self.radius * self.sizes[0].exp()
        return {self.name: centers[None], "scale": scale[None], "radius": radius[None]}


shape_of.register(Ball, lambda start: BallShape(start, "center"))
shape_of.register(UnionOfBalls, lambda start: BallShape(start, "centers"))


@shape_of.register(Polyhedral)
class PolyhedronShape(Shape):
    """Each face keeps its normal, and learns its distance from the center, which moves too."""

    def __init__(self, start: Polyhedral) -> None:
        super().__init__(start)
        if start.size_fields:
            center, axes = start.middle(), np.eye(start.dimension)
            widths = start.maximize(axes)[0] + start.maximize(-axes)[0]
            # Only entries that no equality ties down can move on their own.
            free = 1 if start.A_eq is None else abs(start.A_eq).sum(axis=0) == 0
            self.A, self.center = tensor(dense(start.A)), tensor(center)
            self.room, self.widths = tensor(start.b - start.A @ center), tensor(widths * free / 2)
            self.shift = self.learned((start.dimension,), SHIFT_RATE)
            self.stretch = self.learned((start.inequalities,), STRETCH_RATE)

    def _center(self) -> torch.Tensor:
        return self.center + self.widths * self.shift

    def arrays(self, instances: Instances) -> Tensors:
        if not self.start.size_fields:
            return {}
        return {
            "b": (self.A @ self._center() + self.room * (self.stretch + self.sizes[0]).exp())[None]
        }

    def result(self) -> UncertaintySet:
        if not self.start.size_fields:
            return self.start
        return super().result().replace({"anchor": frozen(self._center())})


@shape_of.register(Combination)
class CombinedShape(Shape):
    """The members that have a size are learned, and supports stay as they are."""

    def __init__(self, start: Combination) -> None:
        self.members = {i: shape_of(start.members[i]) for i in start.sized}
        self.combination = start
        self.start = self._with({i: member.start for i, member in self.members.items()})
        self.groups = [group for member in self.members.values() for group in member.groups]
        self.sizes = [size for member in self.members.values() for size in member.sizes]

    def _with(self, new: dict[int, UncertaintySet]) -> UncertaintySet:
        members = tuple(new.get(i, old) for i, old in enumerate(self.combination.members))
        return self.combination._with(members=members)

    def arrays(self, instances: Instances) -> Tensors:
        fixed = {i: m for i, m in enumerate(self.combination.members) if i not in self.members}
        each = {
            i: {k: tensor(v) for k, v in instances.predictions(m).items()} for i, m in fixed.items()
        }
        each |= {i: member.arrays(instances) for i, member in self.members.items()}
        return {f"{i}.{name}": value for i, own in each.items() for name, value in own.items()}

    def result(self) -> UncertaintySet:
        return self._with({i: member.result() for i, member in self.members.items()})
