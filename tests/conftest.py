"""Shared fixtures, and hooks that skip tests whose library has no build for this Python."""

import os
import re
import signal
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path

import pytest

from gym_atlas.utils.extras import explain_missing_build

# Under CPU contention, torch's threads spend most of their time synchronising.
os.environ.setdefault("MKL_NUM_THREADS", "1")
# A shell's background job inherits an ignored SIGINT, which the interrupt tests need.
signal.signal(signal.SIGINT, signal.default_int_handler)

ATLAS_DATA = Path(__file__).parents[2] / "shared" / "data" / "atlas"

# These need the installed wheel of `make core-3.12`, and the bounds checks of `make suite`.
collect_ignore = ["packaging/test_install.py"]
if os.environ.get("NUMBA_BOUNDSCHECK") != "1":
    collect_ignore.append("engine/test_bounds.py")


@contextmanager
def skip_missing_builds():
    """Turn an error into a skip if it names a library that has no build for the running Python.

    The text is searched because collection errors and subprocesses do not keep the ImportError.
    """
    try:
        yield
    except (Exception, pytest.skip.Exception) as error:
        for module in re.findall(r"(?:No module named '|this needs )(\w+)", str(error)):
            if reason := explain_missing_build(module):
                pytest.skip(reason)
        raise


class SkippableModule(pytest.Module):
    """A test module that is skipped if it imports a library that has no build."""

    def collect(self):
        with skip_missing_builds():
            return super().collect()


def pytest_pycollect_makemodule(module_path, parent):
    return SkippableModule.from_parent(parent, path=module_path)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup():
    with skip_missing_builds():
        return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    with skip_missing_builds():
        return (yield)


def pytest_report_header():
    return ", ".join(f"{name} {version(name)}" for name in ("gymnasium", "numba", "numpy"))


@pytest.fixture(scope="session")
def atlas_data():
    """The ATLAS authors' problems and recorded episodes, which are not part of this project."""
    if not ATLAS_DATA.is_dir():
        pytest.skip("the ATLAS authors' data is not in ../shared/data/atlas")
    return ATLAS_DATA


@pytest.fixture
def float32(monkeypatch):
    """Make the agent compute as it does on a processor without bfloat16."""
    monkeypatch.setattr(
        "gym_atlas.baselines.networks.precision.supports_fast_bfloat16", lambda: False
    )


@pytest.fixture(params=["simulator", "hardware"])
def size(request, monkeypatch):
    """Select the simulator or the GPU for `device="cuda"`, and return a suitable `num_envs`."""
    import torch

    if request.param == "hardware" and not torch.cuda.is_available():
        pytest.skip("needs an NVIDIA GPU")
    monkeypatch.setattr("numba.config.ENABLE_CUDASIM", request.param == "simulator")
    return 8 if request.param == "simulator" else 200
