"""The Python blocks of each page run top to bottom."""

import re
from pathlib import Path

import matplotlib
import pytest

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [
    page
    for page in [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]
    if BLOCK.search(page.read_text(encoding="utf-8"))
]


def run(page):
    text, namespace = page.read_text(encoding="utf-8"), {"__name__": "__main__"}
    for block in BLOCK.finditer(text):
        # Padding makes a traceback give the line of the page.
        padding = "\n" * text.count("\n", 0, block.start(1))
        exec(compile(padding + block[1], str(page), "exec"), namespace)
    return text


def estimates(text):
    """Return the name, estimate and standard error of each row of the summaries in `text`."""
    return set(re.findall(r"^(\S+) +(-?[\d.]+) +([\d.]+) +[01]\.\d{3} ", text, re.MULTILINE))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_runs_and_prints_the_estimates_it_shows(page, tmp_path, monkeypatch, capsys):
    matplotlib.use("Agg")
    monkeypatch.chdir(tmp_path)
    shown = estimates(run(page))
    assert shown <= estimates(capsys.readouterr().out)


def test_the_readme_shows_the_quickstart():
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    assert BLOCK.search(readme)[1] in (ROOT / "examples/quickstart.py").read_text(encoding="utf-8")
    assert len(estimates(readme)) == 5
