"""When a constraint need only hold at finitely many points."""

from typing import Any

import numpy as np

from lropt_dsl.arrays import Array
from lropt_dsl.counterpart.dualize import Regions
from lropt_dsl.counterpart.form import Form
from lropt_dsl.counterpart.space import Kind, Space, Terms

VERTICES = 1024
COPIES = 20_000  # The most copies of one constraint, over points or over convex parts.


def is_convex(form: Form, space: Space) -> bool:
    """Whether every row is convex in the uncertainty, by the DCP rules."""
    pending = [form]
    while pending:
        terms = Terms.of(pending.pop().combined(), space)
        if (terms.curvature <= 0).any():
            return False
        for block, at in space.symbols.split(terms.symbol):
            symbols = np.unique(terms.symbol[at])
            inputs = space.inputs(block, symbols)
            inputs = inputs.only(space.nonlinear(inputs))
            monotone = np.tile(np.broadcast_to(block.monotone, block.width), len(symbols))
            if not monotone[inputs.row].all():
                return False
            pending.append(inputs.times(monotone * terms.sign[at[0]]))
    return True


def critical_points(form: Form, space: Space, regions: Regions) -> tuple[Any, Array] | None:
    """A parameter in a nonlinear term, and points of its set among which each row's worst lies."""
    bent = form.only(space.nonlinear(form))
    inside = space.footprint(np.zeros_like(bent.row), bent.symbol)[1]
    risks = [block for block in space.symbols.blocks if block.kind < Kind.LEAF]
    random = {u for block in risks for u in block.expression.parameters()}  # These have a law.
    blocks = [block for block, _ in space.symbols.split(inside) if block.expression not in random]
    for block in blocks:
        if (points := regions[block.expression].concrete().finite_points()) is not None:
            return block.expression, np.unique(points, axis=0)
    if is_convex(form, space):
        read = space.footprint(np.zeros_like(form.row), form.symbol)[1]
        for block in blocks:
            region = regions[block.expression].concrete().projected(read - block.start)
            if (points := region.vertices(VERTICES)) is not None:
                return block.expression, np.unique(points, axis=0)
    return None
