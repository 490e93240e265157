"""Each kind of set as plain values, and back. What is code comes from the set as declared."""

from collections.abc import Callable
from math import prod
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from lropt_dsl.arrays import Shape, finite, whole
from lropt_dsl.calibration.ball_count import COUNTS
from lropt_dsl.errors import DataError, ModelError
from lropt_dsl.sets.algebra import Combination, Union
from lropt_dsl.sets.base import UncertaintySet
from lropt_dsl.sets.budget import Budget
from lropt_dsl.sets.contextual import Contextual
from lropt_dsl.sets.convex_set import ConvexSet
from lropt_dsl.sets.intersection import Intersection
from lropt_dsl.sets.minkowski_sum import MinkowskiSum
from lropt_dsl.sets.norm_ball import Box, Ellipsoidal, NormBall
from lropt_dsl.sets.polyhedral import Polyhedral
from lropt_dsl.sets.scenarios import Scenarios
from lropt_dsl.sets.union_of_balls import UnionOfBalls
from lropt_dsl.sets.wasserstein import Wasserstein
from lropt_dsl.storage.fingerprint import Fingerprint

Entry = dict[str, Any]
EMPTY_COLUMNS = 1_000_000  # The most that a sparse array may claim beyond the numbers it holds.


def encode(region: Any) -> Entry:
    """A fitted set as JSON values and arrays."""
    if type(region) not in KINDS:
        raise DataError(
            f"save() does not know the set {type(region).__name__}. Use the package's own sets."
        )
    kind, details, _ = KINDS[type(region)]
    arrays = {} if isinstance(region, Combination) else region.arrays()
    return {"kind": kind, "arrays": {k: _plain(v) for k, v in arrays.items()}} | details(region)


def decode(entry: Entry, declared: Any, shape: Shape) -> Any:
    """The set in an entry, checked by its own constructor. `declared` may be any set, or None."""
    restore = {kind: restore for kind, _, restore in KINDS.values()}[entry["kind"]]
    given = {} if declared is None else declared.arrays()
    arrays = {
        name: _array(value, name, given.get(name), shape) for name, value in entry["arrays"].items()
    }
    return restore(entry, arrays, declared, shape)


def _undeclared(what: str) -> ModelError:
    return ModelError(f"its set had {what}, which the set declared here lacks or has otherwise")


# Arrays


def _plain(array: Any) -> Any:
    if isinstance(array, cp.Expression):
        return {"expression": Fingerprint([array]).state}
    if sp.issparse(array):
        coo = array.tocoo()
        return {"shape": list(coo.shape), "indices": np.array(coo.coords), "values": coo.data}
    return np.asarray(array, dtype=float)


def _array(saved: Any, name: str, declared: Any, shape: Shape) -> Any:
    if isinstance(saved, np.ndarray):
        return saved
    if "expression" in saved:
        return _expression(saved["expression"], name, declared, shape)
    if max(saved["shape"]) > saved["values"].size + prod(shape) + EMPTY_COLUMNS:
        raise ValueError(f"{name} has an impossible shape")
    return sp.coo_array((saved["values"], tuple(saved["indices"])), tuple(saved["shape"]))


def _expression(saved: Entry, name: str, declared: Any, shape: Shape) -> cp.Expression:
    """The declared expression in the user's parameters, as it was broadcast or resized."""
    if isinstance(declared, cp.Expression):
        if name == "center" and not declared.shape:
            declared = declared * np.ones(shape)
        own = Fingerprint([declared]).state["values"][0, -1]
        factor = float(saved["values"][0, -1] / own) if name == "radius" and own else 1.0
        declared = declared if factor == 1 else declared * factor
        if Fingerprint([declared]).matches(saved):
            return declared
    raise _undeclared(f"a cp.Parameter in its {name}")


# Sets. A restorer takes the entry, its arrays, the declared set and the parameter's shape.


def _complete(region: UncertaintySet, shape: Shape) -> Any:
    if region.omits_shape or region.omits_size:
        raise ValueError("a set lacks one of its arrays")
    return region.fit(shape, None)


def _by_arrays(kind: Any) -> Callable[..., Any]:
    def restore(entry: Entry, arrays: Entry, declared: Any, shape: Shape) -> Any:
        order = {"p": float(entry["p"])} if kind in (NormBall, UnionOfBalls) else {}
        return _complete(kind(**arrays, **order), shape)

    return restore


def _box(entry: Entry, arrays: Entry, declared: Any, shape: Shape) -> Any:
    return _complete(Box(**arrays), shape)._with(is_support=bool(entry["bounds"]))


def _budget(entry: Entry, arrays: Entry, declared: Any, shape: Shape) -> Any:
    unit = _complete(Budget(entry["gamma"], arrays["center"], arrays["scale"]), shape)
    return unit.scaled(arrays["radius"])


def _polyhedron(entry: Entry, arrays: Entry, declared: Any, shape: Shape) -> Any:
    region = _complete(Polyhedral(**arrays), shape)
    if entry["anchor"] is None:
        return region
    anchor = finite(entry["anchor"], "anchor").reshape(prod(shape))
    if not region.includes(anchor[None])[0]:
        region.check()  # Once it has an anchor, it is taken to have points.
    return region._with(anchor=anchor)


def _conditions(region: ConvexSet) -> Fingerprint:
    return Fingerprint([region.definition.point, *region.definition.constraints])


def _convex(entry: Entry, arrays: Entry, declared: Any, shape: Shape) -> Any:
    region: Any = declared.fit(shape, None) if isinstance(declared, ConvexSet) else None
    if region is None or not _conditions(region).matches(entry["constraints"]):
        raise _undeclared("a ConvexSet's constraints")
    return region


def _members(region: Combination) -> Entry:
    return {"members": [encode(member) for member in region.members], "sized": list(region.sized)}


def _combined(kind: type[Combination]) -> Callable[..., Any]:
    def restore(entry: Entry, arrays: Entry, declared: Any, shape: Shape) -> Any:
        given = dict(enumerate(declared.members if isinstance(declared, kind) else ()))
        members = [decode(each, given.get(i), shape) for i, each in enumerate(entry["members"])]
        sized = tuple(whole(i, "sized", 0) for i in entry["sized"])
        region = kind(*members)._with(sized=sized, shape=shape)
        flat = len(region.members) == len(members) > 1
        if not (flat and all(members[i].size_fields for i in sized)):
            raise ValueError("a combination's members are inconsistent")
        return region

    return restore


def _distributions(region: Wasserstein) -> Entry:
    support = None if region.support_set is None else encode(region.support_set)
    orders = {"order": str(region.order), "p": str(region.p)}
    return orders | {"clusters": region.clusters, "support": support}


def _wasserstein(entry: Entry, arrays: Entry, declared: Any, shape: Shape) -> Any:
    support = entry["support"]
    if support is not None:
        support = decode(support, getattr(declared, "support_set", None), shape)
    points, weights = finite(arrays["points"], "points"), finite(arrays["weights"], "weights")
    matched = weights.ndim == 1 and points.shape == (len(weights), *shape)
    if not (matched and (weights > 0).all() and np.isclose(weights.sum(), 1)):
        raise ValueError("points and weights are not a distribution")
    orders = float(entry["order"]), float(entry["p"])
    ball = Wasserstein(arrays["radius"], *orders, entry["clusters"], support)
    return ball._with(points=points, weights=weights, shape=shape)


def _contextual(entry: Entry, arrays: Entry, declared: Any, shape: Shape) -> Any:
    if declared is None or not declared.contexts or isinstance(declared, Combination):
        raise _undeclared("a context")
    if entry["state"]["volumes"] is not None and entry["state"]["model"]["k"] > max(COUNTS):
        raise ValueError("it has more balls than are ever chosen")
    from lropt_dsl.learning.contextual import restore_contextual  # This loads torch.

    try:
        region = restore_contextual(declared, shape, entry["state"])
    except DataError as error:  # The file's checksums have passed, so it is hardly damage.
        raise ModelError(f"its set does not fit {declared!r} ({error.__cause__})") from None
    if arrays.keys() != region.arrays().keys():
        raise ValueError("a contextual set has the wrong arrays")
    # The state leaves out what the user gave, which training may since have moved or frozen.
    checked = NormBall(2, **arrays).fit(shape, None).arrays()
    return region.replace({name: checked[name] for name in arrays})


# A set's name in files, what is saved besides its arrays, and its restorer. JSON has no infinity,
# so the order of a norm is text.
KINDS: dict[type, tuple[str, Callable[[Any], Entry], Callable[..., Any]]] = {
    Ellipsoidal: ("ellipsoid", lambda s: {}, _by_arrays(Ellipsoidal)),
    Box: ("box", lambda s: {"bounds": s.is_support}, _box),
    NormBall: ("norm ball", lambda s: {"p": str(s.p)}, _by_arrays(NormBall)),
    Budget: ("budget", lambda s: {"gamma": s.gamma}, _budget),
    Polyhedral: ("polyhedron", lambda s: {"anchor": s.anchor}, _polyhedron),
    Scenarios: ("scenarios", lambda s: {}, _by_arrays(Scenarios)),
    UnionOfBalls: ("union of balls", lambda s: {"p": str(s.p)}, _by_arrays(UnionOfBalls)),
    ConvexSet: ("convex", lambda s: {"constraints": _conditions(s).state}, _convex),
    Intersection: ("intersection", _members, _combined(Intersection)),
    Union: ("union", _members, _combined(Union)),
    MinkowskiSum: ("sum", _members, _combined(MinkowskiSum)),
    Wasserstein: ("wasserstein", _distributions, _wasserstein),
    Contextual: ("contextual", lambda s: {"state": s.state()}, _contextual),
}
