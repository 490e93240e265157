"""Runs work on a model in other processes, through joblib and so on any of its back ends.

A model does not survive plain pickling. Tables keyed by `id()` go stale, the receiver hands out
CVXPY ids that the model already uses, and results come back keyed by copies of the user's leaves.
The pickles here pass only between a process and its own workers.
"""

import io
import pickle
import sys
import threading
from collections.abc import Callable, Sequence
from numbers import Integral
from typing import Any

import cvxpy as cp

from lropt_dsl.counterpart.model import Model
from lropt_dsl.counterpart.scoring import Scorer
from lropt_dsl.counterpart.translate import Survey
from lropt_dsl.errors import DataError, LroptError
from lropt_dsl.internals import ID_COUNTER
from lropt_dsl.modeling.data import Observations
from lropt_dsl.sets.base import UncertaintySet

IDENTIFIED = (cp.Expression, cp.Constraint, Observations, UncertaintySet)  # Compared with `is`.

_turn = threading.Lock()  # CVXPY keeps global state, so a process runs one task at a time.
_thread = threading.local()


def workers(n_jobs: int | None) -> int:
    """How many tasks can run at once. None follows `joblib.parallel_config`, and is otherwise 1."""
    whole = isinstance(n_jobs, Integral) and not isinstance(n_jobs, bool)
    if n_jobs is not None and not (whole and n_jobs):
        raise DataError(f"n_jobs must be a nonzero integer (-1 for all) or None; got {n_jobs!r}.")
    unset = n_jobs is None and "joblib" not in sys.modules  # Its import costs hundreds of solves.
    if n_jobs == 1 or unset or getattr(_thread, "in_task", False):
        return 1
    import joblib

    return int(joblib.effective_n_jobs(n_jobs))


def mapped(
    function: Callable[[Any], Any], items: Sequence[Any], model: Model, n_jobs: int | None
) -> list[Any]:
    """`[function(item) for item in items]`, where `function` holds the model and items are plain.

    Leaves and sets in the results are the caller's own objects, wherever the work was done.
    """
    if workers(n_jobs) == 1 or len(items) < 2:
        return [function(item) for item in items]
    import joblib

    # As bytes, it is part of each task. Dask would scatter an object, and lose it with a worker.
    parcel, originals = _packed(model, function)
    calls = (joblib.delayed(_task)(parcel, item) for item in items)
    results = []
    for reply in joblib.Parallel(n_jobs, batch_size=1)(calls):
        result, error = _Receiver(reply, originals).load()
        if error is not None:
            raise error
        results.append(result)
    return results


def _packed(model: Model, function: Callable[[Any], Any]) -> tuple[bytes, list[Any]]:
    """The work as bytes, and the objects in it whose identity matters."""
    import cloudpickle

    originals: list[Any] = []

    class Packer(cloudpickle.Pickler):
        def reducer_override(self, item: Any) -> Any:
            if isinstance(item, IDENTIFIED):
                originals.append(item)
            if isinstance(item, Survey):
                return _surveyed, (item.nodes,)
            if isinstance(item, Scorer):
                return Scorer, (item.model,)
            return super().reducer_override(item)

    buffer = io.BytesIO()
    packer = Packer(buffer)
    try:
        packer.dump(ID_COUNTER.count)
        packer.dump((model.survey, function))  # The survey lists children first: no deep recursion.
        packer.dump(list(originals))
    except (pickle.PicklingError, TypeError) as error:
        raise DataError(
            f"n_jobs sends the model to other processes, but it cannot be pickled ({error}). "
            "Pass n_jobs=1, or keep open files and locks out of samplers and predictors."
        ) from error
    return buffer.getvalue(), originals


def _surveyed(nodes: list[Any]) -> Survey:
    survey = Survey()
    for node in nodes:
        survey(node)
    return survey


def _task(parcel: bytes, item: Any) -> bytes:
    """Unpack the work, do one item of it, and refer to what was sent by its number."""
    import cloudpickle

    with _turn:
        unpacker = pickle.Unpickler(io.BytesIO(parcel))
        ID_COUNTER.count = max(unpacker.load(), ID_COUNTER.count)
        function, copies = unpacker.load()[1], unpacker.load()
        _thread.in_task = True
        try:
            outcome: tuple[Any, LroptError | None] = function(item), None
        except LroptError as error:
            outcome = None, error
        finally:
            _thread.in_task = False
    numbers = {id(copy): number for number, copy in enumerate(copies)}

    class Sender(cloudpickle.Pickler):
        def persistent_id(self, item: Any) -> int | None:
            return numbers.get(id(item))

    buffer = io.BytesIO()
    Sender(buffer).dump(outcome)
    return buffer.getvalue()


class _Receiver(pickle.Unpickler):
    def __init__(self, reply: bytes, originals: list[Any]) -> None:
        super().__init__(io.BytesIO(reply))
        self.originals = originals

    def persistent_load(self, number: Any) -> Any:
        return self.originals[number]
