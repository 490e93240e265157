"""Draw the README's picture: the standard and the learned set for the newsvendor."""

from pathlib import Path

from matplotlib.figure import Figure

import lropt_dsl as lr
from benchmarks.problems import newsvendor

PATH = Path(__file__).parents[1] / "docs" / "images" / "newsvendor.png"


def main():
    case = newsvendor()
    result = case.problem.train()
    print(result)
    figure = Figure(figsize=(7.2, 4.2), layout="constrained")
    ax = figure.subplots()
    ax.spines[["top", "right"]].set_visible(False)
    lr.plot_learned(result, case.problem, ax=ax)
    ax.set(xlim=(-2, 14), ylim=(0.5, 5.5))  # A few rows of the long tails lie outside.
    ax.set(xlabel="demand for product 1", ylabel="demand for product 2")
    ax.set_title(
        f"Both certified at {result.eta:.0%} risk. Mean guaranteed profit: "
        f"{-result.standard_objective:.2f} standard, {-result.objective:.2f} learned",
        fontsize="medium",
    )
    PATH.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(PATH, dpi=110, metadata={"Software": None}, pil_kwargs={"optimize": True})


if __name__ == "__main__":
    main()
