"""Tells whether two models are the same, by what they compute at fixed probe values.

Numbers are compared rather than class names or hashes, so a file outlives CVXPY's internals and the
last bits of another machine's arithmetic. Each nonlinear atom is probed alone, and then stands for
a new leaf. That way a flat piece or a domain's edge hides none of the constants around it.

Saved files hold these numbers. Any change to them needs a new format version.
"""

from collections.abc import Sequence
from hashlib import shake_128
from math import prod
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from lropt_dsl.arrays import Array, Shape, dense
from lropt_dsl.internals import AffAtom, Atom
from lropt_dsl.modeling.context import ContextParameter
from lropt_dsl.modeling.risk import RiskMeasure
from lropt_dsl.modeling.rule import DecisionRule
from lropt_dsl.modeling.tree import arguments, hidden, postorder
from lropt_dsl.modeling.uncertain import UncertainParameter
from lropt_dsl.quiet import quiet

PROBES = range(3)
FACTORS = (1.0, -1.0, 1e4)  # An atom is tried on either side of 0, and far out.
TOLERANCE = 1e-10


class Fingerprint:
    """Of some objectives, constraints or expressions.

    Attributes:
        leaves: Their variables and parameters, in order of first appearance.
        state: What a file holds of them.
    """

    def __init__(self, roots: Sequence[Any]) -> None:
        self.roots, self.leaves = roots, list[Any]()
        self._values: dict[int, list[Any]] = {}  # Each node's, at each probe.
        self._records, self._stand_ins = [np.zeros((len(PROBES), 0))], 0
        self._length, ends = 0, []
        with quiet(), np.errstate(all="ignore"):
            for root in roots:
                for part in [root] if isinstance(root, cp.Expression) else _children(root):
                    for node in postorder(part, _children, self._values):
                        self._values[id(node)] = self._visit(node)
                    self._record(self._values[id(part)])
                ends.append(self._length)
        self.state: dict[str, Any] = {
            "kinds": ["Expression" if isinstance(r, cp.Expression) else _kind(r) for r in roots],
            "leaves": [_described(leaf) for leaf in self.leaves],
            "ends": np.array(ends, dtype=np.int64),
            "values": np.hstack(self._records),
        }
        del self._values, self._records

    def first_difference(self, saved: dict[str, Any]) -> int | None:
        """The position of the first root that differs from a saved state's, leaves apart."""
        own = self.state
        if saved["values"].shape != (len(PROBES), saved["ends"][-1]):
            raise ValueError("a fingerprint is inconsistent")
        ours, theirs = own["values"], saved["values"]
        shared = min(ours.shape[1], theirs.shape[1])
        ours, theirs = ours[:, :shared], theirs[:, :shared]
        differs = ~(abs(ours - theirs) <= TOLERANCE * abs(ours).max(axis=0)).all(axis=0)
        first = differs.argmax() if differs.any() else shared
        pairs = zip(own["kinds"], saved["kinds"], own["ends"], saved["ends"], strict=False)
        for position, (kind, saved_kind, end, saved_end) in enumerate(pairs):
            if kind != saved_kind or end != saved_end or first < end:
                return position
        counts = {len(own["kinds"]), len(saved["kinds"]), len(saved["ends"])}
        return min(counts) if len(counts) > 1 else None

    def matches(self, saved: dict[str, Any]) -> bool:
        return self.first_difference(saved) is None and self.state["leaves"] == saved["leaves"]

    def _visit(self, node: Any) -> list[Any]:
        if isinstance(node, cp.Constant):
            return [node.value for _ in PROBES]
        inputs = [self._values[id(child)] for child in _children(node)]
        if isinstance(node, AffAtom):
            return [node.numeric([each[k] for each in inputs]) for k in PROBES]
        for each in inputs:
            self._record(each)
        if isinstance(node, cp.Variable | cp.Parameter):
            self.leaves.append(node)
            for numbers in _declared_numbers(node):
                self._record([numbers for _ in PROBES])
        elif isinstance(node, RiskMeasure):
            self._record([getattr(node, "eta", 0.0) for _ in PROBES])
        elif isinstance(node, Atom) and len(inputs) == len(node.args):
            for factor in FACTORS:
                self._record([_behavior(node, factor, k) for k in PROBES])
        else:  # Its values would depend on a parameter's, as in a power or a Huber function.
            self._record([float(isinstance(node, cp.Power)) for _ in PROBES])
        self._stand_ins += 1
        return [_probe(f"leaf {self._stand_ins} {k}", node.shape) for k in PROBES]

    def _record(self, values: list[Any]) -> None:
        self._records.append(_condensed(values))
        self._length += self._records[-1].shape[1]


def _children(node: Any) -> list[Any]:
    if isinstance(node, DecisionRule):
        return list(node.depends_on)
    if isinstance(node, cp.Minimize | cp.Maximize):
        return list(node.args)
    if isinstance(node, cp.Variable | cp.Parameter):
        return [bound for bound in _bounds(node) if isinstance(bound, cp.Expression)]
    if isinstance(node, cp.PowCone3D | cp.PowConeND):
        return [*node.args, node.alpha]
    if hasattr(node, "f"):  # A perspective's function.
        return [*node.args, node.f]
    return [*arguments(node), *(e for e in hidden(node) if not isinstance(e, cp.Constant))]


def _bounds(leaf: Any) -> Sequence[Any]:
    return () if leaf.bounds is None else leaf.bounds


def _declared_numbers(leaf: Any) -> list[Any]:
    """A leaf's numeric bounds, a rule's mask, and the entries that an attribute names."""
    numbers = [bound for bound in _bounds(leaf) if not isinstance(bound, cp.Expression)]
    for name in ("boolean", "integer", "sparsity"):
        if not isinstance(entries := leaf.attributes[name], bool | None):
            numbers.append(np.ravel(entries))
    return [*numbers, leaf.mask] if isinstance(leaf, DecisionRule) else numbers


def _kind(root: Any) -> str:
    return type(root).__name__


def _described(leaf: Any) -> dict[str, Any]:
    if isinstance(leaf, ContextParameter):
        kind = "paired context" if leaf.paired else "unpaired context"
    elif isinstance(leaf, cp.Parameter):
        kind = "uncertain" if isinstance(leaf, UncertainParameter) else "parameter"
    else:
        kind = "rule" if isinstance(leaf, DecisionRule) else "variable"
    given = [name for name, v in leaf.attributes.items() if v is not False and v is not None]
    return {"kind": kind, "shape": [int(n) for n in leaf.shape], "attributes": sorted(given)}


def _probe(label: str, shape: Shape) -> Array:
    """Numbers between 0.5 and 1.5 that depend on the label alone, in every release of NumPy."""
    digest = shake_128(label.encode()).digest(4 * prod(shape))
    return (np.frombuffer(digest, "<u4") / 2**32 + 0.5).reshape(shape)


def _behavior(atom: Any, factor: float, k: int) -> Any:
    """An atom's value on probes of its own. Square ones are symmetric and definite."""
    inputs = []
    for i, argument in enumerate(atom.args):
        if isinstance(argument, cp.Constant) and argument.ndim > 1:
            inputs.append(argument.value)  # It may be sparse and vast.
            continue
        value = _probe(f"argument {i} {k}", argument.shape)
        if value.ndim == 2 and value.shape[0] == value.shape[1]:
            value = value + value.T + 3 * len(value) * np.eye(len(value))
        inputs.append(np.asarray(factor * value))
    try:
        return np.reshape(atom.numeric(inputs), atom.shape)
    except (ArithmeticError, AttributeError, ValueError):  # Off its domain, or without values.
        return np.full(atom.shape, np.nan)


def _condensed(values: list[Any]) -> Array:
    """A finite real row for each probe. The last axis of a matrix is summed against weights."""
    if sp.issparse(values[0]):
        shape = values[0].shape
        weights = _probe("weights", shape[-1:])
        rows = np.array([value @ weights if len(shape) > 1 else dense(value) for value in values])
    else:
        rows = np.array(values) + 0.0
        if not np.isfinite(rows).all():
            rows = np.nan_to_num(rows, nan=0.123, posinf=0.456, neginf=-0.789)
        rows = rows @ _probe("weights", rows.shape[-1:]) if rows.ndim > 2 else rows
    rows = rows.reshape(len(values), -1)
    return rows.real + rows.imag / 3 if rows.dtype.kind == "c" else rows
