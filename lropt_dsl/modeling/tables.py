"""Users' containers, taken apart into arrays and labelled columns."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import date, time, timedelta
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
import scipy.sparse as sp

from lropt_dsl.arrays import Array
from lropt_dsl.errors import DataError, abbreviate


@dataclass(frozen=True)
class Table:
    """Columns of equal length, whose cells are as the user gave them."""

    columns: dict[Any, Array]
    index: Any = None  # A pandas index.
    levels: dict[Any, list[Any]] = field(default_factory=dict)  # Of the categorical columns.
    series: bool = False

    def __len__(self) -> int:
        return len(next(iter(self.columns.values()), ()))

    @property
    def first(self) -> Array:
        """The first column, which is a series' only one."""
        return next(iter(self.columns.values()))


def as_table(data: Any, name: str) -> Table | None:
    """The columns of a frame, series, dict, record array or list of labelled rows; else None."""
    if isinstance(data, np.ndarray):
        fields = data.dtype.names
        return _from_mapping({key: data[key] for key in fields}, name) if fields else None
    if isinstance(data, list | tuple):
        return _from_records(data, name) if data and hasattr(data[0], "keys") else None
    if isinstance(data, Mapping):
        return _from_mapping(data, name)
    if isinstance(data, Real | np.generic):
        return None
    import narwhals as nw

    if nw.dependencies.is_pandas_like_dataframe(data):
        check_distinct(data.columns, name)
    frame = nw.from_native(data, allow_series=True, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        raise DataError(f"{name} is a lazy frame. Call .collect() on it first.")
    if not isinstance(frame, nw.DataFrame | nw.Series):
        return None
    index, single = nw.maybe_get_index(frame), isinstance(frame, nw.Series)
    each = [frame] if isinstance(frame, nw.Series) else list(frame.iter_columns())
    columns, levels = {}, {}
    for series in each:
        if series.dtype in (nw.Categorical, nw.Enum):
            columns[series.name] = cells = np.fromiter(series.to_list(), dtype=object)
            seen = {cell for cell in cells if not is_missing(cell)}
            if index is not None:
                order = series.to_native().cat.categories.tolist()
            else:
                order = getattr(series.dtype, "categories", None) if series.dtype == nw.Enum else ()
            levels[series.name] = [level for level in order or sorted(seen) if level in seen]
        else:
            columns[series.name] = series.to_numpy()
    return Table(columns, None if index is None else index.copy(deep=True), levels, single)


def _from_mapping(data: Mapping[Any, Any], name: str) -> Table:
    """A dict of columns, or of the cells of one row."""
    columns, levels, index = {}, {}, None
    for label, cells in data.items():
        inner = as_table(cells, name) if hasattr(cells, "to_frame") else None
        if inner is None:
            columns[label] = np.atleast_1d(as_array(cells, name))
            continue
        if inner.index is not None:
            if index is not None and not index.equals(inner.index):
                raise DataError(
                    f"{name} has series whose indexes differ, first in {show(label)}. Align them "
                    "with pandas.DataFrame(data)."
                )
            index = inner.index
        columns[label] = inner.first
        if inner.levels:
            (levels[label],) = inner.levels.values()
    if len({len(cells) for cells in columns.values()}) > 1:
        lengths = listed(f"{label}: {len(cells)}" for label, cells in columns.items())
        raise DataError(f"{name} has columns of unequal length ({lengths}). Give whole rows.")
    return Table(columns, index, levels)


def _from_records(rows: Any, name: str) -> Table:
    if not all(hasattr(row, "keys") and not hasattr(row, "columns") for row in rows):
        raise DataError(
            f"{name} is a list of frames, or mixes labelled rows with others. Give one frame with "
            "one observation per row, or an array."
        )
    for row in rows:
        check_distinct(row.keys(), name)
    labels = dict.fromkeys(label for row in rows for label in row.keys())  # noqa: SIM118
    return _from_mapping({label: [row.get(label) for row in rows] for label in labels}, name)


def as_array(data: Any, name: str) -> Array:
    """An array of any type, perhaps a view. Nested lists are rows, and masked cells are missing."""
    if hasattr(data, "detach"):  # A torch tensor, on any device and of any precision.
        tensor = data.detach().cpu().to_dense()
        return (tensor.double() if tensor.is_floating_point() else tensor).numpy(force=True)
    if sp.issparse(data):
        return data.toarray()
    if np.ma.isMaskedArray(data):
        blank = np.nan if data.dtype.kind in "biuf" else np.array(None)
        return np.where(np.ma.getmaskarray(data), blank, np.ma.getdata(data))
    if not isinstance(data, list | tuple):
        return np.asarray(data)
    if all(isinstance(cell, float | int) for cell in data):
        return np.array(data)
    rows = [as_array(row, name) for row in data]
    for i, row in enumerate(rows):
        if row.shape != rows[0].shape:
            raise DataError(
                f"{name} is ragged: item {i} has shape {row.shape}, but item 0 has shape "
                f"{rows[0].shape}. Give every row the same shape."
            )
    plain = all(row.dtype.kind in "biuf" for row in rows)
    return np.stack(rows if plain else [_as_objects(row) for row in rows])


def _as_objects(cells: Array) -> Array:
    """Cells that keep their own types when stacked. NumPy would turn nanoseconds into integers."""
    if cells.dtype.kind in "mM":
        return np.fromiter(cells.flat, dtype=object).reshape(cells.shape)
    return cells.astype(object)


def as_numbers(cells: Array, name: str, index: Any = None, label: tuple[Any, ...] = ()) -> Array:
    """A finite float copy of some cells. `label` holds their column's label, if they have one."""

    def refuse(position: Any, what: str, remedy: str) -> DataError:
        at = [int(i) for i in np.unravel_index(position, cells.shape)]
        places = [row_name(index, at[0])] if at else []
        if column := ", ".join(map(show, label or at[1:])):
            places.append(f"column {column}")
        return DataError(f"{name} has {what}{' in ' * bool(places)}{', '.join(places)}. {remedy}")

    if cells.dtype.kind in "biuf":
        values = np.array(cells, dtype=float, order="C")
    else:
        values, faults = np.full(cells.shape, np.nan), []
        for i, cell in enumerate(cells.flat):
            if is_missing(cell):
                continue
            if isinstance(cell, Real | Decimal | np.bool_) and not isinstance(cell, np.timedelta64):
                values.flat[i] = float(cell)
            else:
                faults.append((i, cell))
        if faults:  # One stray word makes a whole column text, so that is the cell to show.
            i, cell = next((fault for fault in faults if not _spells_number(fault[1])), faults[0])
            raise refuse(i, *_complaint(cell))
    if not (good := np.isfinite(values)).all():
        first, count = int(good.argmin()), int((~good).sum())
        what = "a missing value (NaN)" if np.isnan(values.flat[first]) else "an infinite value"
        if label and count == len(cells) > 1 and np.isnan(values).all():
            raise DataError(f"{name} has no values in column {show(label[0])}. Drop the column.")
        others = f"There are {count - 1:,} more. " * (count > 2)
        raise refuse(first, what, f"{others}Fill it in or drop the row, as by fillna or dropna.")
    return values


def _spells_number(cell: Any) -> bool:
    try:
        return isinstance(cell, str) and float(cell) is not None
    except ValueError:
        return False


def _complaint(cell: Any) -> tuple[str, str]:
    """What a cell that is no number is, and what to do about it."""
    if _spells_number(cell):
        return f"the number {show(cell)} as text", "Convert it, as by pandas.to_numeric."
    if isinstance(cell, str | bytes):
        return (
            f"the text {show(cell)}",
            "If it stands for a number, convert it (read_csv takes sep=, decimal=, thousands= and "
            "na_values=). If it names the row, move the column to the index. A ContextParameter "
            'also takes categories, marked by .astype("category").',
        )
    if isinstance(cell, timedelta | np.timedelta64):
        return f"the duration {cell}", "Convert it to a number, as by .dt.total_seconds()."
    if isinstance(cell, date | time | np.datetime64) or hasattr(cell, "to_timestamp"):
        return (
            f"the date {show(cell)}",
            "Move the column to the index with set_index, drop it, or derive numbers from it.",
        )
    if isinstance(cell, complex | np.complexfloating):
        return "a complex number", "Give real numbers, with the two parts in separate columns."
    return f"a {type(cell).__name__}", "Give real numbers, in an array, a list or a frame."


def is_missing(cell: Any) -> bool:
    """Whether a cell is None, NaN, or one of pandas' NA and NaT."""
    nan = isinstance(cell, float | np.floating) and cell != cell
    return nan or cell is None or type(cell).__name__ in ("NAType", "NaTType")


def check_distinct(labels: Iterable[Any], name: str) -> None:
    """Refuse labels that cannot tell columns apart."""
    if repeated := [label for label, count in Counter(labels).items() if count > 1]:
        raise DataError(f"{name} has the label {show(repeated[0])} twice. Rename or drop one.")


def row_name(index: Any, row: int) -> str:
    """A row by its label, and by its position where that differs."""
    label = str(row) if index is None else show(index[row])
    return f"row {row}" if label == str(row) else f"row {label} (position {row})"


def show(label: Any) -> str:
    """A label or a cell, for a message."""
    if isinstance(label, np.datetime64):
        return str(np.datetime_as_string(label, unit="auto"))
    text = repr(str(label)) if isinstance(label, str) else str(label).removesuffix(" 00:00:00")
    return abbreviate(text, 60)


def listed(labels: Iterable[Any], most: int = 8) -> str:
    """The first few of some labels."""
    every = list(labels)
    rest = f" and {len(every) - most:,} more" * (len(every) > most)
    return ", ".join(map(show, every[:most])) + rest
