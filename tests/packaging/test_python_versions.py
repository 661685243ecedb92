"""Test minimum versions and markers, and the errors and skips for a library without a build."""

import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from gym_atlas.utils import extras

pytest_plugins = ["pytester"]

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
REQUIREMENTS = [
    Requirement(text)
    for group in [PROJECT["dependencies"], *PROJECT["optional-dependencies"].values()]
    for text in group
]
DISTRIBUTIONS = {
    "Box2D": "ufal.pybox2d",
    "numba_cuda": "numba-cuda",
    "pettingzoo": "pettingzoo",
    "ray": "ray",
    "tianshou": "tianshou",
    "skrl": "skrl",
}


def test_requirements_have_a_minimum_version_and_allow_the_pinned_version():
    lines = (ROOT / "requirements.txt").read_text(encoding="utf-8").splitlines()
    pins = [line.split()[0].split("==") for line in lines if not line.startswith("#")]
    versions = {canonicalize_name(name): version for name, version in pins}
    for requirement in REQUIREMENTS:
        assert ">=" in {clause.operator for clause in requirement.specifier}, requirement
        assert versions[canonicalize_name(requirement.name)] in requirement.specifier, requirement


@pytest.mark.parametrize("minor", [12, 14, 15])
@pytest.mark.parametrize(("module", "distribution"), DISTRIBUTIONS.items())
def test_error_lists_supported_python_versions_if_a_marker_excludes_the_library(
    module, distribution, minor, monkeypatch
):
    (marker,) = [item.marker for item in REQUIREMENTS if item.name == distribution]
    is_excluded = marker is not None and not marker.evaluate({"python_version": f"3.{minor}"})
    with monkeypatch.context() as patch, pytest.raises(extras.MissingExtraError) as error_info:
        patch.setattr(sys, "version_info", (3, minor, 0))
        with extras.explain_missing_module("COMMAND"):
            raise ModuleNotFoundError(name=module)
    reason = f" ({module} has no build for Python 3.15; use Python 3.12 to 3.14)"
    assert str(error_info.value) == f"this needs {module}: COMMAND" + (
        reason if is_excluded else ""
    )


def test_only_a_library_without_a_build_causes_a_skip(pytester):
    setup = """
import gym_atlas.utils.extras
gym_atlas.utils.extras.explain_missing_build = {"unbuilt_library": "no build"}.get
"""
    pytester.makeconftest(setup + (ROOT / "tests" / "conftest.py").read_text(encoding="utf-8"))
    pytester.makepyfile(
        test_collection="import unbuilt_library",
        test_functions="""
            import pytest

            @pytest.fixture
            def library():
                import unbuilt_library

            def test_setup(library): pass
            def test_call(): import unbuilt_library
            def test_other_library(): import absent_library
        """,
    )
    pytester.runpytest_subprocess().assert_outcomes(skipped=3, failed=1)
