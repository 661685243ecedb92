"""Each `gym-atlas` command from start to exit, in a subprocess, with cached kernels.

Most take seconds, and so are timed once.
"""

import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from scaling import measure_milliseconds, measure_scaling, sample_problems

from gym_atlas import save_problems
from gym_atlas.baselines.cli.entry_point import COMMANDS
from gym_atlas.wrappers import ContextSpace, Episodes, Recorder
from gym_atlas.wrappers.curricula import TargetSampling

PROGRAM = Path(sys.executable).with_name("gym-atlas")
TRAIN_COMMAND = (
    "train --out run --steps 8192 --envs 256 --evaluations 1 --threads 1 --evaluate-on set.npz"
)


@pytest.fixture(scope="module")
def working_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("commands")


@pytest.fixture(autouse=True)
def use_working_directory(working_directory, monkeypatch):
    monkeypatch.chdir(working_directory)


def prepare_command(command_line):
    return partial(
        subprocess.run, [PROGRAM, *command_line.split()], check=True, capture_output=True
    )


def prepare_command_on_problems(command_line, count=1):
    save_problems(sample_problems(count, solvable_only=True), "set.npz")
    return prepare_command(f"{command_line} --problems set.npz")


def prepare_training():
    save_problems(sample_problems(15), "set.npz")
    return prepare_command(TRAIN_COMMAND)


def prepare_report(count):
    if not Path("run").exists():
        prepare_training()()
    return prepare_command_on_problems("report run --episodes 1", count)


def prepare_context_report(episodes):
    recorder = Recorder(TargetSampling(ContextSpace([0, 0], [1, 1]), seed=0))
    returns = np.random.default_rng(0).random(episodes)
    recorder.update(Episodes(recorder.sample(episodes), returns, np.full(episodes, 100)))
    recorder.record().save("contexts")
    return prepare_command("report contexts")


SINGLE_PROBLEM_COMMANDS = ["solve", "solve --gif plan.gif", "show --out problem.png"]
SCALING_CASES = {
    "solve": (partial(prepare_command_on_problems, "solve"), 150, "problems"),
    "show": (
        partial(prepare_command_on_problems, "show --out sheet.png --limit 150"),
        15,
        "problems",
    ),
    "eval": (partial(prepare_command_on_problems, "eval"), 15, "problems"),
    "report": (prepare_report, 15, "problems"),
    "report, on contexts": (prepare_context_report, 20_000, "episodes"),
}


def test_help(record_metric):
    times = [
        time
        for _ in range(3)
        for time in measure_milliseconds(prepare_command("--help"), warm_up=False)
    ]
    record_metric("gym-atlas --help", times, "ms", at_most=300)


@pytest.mark.parametrize("name", COMMANDS)
def test_subcommand_help(record_metric, name):
    times = measure_milliseconds(prepare_command(f"{name} --help"), warm_up=False)
    record_metric(f"gym-atlas {name} --help", times, "ms")


@pytest.mark.parametrize("command_line", SINGLE_PROBLEM_COMMANDS)
def test_one_problem(record_metric, command_line):
    times = measure_milliseconds(prepare_command_on_problems(command_line), warm_up=False)
    record_metric(f"gym-atlas {command_line}: one problem", times, "ms")


def test_training(record_metric):
    """Measure a run's start-up and shutdown. `test_baseline.py` measures its step rate."""
    record_metric(
        "gym-atlas train: one round", measure_milliseconds(prepare_training(), warm_up=False), "ms"
    )


@pytest.mark.parametrize("name", SCALING_CASES)
def test_scaling(record_metric, name):
    measure_scaling(record_metric, f"gym-atlas {name}", *SCALING_CASES[name], warm_up=False)
