"""Test the installed wheel, read-only and with only the core dependencies: `make core-3.12`."""

import os
import re
import stat
import subprocess
import sys
import tarfile
import textwrap
from importlib import metadata
from pathlib import Path

import pytest

import gym_atlas
from gym_atlas.baselines.cli.entry_point import COMMANDS

ROOT = Path(__file__).parents[2]
VENV = Path(sys.prefix)
PACKAGE = Path(gym_atlas.__file__).parent
README = (ROOT / "README.md").read_text(encoding="utf-8")
SNIPPETS = re.findall(r"^```python\n(.*?)^```", README, re.MULTILINE | re.DOTALL)
assert SNIPPETS
# Root ignores file permissions unless it drops the CAP_DAC_OVERRIDE capability.
DROP_CAPABILITY_PREFIX = ["setpriv", "--inh-caps=-dac_override", "--bounding-set=-dac_override"]


@pytest.fixture(scope="module", autouse=True)
def make_package_read_only():
    assert PACKAGE.is_relative_to(VENV), "these tests are for `make core-3.12` and `make core-3.15`"
    modes = {path: path.stat().st_mode for path in [PACKAGE, *PACKAGE.rglob("*")]}
    for path, mode in modes.items():
        path.chmod(mode & ~(stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH))
    yield
    for path, mode in modes.items():
        path.chmod(mode)


@pytest.fixture
def run_command(tmp_path):
    """Run a command with only PATH and HOME set. Tests share the home directory's cache."""

    def run_command(*command, home=VENV.parent / "home"):
        prefix = DROP_CAPABILITY_PREFIX if os.geteuid() == 0 else []
        options = {"env": {"PATH": os.environ["PATH"], "HOME": str(home)}, "cwd": tmp_path}
        return subprocess.run([*prefix, *command], capture_output=True, text=True, **options)

    return run_command


@pytest.fixture
def run_script(run_command):
    """Run a script in a new interpreter, with warnings as errors, and return its stdout."""

    def run_script(script):
        result = run_command(sys.executable, "-W", "error", "-c", textwrap.dedent(script))
        assert not result.returncode and not result.stderr, result.stderr
        return result.stdout

    return run_script


def test_wheel_contains_exactly_the_three_source_directories():
    expected = {
        Path(
            "gym_atlas", path.relative_to(ROOT / "gym_atlas" if directory == "gym_atlas" else ROOT)
        )
        for directory in ("gym_atlas", "wrappers", "baselines")
        for path in (ROOT / directory).rglob("[!.]*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    installed = {  # what pip adds has no hash, or lies outside site-packages
        Path(file)
        for file in metadata.files("gym-atlas")
        if file.hash and file.parts[0] != ".." and not file.parts[0].endswith(".dist-info")
    }
    assert installed == expected and Path("gym_atlas/py.typed") in installed


def test_sdist_contains_no_tests_or_caches():
    (sdist,) = ROOT.glob("dist/*.tar.gz")
    with tarfile.open(sdist) as archive:
        path_components = {
            component for name in archive.getnames() for component in Path(name).parts
        }
    assert "LICENSE" in path_components and not path_components & {"tests", "__pycache__", "build"}


@pytest.mark.skipif(sys.version_info >= (3, 13), reason="only Python 3.12 has the minimum versions")
def test_core_dependencies_are_at_their_minimum_versions():
    core_requirements = [
        requirement.split(">=")
        for requirement in metadata.requires("gym-atlas")
        if "extra ==" not in requirement
    ]
    assert core_requirements
    for name, min_version in core_requirements:
        assert re.fullmatch(re.escape(min_version) + r"(\.0)*", metadata.version(name)), name


@pytest.mark.parametrize("prefix", ["", "gym_atlas:"], ids=["imported", "prefixed"])
@pytest.mark.parametrize("snippet", SNIPPETS, ids=range(len(SNIPPETS)))
def test_readme_snippet_runs_standalone(run_script, snippet, prefix):
    snippet = re.sub(r'"(gym_atlas:)?Atlas-', f'"{prefix}Atlas-', snippet)
    run_script(snippet if prefix else "import gym_atlas\n" + snippet)


def test_env_id_with_module_prefix_needs_no_import(run_script):
    script = """
        import gymnasium as gym

        env = gym.make("gym_atlas:Atlas-MultiRoom-v0", render_mode="rgb_array")
        env.reset(seed=0)
        env.step(0)
        print(env.render().ndim)
    """
    assert run_script(script) == "3\n"


POINT_MASS_SCRIPT = """
import gymnasium as gym
import gym_atlas.wrappers

env = gym.make("Atlas-PointMass-v0")
env.reset(seed=0)
print(env.step([1.0, -1.0]))
"""


def test_kernels_are_cached_in_home_directory_or_recompiled_with_one_warning(run_command, tmp_path):
    (home := tmp_path / "home").mkdir(mode=0o555)
    uncached_result = run_command(sys.executable, "-c", POINT_MASS_SCRIPT, home=home)
    assert uncached_result.returncode == 0, uncached_result.stderr
    assert (
        uncached_result.stderr.count("Warning")
        == uncached_result.stderr.count("set NUMBA_CACHE_DIR")
        == 1
    )

    home.chmod(0o755)
    cached_result = run_command(sys.executable, "-c", POINT_MASS_SCRIPT, home=home)
    assert (cached_result.stdout, cached_result.stderr) == (uncached_result.stdout, "")
    assert list(home.rglob("*.nbi")) and not list(PACKAGE.rglob("*.nbi"))


def test_help_needs_no_extra(run_command):
    result = run_command(VENV / "bin" / "gym-atlas", "--help")
    assert result.returncode == 0 and all(command in result.stdout for command in COMMANDS)


@pytest.mark.parametrize("command", COMMANDS)
def test_command_reports_its_missing_extra(run_command, command):
    result = run_command(VENV / "bin" / "gym-atlas", command)
    assert result.returncode == 1
    assert re.fullmatch(rf"gym-atlas {command}: this needs \w+: pip install .*\n", result.stderr)


def test_documented_modules_import_or_report_their_missing_extra(run_script):
    manual = "".join(page.read_text(encoding="utf-8") for page in ROOT.glob("docs/*.md"))
    modules = sorted(set(re.findall(r"^from (gym_atlas\S*) import", manual, re.MULTILINE)))
    script = f"""
        import importlib
        from gym_atlas.utils.extras import MissingExtraError

        for module in {modules}:
            try:
                importlib.import_module(module)
            except MissingExtraError as error:
                print(module, error)
    """
    assert re.search(r"training this needs .*\[baselines\]", run_script(script))
