"""Data in the forms that users hold it, and results that carry its labels."""

import io
import subprocess
import sys
from decimal import Decimal
from fractions import Fraction

import cvxpy as cp
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
import torch

import lropt_dsl as lr
from lropt_dsl.modeling.data import check_paired, read

ROWS = [[1, 2], [3, 4], [5, 7]]
DAYS = pd.date_range("2024-03-01", periods=3)


def frame(**changes):
    return pd.DataFrame(ROWS, index=DAYS, columns=["north", "south"]).assign(**changes)


def weather():
    sky = pd.Categorical(["sun", "rain", "sun"], categories=["sun", "snow", "rain"])
    return pd.DataFrame({"heat": [20.5, 11, 25], "sky": sky, "open": [True, False, True]}, DAYS)


FORMS = {
    "lists": ROWS,
    **{t: np.array(ROWS, dtype=t) for t in ("uint8", "float16", "longdouble", ">i4", "object")},
    "fortran": np.asfortranarray(ROWS),
    "masked": np.ma.array(ROWS, mask=False),
    "sparse": sp.csr_array(ROWS),
    "records": frame().to_records(index=False),
    "tensor": torch.tensor(ROWS, dtype=torch.bfloat16, requires_grad=True),
    "tensors": list(torch.tensor(ROWS, dtype=torch.float32, requires_grad=True)),
    "pandas": frame(),
    "nullable": frame().astype({"north": "Int64", "south": "Float32"}),
    "objects": frame(north=[Decimal(1), Fraction(3), 5]),
    "sparse columns": frame().astype(pd.SparseDtype(float)),
    "polars": pl.DataFrame({"a": [1, 3, 5], "b": [Decimal(2), Decimal(4), Decimal(7)]}),
    "series of vectors": pd.Series(ROWS),
    "polars vectors": pl.Series(ROWS),
    "dict": {"a": [1, 3, 5], "b": pd.Series([2, 4, 7])},
    "labelled rows": [{"a": 1, "b": 2}, {"b": 4, "a": 3}, pd.Series({"b": 7, "a": 5})],
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_numbers(form):
    data = lr.UncertainParameter(2, data=FORMS[form]).data
    assert data.dtype == float and data.tolist() == ROWS and not data.flags.writeable


@pytest.mark.parametrize("series", [pd.Series([1, 3], name="a"), pl.Series("a", [1, 3])])
def test_a_series_is_a_scalar_history(series):
    z = lr.ContextParameter(data=series)
    assert (z.shape, z.columns, z.data.tolist()) == ((), ("a",), [1, 3])
    assert read(pd.Series([4, 5]), (), "later", z.observations).values.tolist() == [4, 5]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (
            frame(south=[2, None, 7]),
            r"missing.*row 2024-03-02 \(position 1\), column 'south'.*drop",
        ),
        (frame(south=pd.array([2, 4, None], "Int64")), "missing.*2024-03-03.*'south'"),
        (frame(south=pd.array([True, None, True], "boolean")), "missing.*2024-03-02"),
        (frame(north=[1, np.inf, 2]), "infinite.*'north'"),
        (pl.DataFrame({"a": [1, 2], "b": [1, None]}), "missing.*row 1, column 'b'"),
        (np.ma.masked_equal(ROWS, 4), "missing.*row 1, column 1"),
        (list(np.ma.masked_equal(ROWS, 4)), "missing.*row 1, column 1"),
        ([[1, 2], [None, 3]], "missing.*row 1, column 0"),
        (frame(south=["2", "4", "n.a."]), "text 'n.a.' in row 2024-03-03.*na_values"),
        (frame(south=["2.000", "4", "7"]), "'2.000' as text.*to_numeric"),
        ([[1, 2], [3, "4"]], "as text in row 1, column 1"),
        (frame(south=DAYS), "date 2024-03-01.*'south'.*set_index"),
        (frame(south=DAYS.tz_localize("UTC")), "date.*'south'"),
        (frame(south=DAYS.to_period()), "date.*'south'"),
        (frame(south=DAYS - DAYS[0]), "duration.*total_seconds"),
        (pl.DataFrame({"a": [1], "b": [DAYS[0].date()]}), "date.*'b'"),
        ([[1, np.datetime64(1, "ns")]], "date"),
        (frame(south=pd.Categorical([2, 4, 7])), "categories in column 'south'"),
        (np.array(ROWS) * 1j, "complex"),
        (frame().T, "transposed"),
        (np.transpose(ROWS), "transposed"),
        (frame(east=1), "'north', 'south', 'east'.*Select"),
        (frame().set_axis(["a", "a"], axis=1), "'a' twice"),
        (pd.read_csv(io.StringIO(",a\n0,5\n1,6")), "index_col=0"),
        (frame().iloc[:0], "no rows"),
        (frame(south=np.nan), "no values in column 'south'"),
        (pd.read_csv(io.StringIO("day;a;b\nx;1;2"), index_col=0), "sep="),
        (pd.read_csv(io.StringIO("day,a,b\nx,1,2\ny,3,4\nTotal,4,6"), index_col=0), "'Total'"),
        ([[1, 2], [3]], "ragged: item 1"),
        (pl.LazyFrame({"a": [1], "b": [2]}), "collect"),
        ({"a": frame().north, "b": frame().south[::-1]}, "indexes differ"),
    ],
)
def test_bad_data_is_named(data, message):
    with pytest.raises(lr.DataError, match=f"data of demand.*{message}"):
        lr.UncertainParameter(2, data=data, name="demand")


def test_a_flat_frame_fills_a_matrix_by_rows():
    flat = pd.DataFrame([range(6)], columns=pd.MultiIndex.from_product([["a", "b"], [*"xyz"]]))
    assert read(flat, (2, 3), "data").values.tolist() == [[[0, 1, 2], [3, 4, 5]]]
    with pytest.raises(lr.DataError, match="row by row"):
        read(flat, (3, 2), "data")


def test_later_frames_are_matched_by_name():
    like = read(frame(), (2,), "data")
    shuffled = frame(note="text")[["south", "note", "north"]]
    for later in (shuffled, pl.DataFrame(shuffled.to_dict("list")), pd.DataFrame(ROWS), ROWS):
        assert read(later, (2,), "later", like).values.tolist() == ROWS
    numbered = read(pd.DataFrame(ROWS), (2,), "data")
    assert read(pd.DataFrame(ROWS)[[1, 0]], (2,), "later", numbered).values.tolist() == ROWS
    with pytest.raises(lr.DataError, match="lacks 'south'"):
        read(frame().rename(columns={"south": "South"}), (2,), "later", like)
    with pytest.raises(lr.DataError, match="transposed"):
        read(frame()[:2].T, (2,), "later", like)


def test_paired_frames_must_share_their_index():
    def pair(a, b):
        check_paired([("u", read(a, (2,), "u")), ("z", read(b, (2,), "z"))])

    pair(frame(), frame())
    pair(frame(), ROWS)
    with pytest.raises(lr.DataError, match=r"2024-03-01 in u and 2024-03-03 in z.*sort_index"):
        pair(frame(), frame()[::-1])
    with pytest.raises(lr.DataError, match="another order"):
        pair(pd.DataFrame(ROWS), pd.DataFrame(ROWS).iloc[[0, 2, 1]])
    with pytest.raises(lr.DataError, match="shift"):
        pair(frame()[1:], frame()[:-1])


def test_categories_are_encoded_alike_later():
    z = lr.ContextParameter(None, weather())
    assert z.columns == ("heat", "sky=sun", "sky=rain", "open")
    assert z.data.tolist() == [[20.5, 1, 0, 1], [11, 0, 1, 0], [25, 1, 0, 1]]
    later = pl.DataFrame({"open": [False], "sky": ["rain"], "heat": [3]})
    for rows in (later, [[3, "rain", False]], [[3, 0, 1, 0]]):
        assert read(rows, z.shape, "later", z.observations).values.tolist() == [[3, 0, 1, 0]]
    with pytest.raises(lr.DataError, match=r"'snow'.*column 'sky'.*only 'sun', 'rain'"):
        z.value = {"heat": 0, "sky": "snow", "open": True}
    with pytest.raises(lr.DataError, match="shape=None"):
        lr.ContextParameter(3, weather())
    with pytest.raises(lr.DataError, match=r'astype\("category"\)'):
        lr.ContextParameter(None, weather().astype({"sky": str}))
    with pytest.raises(lr.DataError, match=r"missing value in row 2024-03-02.*'sky'"):
        lr.ContextParameter(None, weather().assign(sky=pd.Categorical(["a", None, "b"])))


@pytest.mark.parametrize(
    ("dtype", "first"), [(pl.Categorical, [0, 1]), (pl.Enum(["y", "q", "x"]), [1, 0])]
)
def test_polars_categories(dtype, first):
    z = lr.ContextParameter(data=pl.Series("kind", ["y", "x"], dtype))
    z.value = "y"
    assert z.data[0].tolist() == z.value.tolist() == first


def test_a_lone_category_is_read_encoded_or_not():
    z = lr.ContextParameter(data=weather().iloc[[0, 2]])
    for value in (z.data[1], [25, "sun", True]):
        z.value = value
        assert z.value.tolist() == [25, 1, 1]


def test_a_value_is_matched_by_name():
    z, mixed = lr.ContextParameter(data=weather(), name="z"), weather().iloc[:, ::-1].assign(x="a")
    row = mixed.iloc[1]
    for value in (row, mixed.iloc[[1]], row.to_dict(), z.data[1], (11, "rain", False)):
        z.value = None
        z.value = value
        assert z.value.tolist() == [11, 0, 1, 0]
    for bad, message in [
        (mixed, "3 rows"),
        (row.drop("heat"), "lacks 'heat'"),
        ({**row, "heat": np.nan}, "missing.*'heat'"),
        ([1, 2], r"shape \(2,\)"),
        ([np.nan, 0, 1, 0], "missing.*'heat'"),
    ]:
        with pytest.raises(lr.DataError, match=f"value of z.*{message}"):
            z.value = bad
        assert z.value.tolist() == [11, 0, 1, 0]


def test_values_are_read_by_rows_and_keep_their_attributes():
    z = lr.ContextParameter((2, 2), [[[1, 2], [3, 4]]], nonneg=True, value=[[1, 2], [3, 4]])
    assert (z.value == z.data[0]).all()
    with pytest.raises(lr.DataError, match="nonnegative"):
        z.value = -z.data[0]
    scalar, x = lr.ContextParameter((), frame().north), cp.Variable()
    for value in (3, frame().iloc[1], frame().north.iloc[[1]], torch.tensor(3.0)):
        scalar.value = value
        assert cp.Problem(cp.Minimize(x), [x >= scalar]).solve() == pytest.approx(3)


@pytest.mark.parametrize(
    "wrap", [np.asarray, torch.from_numpy, lambda a: pd.DataFrame(a, copy=False)]
)
def test_later_changes_change_nothing(wrap):
    array = np.array(ROWS, dtype=float)
    z = lr.ContextParameter(2, wrap(array))
    z.value = wrap(array[:1])
    array[:] = 0
    assert z.data.tolist() == ROWS and z.value.tolist() == ROWS[0]


def solved_rule(u, observed, target):
    rule = lr.DecisionRule((), observed)
    lr.RobustProblem(cp.Minimize(0), [rule == target]).solve()
    return rule


def test_a_rule_reads_frames_by_name():
    u = lr.UncertainParameter(2, lr.Box.from_bounds(0, 9), frame())
    swapped = frame(note="a")[["south", "note", "north"]]
    rule = solved_rule(u, [u[1], u[:1]], 10 * u[0] + u[1])
    assert rule(swapped) == pytest.approx([12, 34, 57])
    assert rule(swapped.iloc[1]) == rule({"north": 3, "south": 4}) == pytest.approx(34)
    assert rule(torch.tensor([4.0, 3.0], requires_grad=True)) == pytest.approx(34)
    rule = solved_rule(u, u[1], 2 * u[1])
    assert rule(swapped) == pytest.approx([4, 8, 14]) == rule(swapped.south)
    assert np.shape(rule(swapped.iloc[0])) == () and rule(swapped.iloc[0]) == pytest.approx(4)
    with pytest.raises(lr.DataError, match="lacks 'south'"):
        rule(frame()[["north"]])
    with pytest.raises(lr.DataError, match="cannot be matched by name"):
        solved_rule(u, 2 * u, u[0])(frame())


def test_worst_cases_carry_labels_as_text():
    data = frame().rename(columns={"south": "<b>south"})
    u, v = (lr.UncertainParameter(2, lr.Box.from_bounds(1, [3, 5]), data, name) for name in "uv")
    problem = lr.RobustProblem(cp.Minimize(0))
    worst = problem.worst_case(u[1] - u[0])
    assert worst.to_frame().to_dict("list") == {"value": [4], "north": [1], "<b>south": [5]}
    assert "<b>south" in repr(worst)
    assert "&lt;b&gt;south" in worst._repr_html_() and "<b>" not in worst._repr_html_()
    assert problem.worst_case(u - v).to_frame().loc[0, "v: north"] == 1
    long = problem.worst_case(np.arange(30) * u[0])
    assert repr(long).splitlines()[2].split()[:2] == ["29", "87"]


def test_a_training_result_escapes_names():
    data = np.random.default_rng(0).normal(size=400)
    u, x = lr.UncertainParameter((), data=data, name="<i>u"), cp.Variable()
    html = lr.RobustProblem(cp.Minimize(x), [u <= x]).train(learn="size")._repr_html_()
    assert "at most 5%" in html and "&lt;i&gt;u" in html and "<i>" not in html


def test_numpy_data_loads_no_other_library():
    script = """
import sys, cvxpy as cp, numpy as np, lropt_dsl as lr
u, x = lr.UncertainParameter(2, data=np.random.default_rng(0).normal(size=(99, 2))), cp.Variable(2)
z = lr.ContextParameter(2, [[1, 2]], paired=False, value=np.ones(2))
problem = lr.RobustProblem(cp.Minimize(z @ x), [u <= x])
problem.solve(), repr(problem.worst_case(u - x))
print({"pandas", "polars", "torch", "matplotlib"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"
