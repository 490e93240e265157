"""Rows that hold maxima, as equivalent rows that hold fewer."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import scipy.sparse as sp

from lropt_dsl.arrays import Array, matches
from lropt_dsl.counterpart.form import Form
from lropt_dsl.counterpart.space import Kind, NotLinearError, Space, Terms
from lropt_dsl.errors import RobustRuleError
from lropt_dsl.sets.base import UncertaintySet

PIECES = 4096  # The most that one sum of maxima may expand into.
ENTRIES = 3_000_000  # The most nonzeros that expansion may add to one constraint.


class TooManyPiecesError(RobustRuleError):
    """A sum of maxima is past the limit on enumeration."""


def convex_maxima(terms: Terms) -> Array:
    """Which terms are maxima with a nonnegative coefficient."""
    return (terms.kind == Kind.MAXIMUM) & (terms.sign > 0)


def separate(
    form: Form, terms: Terms, space: Space, regions: Mapping[Any, UncertaintySet]
) -> tuple[Form, Form, Array] | None:
    """Split rows into sums of parts that range independently, so that their worst cases add up.

    Returns:
        What is left of the rows, the parts taken out, and the row that each came from; or None
        if no row has two independent convex parts.
    """
    convex = terms.curvature > 0
    if np.bincount(terms.row[convex]).max(initial=0) < 2:
        return None
    from scipy.sparse.csgraph import connected_components

    # Link each (row, symbol) to the independent blocks of coordinates that it reads in that row.
    span, uncertain = space.symbols.size, np.flatnonzero(form.symbol)
    keys, node = np.unique(form.row[uncertain] * span + form.symbol[uncertain], return_inverse=True)
    reader, label = space.footprint(np.arange(len(keys)), keys % span)
    for block, at in list(space.symbols.split(label)):
        _, first, same = np.unique(
            regions[block.expression].blocks(label[at] - block.start), True, True
        )
        label[at] = label[at][first][same]
    blocks, read = np.unique(keys[reader] // span * span + label, return_inverse=True)
    count = len(keys) + len(blocks)
    graph = sp.csr_array((np.ones(len(read)), (reader, len(keys) + read)), shape=(count, count))
    component = np.full(len(form), -1)
    component[uncertain] = connected_components(graph, directed=False)[1][node]

    bent = terms.entries(convex)
    components, first = np.unique(component[bent], return_index=True)
    rows = form.row[bent][first]
    shared = np.bincount(rows)[rows] > 1
    if not shared.any():
        return None
    components, taken = components[shared], np.isin(component, components[shared])
    parts = form.only(taken).moved(len(components), components.searchsorted(component[taken]))
    return form.only(~taken), parts, rows[shared]


def branch(form: Form, terms: Terms, space: Space, limit: int = PIECES) -> tuple[Form, Array]:
    """Replace one maximum in each row by each of its options in turn.

    Returns:
        The pieces, and the row that each came from. A row is the maximum of its pieces.
    """
    candidates = np.flatnonzero(convex_maxima(terms))
    rows, symbols = terms.row[candidates], terms.symbol[candidates]
    widths = np.zeros(len(candidates), dtype=int)
    for block, at in space.symbols.split(symbols):
        widths[at] = block.width
    # The last symbol is the outermost, so a term that it shares with the row is merged first.
    last = np.append(rows[1:] != rows[:-1], True)
    doublings = np.bincount(rows, np.log2(widths), form.size)
    lengths = np.bincount(form.row, minlength=form.size)
    several = np.bincount(rows, minlength=form.size) > 1
    worst = int((doublings * several).argmax())
    if several[worst] and doublings[worst] > np.log2(limit) + 1e-9:
        size = f"about 10^{doublings[worst] * np.log10(2):.1f} pieces, past the limit of {limit:,}"
        raise too_many(space.symbols.block(symbols[rows == worst][-1]).expression, size)
    if (2 ** doublings[several] * lengths[several]).sum() > ENTRIES + len(form):
        size = f"more than {ENTRIES:,} nonzeros"
        raise too_many(space.symbols.block(symbols[-1]).expression, size)

    chosen, copies = candidates[last], np.ones(form.size, dtype=int)
    copies[rows[last]] = widths[last]
    parent, first = np.arange(form.size).repeat(copies), copies.cumsum() - copies
    pieces = [form.only(~terms.entries(np.isin(np.arange(len(terms.row)), chosen))).take(parent)]
    for block, at in space.symbols.split(terms.symbol[chosen]):
        own = chosen[at]
        options = weighted(space, terms.coefficient.take(own), block, terms.symbol[own])
        term, option = np.divmod(options.row, block.width)
        pieces.append(options.moved(len(parent), first[terms.row[own]][term] + option))
    return Form.sum(pieces).combined(), parent


def weighted(space: Space, coefficient: Form, block: Any, symbols: Array) -> Form:
    """The inputs of some entries of a term, each times its row of `coefficient`."""
    repeated = coefficient.take(np.arange(len(symbols)).repeat(block.width))
    try:
        return space.multiply(repeated, space.inputs(block, symbols))
    except NotLinearError:
        raise RobustRuleError(
            block.expression,
            "It holds decisions and is multiplied by a decision, which is not convex.",
            "Keep decisions either inside the function or in its coefficient.",
        ) from None


def too_many(expression: Any, size: str) -> TooManyPiecesError:
    return TooManyPiecesError(
        expression,
        f"The sum of maxima that holds it expands exactly into {size}.",
        "Pass approximate=True to RobustProblem for a safe bound by affine rules, or use a Box "
        "with each term on its own entries, where no expansion is needed.",
    )


def bound_by_rules(form: Form, terms: Terms, space: Space) -> tuple[Form, Form]:
    """Replace each maximum by an affine rule in the uncertainty of its row.

    Returns:
        The rows with rules in place of maxima, and rows that keep each rule above its maximum.
    """
    maxima = convex_maxima(terms)
    chosen, taken = np.flatnonzero(maxima), terms.entries(maxima)
    row, symbol = space.footprint(form.row, form.symbol)
    if np.bincount(row, minlength=form.size)[terms.row[chosen]].sum() > ENTRIES:
        raise RobustRuleError(
            space.symbols.block(terms.symbol[chosen[0]]).expression,
            f"Bounding these maxima by affine rules needs more than {ENTRIES:,} slopes.",
            "Split the parameter into independent ones, or use a Box.",
        )
    term, at = matches(row, terms.row[chosen])
    rules = space.variable(len(chosen))
    if len(term):
        rules += Form.of(len(chosen), term, 1.0, symbol[at], space.variable(len(term)).feature)
    bounded = form.only(taken).moved(len(chosen), chosen.searchsorted(terms.of_entry[taken]))
    return form.only(~taken) + rules.moved(form.size, terms.row[chosen][rules.row]), bounded - rules


def pieces_of(form: Form, space: Space, limit: int) -> tuple[Form, Array]:
    """Every piece of every row, with the row that each came from."""
    parent, form = np.arange(form.size), form.combined()
    while convex_maxima(terms := Terms.of(form, space)).any():
        form, source = branch(form, terms, space, limit)
        parent = parent[source]
        if np.bincount(parent).max() > limit:
            raise too_many(space.symbols.block(terms.symbol[-1]).expression, f"over {limit} pieces")
    return form, parent
