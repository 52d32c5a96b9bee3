"""The manual's code runs, its links lead somewhere, and it names the whole interface."""

import re
from pathlib import Path

import pytest

import marblr as mb

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page, tmp_path, monkeypatch):
    text = page.read_text("utf-8")
    links = re.findall(r"\]\((?!https?:|#)([^)#]+)", text)
    assert [link for link in links if not (page.parent / link).exists()] == []
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for block in re.findall(r"^```python\n(.*?)^```", text, re.S | re.M):
        exec(compile(block, page.name, "exec"), namespace)


def test_every_public_name_is_in_the_reference():
    reference = (ROOT / "docs" / "reference.md").read_text("utf-8")
    for module in (mb, mb.plots):
        for name in module.__all__:
            assert getattr(module, name)
            assert re.search(rf"`(mb\.)?{name}\b", reference), name
