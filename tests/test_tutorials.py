"""Each tutorial runs, opens as a notebook, and prints what its prose says that it prints."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import jupytext
import matplotlib.pyplot as plt
import numpy as np
import pytest

ROOT = Path(__file__).parents[1]
TUTORIALS = sorted((ROOT / "tutorials").glob("*.py"))
each_tutorial = pytest.mark.parametrize("path", TUTORIALS, ids=lambda path: path.stem)


def first_model(t):
    assert 0.45 < t.overruns < 0.55
    assert 0.08 < t.guessed.violation < 0.12
    assert t.mixed.min() > 1
    assert 0.93 < t.fitted.coverage < 0.97
    assert t.fitted.violation < 0.01
    assert t.worst.value == pytest.approx(100, rel=1e-5)
    assert t.trained.objective > t.fitted.objective
    assert t.trained.violation < 0.05


def learning_a_set(t):
    def lowest(region):
        return region.center - region.radius * np.linalg.norm(region.scale, axis=1)

    assert t.covering.objective < 0
    assert t.result.objective > t.result.standard_objective
    standard, learned = lowest(t.result.standard_sets[t.demand]), lowest(t.result.sets[t.demand])
    assert (t.past["sport"] < standard[0]).mean() < 0.005
    assert learned[0] > standard[0]
    assert learned[1] < standard[1]
    assert t.learned.violation < 0.05
    assert t.learned.coverage < 0.85
    assert t.learned.realized == pytest.approx(t.learned.objective, rel=0.03)
    assert t.problem.value == pytest.approx(t.result.objective, rel=1e-5)
    assert t.problem.certificate is not None


def portfolio(t):
    assert t.covering.violation < 0.02
    assert 1.6 < t.trained.objective / t.covering.objective < 2.6
    assert 0.03 < t.trained.violation < 0.06
    assert t.days.mean().idxmax() == "SMI"
    assert t.later.violation > 0.07
    assert (t.future.std() > 1.2 * t.past[-400:].std()).all()


def inventory(t):
    fixed, adaptive = t.fixed_outcome, t.adaptive_outcome
    assert max(fixed.violation, adaptive.violation) < 0.05
    assert adaptive.objective < fixed.objective
    assert adaptive.realized < fixed.realized
    assert abs(t.orders.slopes[1:]).argmax(axis=1).tolist() == [0, 1, 2, 3, 4]
    assert np.diag(t.orders.slopes, -1).min() > 0.8


def contextual_capacity(t):
    assert t.static_outcome.violation > 0.1
    assert t.outcome.violation < 0.05
    assert t.outcome.objective < t.static_outcome.objective


def conformal_routing(t):
    *ellipsoids, union = t.outcomes.values()
    assert all(0.9 < outcome.coverage < 0.99 for outcome in t.outcomes.values())
    assert all(union.objective < 0.85 * other.objective for other in ellipsoids)
    assert all(union.realized < other.realized for other in ellipsoids)
    stormy = np.linalg.norm(t.middles[:, None] - t.today, axis=-1).min(axis=1) < 1
    *through, around = (shares[stormy].sum() for _, shares in t.flows.values())
    assert around < 0.01 < min(through)


def choosing_a_set(t):
    conformal, learned, wasserstein = t.table["days short"]
    assert max(conformal, learned) < 0.05
    assert wasserstein > 0.2
    assert t.table.loc["learned", "reserve cost"] < t.table.loc["conformal", "reserve cost"]
    assert t.table["with purchases"].idxmin() == "Wasserstein"
    at_eta = {
        name: np.interp(0.05, curve["violation"][::-1], curve["objective"][::-1])
        for name, curve in t.curves.items()
    }
    assert at_eta["learned"] < at_eta["conformal"]
    ellipsoid, box, learned_box = t.compared["objective"]
    assert ellipsoid == pytest.approx(box, rel=0.005)
    assert learned_box < box


@each_tutorial
def test_runs_and_bears_out_its_prose(path, tmp_path, monkeypatch):
    shown = []

    def show():
        plt.gcf().canvas.draw()
        shown.append(plt.gcf())
        plt.close()

    monkeypatch.setattr(plt, "show", show)
    monkeypatch.chdir(tmp_path)
    names = runpy.run_path(str(path))

    check_claims = globals()[path.stem.partition("_")[2]]  # The function named after the script.
    check_claims(SimpleNamespace(**names))
    assert shown
    assert not list(tmp_path.iterdir())


@each_tutorial
def test_opens_as_a_notebook(path):
    notebook = jupytext.read(path)
    assert notebook.metadata["jupytext"]["text_representation"]["format_name"] == "percent"
    assert notebook.cells[0].cell_type == "markdown"
    assert notebook.cells[0].source.startswith("# ")
    code = [cell.source for cell in notebook.cells if cell.cell_type == "code"]
    assert len(code) > 3
    for source in code:
        compile(source, path.name, "exec")
        assert "benchmarks" not in source


def test_the_index_lists_every_tutorial():
    index = (ROOT / "docs" / "tutorials.md").read_text(encoding="utf-8")
    assert len(TUTORIALS) == 7
    assert all(path.name in index for path in TUTORIALS)
