"""The speed of the contextual environments, with and without a curriculum."""

import gymnasium as gym
import pytest

from gym_atlas.wrappers import CurriculumWrapper
from gym_atlas.wrappers.curricula import TargetSampling

STEPS = 1024  # two whole episodes of the grid, and five of PointMass


def create_workload(env):
    env.reset(seed=0)
    env.action_space.seed(0)
    is_single = isinstance(env, gym.Env)
    actions = [env.action_space.sample() for _ in range(STEPS)]

    def run_steps():
        for action in actions:
            _, _, terminated, truncated, _ = env.step(action)
            if is_single and (terminated or truncated):
                env.reset()

    return run_steps


def test_single_point_mass(record_rate):
    record_rate(
        "PointMass, one",
        create_workload(gym.make("Atlas-PointMass-v0")),
        work=STEPS,
        unit="steps/s",
    )


@pytest.mark.filterwarnings("ignore:builtin type:DeprecationWarning")  # as an error, Box2D crashes
def test_gymnasium_lander(record_rate):
    env = gym.make("LunarLander-v3", gravity=-7, enable_wind=True, wind_power=5)
    record_rate("Gymnasium's lander", create_workload(env), work=STEPS, unit="steps/s")


def test_atlas_lander(record_rate):
    env = gym.make("Atlas-LunarLander-v0")
    record_rate(
        "Our lander", create_workload(env), work=STEPS, unit="steps/s", against="Gymnasium's lander"
    )


@pytest.mark.parametrize("has_curriculum", [False, True])
@pytest.mark.parametrize("num_envs", [64, 4096])
@pytest.mark.parametrize("name", ["PointMass", "MultiRoom"])
def test_vector_envs(record_rate, name, num_envs, has_curriculum):
    envs, baseline_name = gym.make_vec(f"Atlas-{name}-v0", num_envs), f"{name}, {num_envs} bare"
    work = {"work": STEPS * num_envs, "unit": "steps/s", "rounds": 3}
    if has_curriculum:
        envs = CurriculumWrapper(envs, TargetSampling())
        record_rate(
            f"{name}, {num_envs} on contexts", create_workload(envs), against=baseline_name, **work
        )
    else:
        record_rate(baseline_name, create_workload(envs), **work)
