"""Run the manual's Python blocks, the example scripts and the doctests, and check the links."""

import doctest
import importlib
import re
import runpy
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch

import gym_atlas
from gym_atlas import wrappers
from gym_atlas.wrappers import curricula

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
MODULES = [
    ".".join(["gym_atlas", *path.relative_to(ROOT).with_suffix("").parts]).replace(
        "gym_atlas.gym_atlas", "gym_atlas"
    )
    for directory in ("gym_atlas", "wrappers", "baselines")
    for path in sorted((ROOT / directory).rglob("*.py"))
    if ">>>" in path.read_text(encoding="utf-8")
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page_code_blocks_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text, namespace = page.read_text(encoding="utf-8"), {}
    for block in re.findall(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL):
        exec(compile(block, page.name, "exec"), namespace)


def get_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_page_links_resolve(page):
    links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8"))
    for path, anchor in links:
        target = page.parent / (path or page.name)
        assert target.exists()
        assert not anchor or anchor in get_anchors(target), f"{path}#{anchor}"


@pytest.mark.parametrize("name", MODULES)
def test_doctests_pass(name):
    doctest_globals = {"gym": gym, "np": np, "torch": torch, "PLR": curricula.PLR}
    doctest_globals |= {
        key: getattr(module, key) for module in (gym_atlas, wrappers) for key in module.__all__
    }
    module = importlib.import_module(name)
    try:
        failure_count, attempt_count = doctest.testmod(
            module, extraglobs=doctest_globals, raise_on_error=True
        )
    except doctest.UnexpectedException as error:
        raise error.exc_info[1] from None  # so that a library without a build causes a skip
    except doctest.DocTestFailure as error:
        pytest.fail(f"{error.example.source}expected {error.example.want!r}, got {error.got!r}")
    assert attempt_count and not failure_count


@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.name)
def test_example_script_runs(example, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(example))["main"](steps=2048)
    assert capsys.readouterr().out
