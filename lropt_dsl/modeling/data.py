"""The one place where users' observations are checked and copied."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from lropt_dsl.arrays import Array, Shape
from lropt_dsl.errors import DataError


@dataclass(frozen=True, eq=False)
class Observations:
    """A private copy of some data."""

    values: Array  # Of shape (rows, *shape), and read-only.
    columns: tuple[Any, ...] | None = None  # Labels, if the data came in a frame.
    index: Any = None

    def __len__(self) -> int:
        return len(self.values)

    @property
    def flat(self) -> Array:
        """One flat observation per row."""
        return self.values.reshape(len(self), -1)


def read(data: Any, shape: Shape, name: str, like: Observations | None = None) -> Observations:
    """Check that `data` has one finite observation of `shape` per row.

    `like` is earlier data for the same parameter, by whose column labels a frame is matched.
    """
    try:
        if np.iscomplexobj(data):
            raise TypeError("it is complex")
        values = np.array(data, dtype=float, order="C")
    except (TypeError, ValueError) as error:
        raise DataError(f"{name} must hold real numbers only ({error}).") from None
    size = int(np.prod(shape))
    if size == 1 and values.ndim and values.size == len(values):
        values = values.reshape(-1, *shape)
    if values.ndim == 0 or values.shape[1:] != shape:
        transposed = values.ndim == 2 and values.shape[:1] == shape
        remedy = "It looks transposed: pass data.T." if transposed else "Give one per row."
        raise DataError(
            f"{name} has shape {values.shape}, but each observation has shape {shape}. {remedy}"
        )
    if not len(values):
        raise DataError(f"{name} has no rows. Give at least one observation.")
    if not np.isfinite(values).all():
        row, *entry = np.argwhere(~np.isfinite(values))[0].tolist()
        where = f"row {row}" + (f", column {', '.join(map(str, entry))}" if entry else "")
        raise DataError(f"{name} has a NaN or infinite value in {where}. Drop or fill such rows.")
    values.flags.writeable = False
    return Observations(values)


def check_paired(named: list[tuple[str, Observations]]) -> None:
    """Refuse data sets whose rows cannot have been seen together."""
    if len({len(observations) for _, observations in named}) > 1:
        lengths = ", ".join(f"{name} has {len(rows)}" for name, rows in named)
        raise DataError(
            f"Data that is matched row by row differs in length: {lengths}. Align the rows, or "
            "pass paired=False for a ContextParameter that is independent of the uncertain data."
        )


def read_shape(shape: Any) -> Shape:
    """A leaf's `shape` argument, as a tuple."""
    entries = tuple(shape) if isinstance(shape, tuple | list) else (shape,)
    if not all(isinstance(n, int | np.integer) and n > 0 for n in entries):
        raise DataError(f"shape must be (), a positive integer or a tuple of them; got {shape!r}.")
    return tuple(map(int, entries))
