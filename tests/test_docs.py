"""Every example in the manual runs, and every public name is documented."""

import inspect
import re
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import lropt_dsl as lr

ROOT = Path(__file__).parent.parent
PAGES = {
    str(page.relative_to(ROOT)): blocks
    for page in sorted(ROOT.glob("docs/**/*.md"))
    if (blocks := re.findall(r"^```python\n(.*?)^```", page.read_text(), re.S | re.M))
}


@pytest.mark.parametrize("page", PAGES)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "example"}
    for block in PAGES[page]:
        exec(compile(block, page, "exec"), namespace)
    plt.close("all")
    assert namespace["lr"] is lr


@pytest.mark.parametrize("name", lr.__all__)
def test_public_names_have_docstrings(name):
    public = getattr(lr, name)
    assert public.__doc__ and not public.__doc__.startswith(f"{name}(")
    for member in vars(public) if inspect.isclass(public) else ():
        if not member.startswith("_") and name in ("RobustProblem", "DecisionRule"):
            assert inspect.getdoc(getattr(public, member)), member
