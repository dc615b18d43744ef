"""The manual against the code."""

import importlib
import pkgutil
import re
from collections import defaultdict

import pytest
from support import ROOT

import polyfeed

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)


def links(page):
    for target, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", prose(page)):
        yield (page.parent / target).resolve() if target else page, anchor


def test_the_public_names_are_those_listed_and_each_is_on_its_page():
    listed = defaultdict(set)
    table = prose(ROOT / "docs/architecture.md").partition("## Public names")[2]
    for module, names, page in re.findall(r"^\| `([\w.]+)` \| (.*) \| \[.*\]\((.*)\) \|$", table, re.MULTILINE):
        for name in re.findall(r"`(\w+)`", names):
            listed[module].add(name)
            assert re.search(rf"\b{name}\b", (ROOT / "docs" / page).read_text(encoding="utf-8")), (name, page)
            assert getattr(importlib.import_module(module), name).__doc__, name
    modules = [*(f"polyfeed.{each.name}" for each in pkgutil.iter_modules(polyfeed.__path__)), *listed]
    exported = {name: set(getattr(importlib.import_module(name), "__all__", ())) for name in modules}
    assert {name: names for name, names in exported.items() if names} == listed


def test_every_link_leads_somewhere_and_every_page_is_linked():
    for page in PAGES:
        for target, anchor in links(page):
            assert target.exists(), (page.name, target)
            if anchor:
                headings = re.findall(r"^#+ (.*)", prose(target), re.MULTILINE)
                slugs = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
                assert anchor in slugs, (page.name, target.name, anchor)
    assert set(PAGES[1:]) <= {target for page in PAGES for target, _ in links(page) if target != page}


@pytest.mark.parametrize("page", ["your-own-code.md", "masks.md", "device-front-end.md"])
def test_the_python_on_a_page_runs(corpus, monkeypatch, page):
    monkeypatch.chdir(corpus.folder)
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(encoding="utf-8"), re.DOTALL)
    assert blocks
    for block in blocks:
        exec(block, {})
