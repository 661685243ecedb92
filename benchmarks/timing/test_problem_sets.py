"""The speed of parsing tasks, and of saving and loading problem sets."""

import gymnasium as gym
import pytest

from gym_atlas import RewardMachine, load_problems, save_problems

TASKS = {
    "chain": "carrying_key then front_door_open then next_ball_square then front_ball_red",
    "guarded group": "avoid front_door until any_order(front_ball, carrying_key, front_square)",
    "choice": "(front_ball then carrying_key) or (front_square then front_door_open)",
}


@pytest.fixture(scope="module")
def problems():
    return load_problems("suite:cvar")


@pytest.fixture
def path(problems, tmp_path):
    save_problems(problems, tmp_path / "set.npz")
    return tmp_path / "set.npz"


@pytest.mark.parametrize("kind", TASKS)
def test_parsing(record_rate, kind):
    def run_workload():
        return [RewardMachine.parse(TASKS[kind]) for _ in range(20)]

    record_rate(f"parse a {kind}", run_workload, work=20, unit="tasks/s")


def test_saving(record_rate, record_metric, problems, path):
    size = len(problems)
    record_rate("save 10,000", lambda: save_problems(problems, path), work=size, unit="problems/s")
    record_metric("file of 10,000", [path.stat().st_size / size], "bytes/problem")


def test_loading(record_rate, problems, path):
    size = len(problems)
    record_rate(
        "load 10,000", lambda: load_problems(path), work=size, unit="problems/s", at_least=size
    )


def test_loading_into_an_environment(record_rate, problems, path):
    def run_workload():
        gym.make("Atlas-MultiRoom-v0", problems=load_problems(path))

    size = len(problems)
    record_rate(
        "load 10,000 and gym.make", run_workload, work=size, unit="problems/s", at_least=size
    )


def test_unpacking(record_rate, problems):
    subset = problems.values()[:1000]
    record_rate("unpack to Problem", lambda: list(subset), work=len(subset), unit="problems/s")


@pytest.mark.parametrize("name", ["validation", "cvar", "challenge"])
def test_suites(record_rate, name):
    def run_workload():
        return load_problems(f"suite:{name}")

    record_rate(f"load the {name} suite", run_workload, work=len(run_workload()), unit="problems/s")
