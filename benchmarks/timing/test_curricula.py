"""The curriculum wrappers against unwrapped environments, and against Syllabus-RL."""

import gymnasium as gym
import numpy as np
import pytest
from test_environments import (
    ATLAS_ENV_ID,
    MINIGRID_ENV_ID,
    ROUND_STEPS,
    create_single_workload,
    create_vector_workload,
)

from gym_atlas.wrappers import AtlasSpace, Episodes, HindsightRelabel, LevelReplay, Mutation
from gym_atlas.wrappers.curricula import PLR
from gym_atlas.wrappers.spaces import EditSettings

WRAPPERS = [LevelReplay, Mutation, HindsightRelabel]
CAPACITY = 50_000
NUM_SEEDS, ROLLOUT_STEPS = 4000, 256


def fill_buffer(curriculum):
    """Report one episode per new problem until the curriculum's buffer is full."""
    rng, space = np.random.default_rng(0), curriculum.space
    while len(curriculum.buffer) < curriculum.settings.capacity:
        draws, successes = space.draw(10_000, rng), rng.random(10_000) < 0.3
        if isinstance(space, AtlasSpace):
            draws.tickets["plan_length"] = rng.integers(5, 80, draws.size)
        actions = rng.integers(6, size=(draws.size, 512), dtype=np.uint8)
        curriculum.update(
            Episodes(draws, successes, np.full(draws.size, 512), successes, actions=actions)
        )


def wrap_with_full_buffer(wrapper, env):
    if wrapper is not None:
        env = wrapper(env, capacity=CAPACITY)
        fill_buffer(env.curriculum)
    return env


def get_row_keywords(wrapper, kind, **target):
    name = f"{'bare' if wrapper is None else wrapper.__name__}, {kind}"
    return {"name": name} | ({} if wrapper is None else {"against": f"bare, {kind}", **target})


@pytest.mark.parametrize("wrapper", [None, *WRAPPERS])
@pytest.mark.parametrize("num_envs", [64, 4096])
def test_vector(record_rate, num_envs, wrapper):
    envs = wrap_with_full_buffer(wrapper, gym.make_vec(ATLAS_ENV_ID, num_envs))
    envs.reset(seed=0)
    run = create_vector_workload(envs, num_envs)
    for _ in range(4):  # so that episodes no longer all end together
        run()
    target = {"at_least": 0.5} if num_envs == 4096 else {}
    row = get_row_keywords(wrapper, f"{num_envs:,} environments", **target)
    record_rate(run=run, work=num_envs * ROUND_STEPS, unit="steps/s", rounds=15, **row)


@pytest.mark.parametrize("wrapper", [None, *WRAPPERS])
def test_single(record_rate, wrapper):
    run = create_single_workload(wrap_with_full_buffer(wrapper, gym.make(ATLAS_ENV_ID)), 100_000)
    record_rate(
        run=run, work=100_000, unit="steps/s", **get_row_keywords(wrapper, "single", at_least=0.5)
    )


@pytest.mark.parametrize("capacity", [5_000, CAPACITY, 500_000])
def test_buffer(record_rate, capacity):
    curriculum = PLR(AtlasSpace(), capacity=capacity, replay=1, seed=0)
    fill_buffer(curriculum)
    rng = np.random.default_rng(0)

    def sample_and_update():
        for _ in range(20):
            successes = rng.random(1024) < 0.5
            curriculum.update(
                Episodes(curriculum.sample(1024), successes, np.full(1024, 50), successes)
            )

    record_rate(
        f"draw and score, buffer of {capacity:,}",
        sample_and_update,
        work=20 * 1024,
        unit="episodes/s",
    )


def test_draws(record_rate):
    curriculum = PLR(AtlasSpace(), capacity=CAPACITY, replay=1, seed=0)
    fill_buffer(curriculum)
    work, target = 20 * 1024, {"unit": "draws/s", "at_least": 1e6}
    record_rate(
        "replay draws",
        lambda: [curriculum.sample(1024).size for _ in range(20)],
        work=work,
        **target,
    )


def test_mutations(record_rate):
    space, rng = AtlasSpace(), np.random.default_rng(0)
    parents, target = space.sample(10_000, rng), {"unit": "children/s", "at_least": 200_000}
    edits = EditSettings(count=(7, 10))
    record_rate(
        "mutations of 7 to 10 edits",
        lambda: space.edit_problems(parents, edits, rng),
        work=10_000,
        **target,
    )


class SyllabusReplay(gym.Wrapper):
    """Syllabus-RL's PLR over seeds. It runs in this process, to avoid the cost of its queues."""

    def __init__(self, env):
        super().__init__(env)
        self.torch = pytest.importorskip("torch")
        curricula = pytest.importorskip("syllabus.curricula")
        space = pytest.importorskip("syllabus.task_space").DiscreteTaskSpace(NUM_SEEDS)
        self.plr = curricula.CentralPrioritizedLevelReplay(
            space, num_steps=ROLLOUT_STEPS, num_processes=1, suppress_usage_warnings=True
        )
        self.value = self.torch.zeros(1, 1)

    def reset(self, **_):
        self.level = int(self.plr.sample()[0])
        return self.env.reset(seed=self.level)

    def step(self, action):
        result = self.env.step(action)
        step = {"tasks": [self.level], "rew": [result[1]], "dones": [result[2] or result[3]]}
        self.plr.update(step | {"value": self.value, "next_value": self.value})
        return result


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["bare", "Syllabus-RL", "LevelReplay"])
def test_seeds(record_rate, name):
    env = gym.make(f"minigrid:{MINIGRID_ENV_ID}")
    if name == "LevelReplay":
        fill_buffer((env := LevelReplay(env, capacity=NUM_SEEDS)).curriculum)
    elif name == "Syllabus-RL":
        env = SyllabusReplay(env)
    against = {} if name == "bare" else {"against": "bare, seeds"}
    record_rate(
        f"{name}, seeds of MiniGrid",
        create_single_workload(env, 5120),
        work=5120,
        unit="steps/s",
        **against,
    )
