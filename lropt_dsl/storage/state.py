"""A problem's learned state: its sets, where they came from, and their certificate."""

import copy
import os
from hashlib import sha256
from math import isclose
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import bdtr

from lropt_dsl.arrays import number, whole
from lropt_dsl.calibration.certificate import Certificate
from lropt_dsl.counterpart.guarantee import Guarantee
from lropt_dsl.errors import DataError, ModelError, abbreviate
from lropt_dsl.modeling.context import ContextParameter
from lropt_dsl.modeling.uncertain import Origin, UncertainParameter
from lropt_dsl.sets.base import UncertaintySet
from lropt_dsl.sets.contextual import Contextual
from lropt_dsl.storage import archive
from lropt_dsl.storage.fingerprint import Fingerprint
from lropt_dsl.storage.sets import Entry, decode, encode

MALFORMED = (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError)


def save(path: Any, model: Fingerprint, guarantee: Guarantee | None) -> None:
    """Write the state of the problem with this objective and these constraints."""
    path = _path(path)
    uncertain = [_entry(u, model) for u in model.leaves if isinstance(u, UncertainParameter)]
    tree: dict[str, Any] = {
        "model": model.state,
        "columns": [_columns(leaf) for leaf in model.leaves],
        "uncertain": uncertain,
        "certificate": None,
    }
    if guarantee and guarantee.certificate and all(u.holds(s) for u, s in guarantee.sets.items()):
        issued = guarantee.certificate
        tree["certificate"] = {
            name: getattr(issued, name) for name in ("eta", "beta", "rows", "violations")
        } | {"parameters": [guarantee.values.get(leaf) for leaf in model.leaves]}
        tree["certificate"] |= {"instances": family} if (family := _family(model)) else {}
    archive.write(path, tree)


def load(
    path: Any, model: Fingerprint
) -> tuple[dict[Any, Any], Certificate | None, dict[Any, Any]]:
    """The sets, the certificate and the fixed parameters' values in a file. It changes nothing."""
    path = _path(path)
    tree = archive.read(path)
    try:
        _check_model(tree, model)
        uncertain = [u for u in model.leaves if isinstance(u, UncertainParameter)]
        _check_order(uncertain, tree["uncertain"])
        sets = {
            u: _set(u, entry, model) for u, entry in zip(uncertain, tree["uncertain"], strict=True)
        }
        return sets, *_certificate(tree["certificate"], model)
    except ModelError as error:
        raise ModelError(
            f"{path} was saved from a different model: {error}. Declare the problem as it was "
            "then, or train this one and save it."
        ) from None
    except MALFORMED as error:
        raise archive.damaged(path, error) from error


def _path(path: Any) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise DataError(f"path must be a file's name or a Path; got a {type(path).__name__}.")
    return Path(path)


def _check_model(tree: Entry, model: Fingerprint) -> None:
    saved, roots = tree["model"], model.roots
    if len(saved["kinds"]) != len(roots):
        raise ModelError(f"it had {len(saved['kinds']) - 1} constraints, not {len(roots) - 1}")
    if (position := model.first_difference(saved)) is not None:
        name = f"constraints[{position - 1}]" if position else "the objective"
        raise ModelError(
            f"{name} differs in structure or constants ({abbreviate(roots[position])})"
        )
    leaves = zip(model.leaves, model.state["leaves"], saved["leaves"], tree["columns"], strict=True)
    for leaf, now, then, columns in leaves:
        if now != then:
            raise ModelError(f"{leaf.name()} is {now}, but was {then}")
        _check_columns(leaf, columns)


def _columns(leaf: Any) -> list[str] | None:
    columns = getattr(getattr(leaf, "observations", None), "columns", None)
    unnamed = columns is None or columns == tuple(range(len(columns)))
    return None if unnamed else [str(label) for label in columns or ()]


def _check_columns(leaf: Any, saved: list[str] | None) -> None:
    if saved is not None and (now := _columns(leaf)) not in (None, saved):
        raise ModelError(
            f"{leaf.name()} has the columns {abbreviate(now)}, but had {abbreviate(saved)}"
        )


def _digest(u: UncertainParameter, region: UncertaintySet) -> str:
    """Of the data that a set was fitted to."""
    digest = sha256()
    for rows in (u.data, *(z.data for z in region.contexts)):
        digest.update(np.ascontiguousarray(rows, dtype="<f8").data)
    return digest.hexdigest()


def _check_order(uncertain: list[UncertainParameter], entries: list[Entry]) -> None:
    """Parameters are matched by position, so look for one whose data was saved in another's."""
    saved = [entry["origin"] and entry["origin"]["data"] for entry in entries]
    for u, own in zip(uncertain, saved, strict=True):
        if (
            len(saved) > 1
            and u.observations
            and (now := _digest(u, u.declared)) != own
            and now in saved
        ):
            raise ModelError(f"{u.name()} stood in another parameter's place")


def _family(model: Fingerprint) -> str | None:
    """A digest of the unpaired instances, which a certificate is an average over."""
    unpaired = [z for z in model.leaves if isinstance(z, ContextParameter) and not z.paired]
    rows = [np.ascontiguousarray(z.data, dtype="<f8").data for z in unpaired]
    return sha256(b"".join(rows)).hexdigest() if unpaired else None


def _contexts(region: UncertaintySet, model: Fingerprint) -> list[int | None]:
    """Which of the model's leaves each of a set's contexts is, if any."""
    places = {leaf: place for place, leaf in enumerate(model.leaves)}
    return [places.get(z) for z in region.contexts]


def _draws(region: UncertaintySet) -> list[Entry]:
    """What each of the user's samplers draws afresh for the first row of its context."""
    entries = []
    for each in region.components():
        if isinstance(each, Contextual) and getattr(each.declared, "sampler", None):
            row = np.ascontiguousarray(each.context.data[:1].reshape(1, -1), dtype="<f8")
            draws = copy.copy(each.model)(row)["centers"]  # A copy remembers no draws.
            entries.append({"row": sha256(row.data).hexdigest(), "sum": float(abs(draws).sum())})
    return entries


def _differ(first: list[Entry], second: list[Entry]) -> bool:
    pairs = zip(first, second, strict=True)
    return any(
        a["row"] == b["row"] and not isclose(a["sum"], b["sum"], rel_tol=1e-4) for a, b in pairs
    )


def _entry(u: UncertainParameter, model: Fingerprint) -> Entry:
    region, origin = u.uncertainty_set, None
    if u.observations and region.origin and region.origin.observations is u.observations:
        origin = {"data": _digest(u, region), "unseen": region.origin.unseen}
    if _differ(draws := _draws(region), _draws(region)):
        raise DataError(
            f"The sampler of {u.name()} gives new draws on every call, so a file could not bring "
            "its regions back. Draw only from its argument rng, or use lr.torch_sampler."
        )
    entry = {"set": encode(region), "origin": origin, "draws": draws}
    columns = [_columns(z) for z in region.contexts]
    return entry | {"context_columns": columns, "context_leaves": _contexts(region, model)}


def _set(u: UncertainParameter, entry: Entry, model: Fingerprint) -> UncertaintySet:
    try:
        region = decode(entry["set"], u.declared, u.shape)
    except ModelError as error:
        raise ModelError(f"for {u.name()}, {error}") from None
    for z, columns in zip(region.contexts, entry["context_columns"], strict=True):
        _check_columns(z, columns)
    if _contexts(region, model) != entry["context_leaves"]:
        raise ModelError(f"the set of {u.name()} had another context")
    if _differ(_draws(region), entry["draws"]):
        raise ModelError(f"the sampler of {u.name()} gave other draws")
    if entry["origin"] is None or u.observations is None:
        return region._with(origin=None)
    unseen = np.zeros(0, dtype=int)  # Of other data, no row is known to be unseen.
    if entry["origin"]["data"] == _digest(u, region):
        unseen = entry["origin"]["unseen"]
        if not np.array_equal(unseen, np.intersect1d(unseen, np.arange(len(u.observations)))):
            raise ValueError("the unseen rows are not rows of the data")
    return region._with(origin=Origin(u.observations, u.declared, unseen.astype(int)))


def _certificate(entry: Any, model: Fingerprint) -> tuple[Certificate | None, dict[Any, Any]]:
    if entry is None or entry.get("instances") != _family(model):
        return None, {}
    eta, beta = (number(entry[name], name, 0, 1, strict=True) for name in ("eta", "beta"))
    rows, violations = whole(entry["rows"], "rows"), whole(entry["violations"], "violations", 0)
    if not bdtr(violations, rows, eta) <= beta * (1 + 1e-9):
        raise ValueError("its certificate does not follow from its own counts")
    leaves = zip(model.leaves, model.state["leaves"], entry["parameters"], strict=True)
    values = {
        leaf: None if value is None else value.reshape(leaf.shape)
        for leaf, described, value in leaves
        if described["kind"] == "parameter"
    }
    return Certificate(eta, beta, rows, violations), values
