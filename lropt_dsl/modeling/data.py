"""The one place where users' observations are checked and copied."""

from dataclasses import dataclass, replace
from math import prod
from os import PathLike
from typing import Any

import numpy as np

from lropt_dsl.arrays import Array, Shape
from lropt_dsl.errors import DataError
from lropt_dsl.modeling.tables import (
    Table,
    as_array,
    as_numbers,
    as_table,
    check_distinct,
    is_missing,
    listed,
    row_name,
    show,
)

Encoding = dict[Any, tuple[Any, ...] | None]  # A frame's columns, with the categories of each.
TOTALS = ("total", "totals", "grand total", "sum", "all")  # How spreadsheets and pivots end.


@dataclass(frozen=True, eq=False)
class Observations:
    """A private copy of some data."""

    values: Array  # Of shape (rows, *shape), and read-only.
    columns: tuple[Any, ...] | None = None  # A label for each flat entry, if it came in a frame.
    index: Any = None
    encoding: Encoding | None = None  # Only if some column was categorical.

    def __len__(self) -> int:
        return len(self.values)

    @property
    def flat(self) -> Array:
        """One flat observation per row."""
        return self.values.reshape(len(self), -1)

    @property
    def sources(self) -> Encoding:
        """The columns that a later frame must have."""
        return self.encoding or dict.fromkeys(self.columns or ())


def read(
    data: Any,
    shape: Shape | None,
    name: str,
    like: Observations | None = None,
    *,
    categories: bool = False,
) -> Observations:
    """Check that `data` has one finite observation of `shape` per row.

    `like` is earlier data for the same parameter, by whose column labels a frame is matched and
    encoded. With `categories`, a categorical column becomes one 0/1 entry for each category that
    occurs. With `shape=None`, the data decides the shape.
    """
    if data is None:
        raise DataError(f"{name} is None. Give an array or a frame with one observation per row.")
    if isinstance(data, str | PathLike):
        raise DataError(f"{name} is a file's name or a text. Read it first, as by pandas.read_csv.")
    table, sources = as_table(data, name), {} if like is None else like.sources
    if table is None:
        cells = as_array(data, name)
    elif table.series and len(table) and np.ndim(table.first[0]):
        cells = as_array(list(table.first), name)  # A series of vectors.
    else:
        return _from_table(table, shape, name, sources, categories)
    if like and cells.ndim in (1, 2):
        raw = cells[:, None] if cells.ndim == 1 else cells
        if _is_unencoded(raw, like):
            return _from_table(Table(dict(enumerate(raw.T))), shape, name, sources, categories)
    index = None if table is None else table.index
    return Observations(_shaped(as_numbers(cells, name, index), shape, name), None, index)


def _is_unencoded(rows: Array, like: Observations) -> bool:
    """Whether unlabelled rows have a cell for each column, with the categories still to encode."""
    encoded = rows.shape[1] == like.flat.shape[1] and rows.dtype.kind in "biuf"
    return rows.shape[1] == len(like.encoding or ()) > 0 and not encoded


def _from_table(
    table: Table, shape: Shape | None, name: str, sources: Encoding, categories: bool
) -> Observations:
    _check_rows(table, name)
    if sources:
        table = _matched(table, sources, name)
    else:
        _check_columns(table, name, categories)
        levels = {label: tuple(each) for label, each in table.levels.items()}
        sources = {label: levels.get(label) for label in table.columns}
    blocks, labels = [], []
    for label, own in sources.items():
        cells = table.columns[label]
        if cells.ndim > 1:
            raise DataError(f"{name} has arrays in column {show(label)}. Give one number a cell.")
        if own is None:
            column = () if table.series and label in (None, "") else (label,)
            blocks.append(as_numbers(cells, name, table.index, column))
            labels.append(label)
        else:
            blocks.append(_one_hot(cells, own, name, table.index, label))
            labels += [f"{label}={level}" for level in own]
    values, encoded = np.column_stack(blocks), any(sources.values())
    if shape is not None and len(labels) == prod(shape):
        _check_grid(labels, shape, name)
        values = values.reshape(-1, *shape)
    elif shape is not None and encoded:
        raise DataError(
            f"{name} has {len(labels)} entries a row once each category has its own "
            f"({listed(labels)}), but the shape is {shape}. Pass shape=None to infer it."
        )
    elif table.series and not encoded:
        values = values[:, 0]
    unnamed = table.series and labels in ([None], [""])
    columns = None if unnamed else tuple(labels)
    values = _shaped(values, shape, name, None if table.series else columns)
    return Observations(values, columns, table.index, sources if encoded else None)


def _check_rows(table: Table, name: str) -> None:
    if not table.columns:
        raise DataError(f"{name} has no columns. If it came from read_csv, check sep=.")
    if not len(table):
        raise DataError(f"{name} has no rows. Give at least one observation.")
    last = None if table.index is None or len(table) == 1 else table.index[-1]
    if isinstance(last, str) and last.strip(" :").lower() in TOTALS:
        raise DataError(
            f"{name} ends with the row {show(last)}, which looks like a sum of the others. Drop it "
            "with .iloc[:-1], or rename it if it is an observation."
        )


def _check_columns(table: Table, name: str, categories: bool) -> None:
    if table.levels and not categories:
        raise DataError(
            f"{name} has categories in column {show(next(iter(table.levels)))}, which only the "
            "data of a ContextParameter may have. Drop the column, or convert it to numbers."
        )
    if "Unnamed: 0" in table.columns:
        raise DataError(
            f"{name} has the column 'Unnamed: 0', which is how pandas reads a saved index. Read "
            "the file with index_col=0, or rename the column if it is data."
        )


def _check_grid(labels: list[Any], shape: Shape, name: str) -> None:
    """Refuse two-level columns that would fill a matrix other than as they are labelled."""
    if len(shape) == 2 and all(isinstance(label, tuple) and len(label) == 2 for label in labels):
        rows, columns = (dict.fromkeys(level) for level in zip(*labels, strict=True))
        grid = [(row, column) for row in rows for column in columns]
        if len(grid) == len(labels) and (grid != labels or len(rows) != shape[0]):
            raise DataError(
                f"{name} has the columns {listed(labels, 4)}, which do not fill a matrix of shape "
                f"{shape} row by row. Put the matrix's rows in the first level, and sort by it."
            )


def _matched(table: Table, sources: Encoding, name: str) -> Table:
    """The table with the columns in `sources`. Position decides only if one side has no names."""
    absent = [label for label in sources if label not in table.columns]
    if not absent:
        return table
    positions = list(range(len(sources)))
    nameless = table.series or positions in (list(table.columns), list(sources))
    if nameless and len(absent) == len(sources) == len(table.columns):
        return replace(table, columns=dict(zip(sources, table.columns.values(), strict=True)))
    remedy = "Columns are matched by name: add or rename them, or pass an array in that order."
    if table.index is not None and all(label in table.index for label in sources):
        remedy = f"It looks transposed: pass data{'.to_frame()' * table.series}.T."
    raise DataError(
        f"{name} lacks {listed(absent)}. It has {listed(table.columns)}, and the parameter's data "
        f"has {listed(sources)}. {remedy}"
    )


def _one_hot(cells: Array, levels: tuple[Any, ...], name: str, index: Any, label: Any) -> Array:
    places = {level: j for j, level in enumerate(levels)}
    result = np.zeros((len(cells), len(levels)))
    for i, cell in enumerate(cells):
        if cell.__hash__ is None or cell not in places:
            where = f"{row_name(index, i)}, column {show(label)}"
            raise DataError(
                f"{name} has a missing value in {where}. Fill it in or drop the row."
                if is_missing(cell)
                else f"{name} has the category {show(cell)} in {where}, but the parameter's data "
                f"has only {listed(levels)}. Use one of those, or add past rows with the new one."
            )
        result[i, places[cell]] = 1
    return result


def _shaped(values: Array, shape: Shape | None, name: str, columns: Any = None) -> Array:
    """The values as read-only rows of a shape."""
    if values.ndim and not values.size:
        raise DataError(f"{name} has no rows or no columns. Give at least one observation.")
    shape = values.shape[1:] if shape is None else shape
    if prod(shape) == 1 and values.ndim and values.size == len(values):
        values = values.reshape(-1, *shape)
    if values.ndim == 0 or values.shape[1:] != shape:
        remedy = "Give one observation per row."
        if values.shape == shape:
            remedy = "For a single observation, pass [data]."
        elif values.ndim == 2 and len(values) == prod(shape):
            remedy = "It looks transposed: pass data.T."
        elif values.ndim > 2 and values.shape[:-1] == shape:
            remedy = "It looks transposed: pass numpy.moveaxis(data, -1, 0)."
        elif values.ndim == 2 and values.shape[1] == prod(shape):
            remedy = f"If each row lists one observation by rows, reshape it to {(-1, *shape)}."
        elif columns:
            remedy = "Select one column for each entry, or change the shape."
        has = f" (columns {listed(columns)})" if columns else ""
        raise DataError(
            f"{name} has shape {values.shape}{has}, but each observation has shape {shape}. "
            + remedy
        )
    values.flags.writeable = False
    return values


def read_one(value: Any, shape: Shape, name: str, like: Observations) -> Array:
    """A copy of one observation. A series, a one-row frame or a dict is matched by name."""
    table, sources = as_table(value, name), like.sources
    if table is not None and table.series:
        ((title, cells),) = table.columns.items()
        if table.index is None or not sources or (len(cells) == 1 and [title] == list(sources)):
            table, value = None, cells
        else:
            check_distinct(table.index, name)
            table = Table({label: cells[i : i + 1] for i, label in enumerate(table.index)})
    elif table is not None and len(table) > 1 and (len(table), len(table.columns)) == shape:
        if sources:  # The data's labels name entries, not rows and columns.
            raise DataError(f"{name} is a whole matrix. Give one row of the frame, or an array.")
        value = np.column_stack(list(table.columns.values()))
        table = None
    if table is not None:
        if len(table) != 1:
            raise DataError(f"{name} has {len(table)} rows. Give one, as by frame.iloc[i].")
        if not sources and isinstance(value, dict):
            raise DataError(f"{name} is a dict, but the data has no column names. Give an array.")
        return _from_table(table, shape, name, sources, False).values[0].copy()
    cells = as_array(value, name)
    if cells.ndim <= 1 and _is_unencoded(cells.reshape(1, -1), like):
        raw = Table(dict(enumerate(cells.reshape(-1, 1))))
        return _from_table(raw, shape, name, sources, False).values[0].copy()
    if cells.shape not in (shape, (1, *shape)) and not cells.size == prod(shape) == 1:
        raise DataError(f"{name} has shape {cells.shape}. Give one value of shape {shape}.")
    if cells.ndim == 1 and like.columns:
        row = Table(dict(zip(like.columns, cells[:, None], strict=True)))  # Faults get names.
        return _from_table(row, shape, name, dict.fromkeys(like.columns), False).values[0].copy()
    return as_numbers(cells, name).reshape(shape)


def check_paired(named: list[tuple[str, Observations]]) -> None:
    """Refuse data sets whose rows cannot have been seen together."""
    if len({len(observations) for _, observations in named}) > 1:
        lengths = ", ".join(f"{name} has {len(rows)}" for name, rows in named)
        raise DataError(
            f"Data that is matched row by row differs in length: {lengths}. Align the rows, or "
            "pass paired=False for a ContextParameter that is independent of the uncertain data."
        )
    check_indexes(named)


def check_indexes(named: list[tuple[str, Observations]]) -> None:
    """Refuse frames of equal length unless they label their rows alike."""
    indexed = [(name, each.index) for name, each in named if each.index is not None]
    for name, index in indexed[1:]:
        first, wanted = indexed[0]
        if index.equals(wanted):
            continue
        pairs = enumerate(zip(wanted, index, strict=True))
        differing = (
            i
            for i, (a, b) in pairs
            if is_missing(a) != is_missing(b) or not (is_missing(a) or a == b)
        )
        if (row := next(differing, None)) is None:
            continue
        remedy = (
            "They have the same labels in another order: call .sort_index() on both."
            if wanted.is_unique and set(index) == set(wanted)
            else 'Align them, as by a.align(b, join="inner", axis=0), using .shift() for a lag. To '
            "pair by position instead, call .reset_index(drop=True) on both."
        )
        raise DataError(
            f"Rows are paired by index, but position {row} is {show(wanted[row])} in {first} and "
            f"{show(index[row])} in {name}. {remedy}"
        )


def entry_labels(observations: Observations | None, shape: Shape, name: str) -> list[str]:
    """What to call each flat entry of a parameter: its column's label, or else `name[i]`."""
    columns = None if observations is None else observations.columns
    if columns and columns != tuple(range(len(columns))):
        return [", ".join(map(str, c)) if isinstance(c, tuple) else str(c) for c in columns]
    return [f"{name}{list(at)}" if at else name for at in np.ndindex(shape)]


def read_shape(shape: Any) -> Shape:
    """A leaf's `shape` argument, as a tuple."""
    entries = tuple(shape) if isinstance(shape, tuple | list) else (shape,)
    if not all(isinstance(n, int | np.integer) and n > 0 for n in entries):
        raise DataError(f"shape must be (), a positive integer or a tuple of them; got {shape!r}.")
    return tuple(map(int, entries))
