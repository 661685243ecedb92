"""Tests of curricula on Gymnasium's vector environments: sharing, and no discarded resets."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

from gym_atlas.distributions import Gaussian
from gym_atlas.wrappers import ContextSpace, CurriculumWrapper, LevelReplay, Mutation
from gym_atlas.wrappers.curricula import ACCEL, PLR

ENV_ID = "gym_atlas:Atlas-OneRoom-v0"
EPISODE_STEPS = 3


class EpisodeLengthLog(gym.Wrapper):
    def __init__(self, env):
        super().__init__(env)
        self.lengths = []

    def reset(self, *, seed=None, options=None):
        self.lengths.append(0)
        return super().reset(seed=seed, options=options)

    def step(self, action):
        self.lengths[-1] += 1
        return super().step(action)


def create_logged_env(env_id):
    return EpisodeLengthLog(gym.make(env_id, max_episode_steps=EPISODE_STEPS))


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
@pytest.mark.parametrize("vector_class", [SyncVectorEnv, partial(AsyncVectorEnv, context="fork")])
@pytest.mark.parametrize("env_id", ["CartPole-v1", ENV_ID])
def test_inner_wrappers_see_only_episodes_that_are_played(env_id, vector_class, mode):
    inner = vector_class([partial(create_logged_env, env_id)] * 2, autoreset_mode=mode)
    envs, actions = LevelReplay(inner), np.full(2, 5 if env_id == ENV_ID else 0)
    steps_per_episode = EPISODE_STEPS + (mode is AutoresetMode.NEXT_STEP)

    def play_episodes(target, episode_count):
        for _ in range(episode_count * steps_per_episode):
            target.step(actions)

    envs.reset(seed=0)
    play_episodes(envs, 2)
    envs.eval()
    play_episodes(envs, 2)
    envs.train()
    play_episodes(envs, 2)
    assert list(inner.get_attr("lengths")) == [[EPISODE_STEPS] * 6 + [0]] * 2

    inner.reset(seed=0)  # used directly, the vector autoresets by itself
    play_episodes(inner, 2)
    assert [lengths[7:] for lengths in inner.get_attr("lengths")] == [[EPISODE_STEPS] * 2 + [0]] * 2
    envs.close()


@pytest.mark.parametrize("mode", ["sync", "async"])
@pytest.mark.parametrize("wrap", [Mutation, lambda env: CurriculumWrapper(env, PLR())])
def test_a_curriculum_for_each_sub_environment_raises(wrap, mode):
    with pytest.raises(
        ValueError, match=r"curriculum of its own.*CurriculumWrapper\(env, shared\)"
    ):
        gym.make_vec(ENV_ID, 2, vectorization_mode=mode, wrappers=[wrap])


def test_prebuilt_sub_environments_with_separate_curricula_raise_at_reset():
    sub_environments = [LevelReplay(gym.make("CartPole-v1")) for _ in range(2)]
    envs = SyncVectorEnv([lambda sub_env=sub_env: sub_env for sub_env in sub_environments])
    with pytest.raises(ValueError, match="curriculum of its own"):
        envs.reset()


def test_one_curriculum_for_all_sub_environments_is_accepted():
    shared = ACCEL()
    wrap = partial(CurriculumWrapper, curriculum=shared)
    envs = gym.make_vec(ENV_ID, 3, vectorization_mode="sync", wrappers=[wrap], max_episode_steps=9)
    envs.reset(seed=0)
    for _ in range(9):
        envs.step(np.full(3, 5))
    assert shared.stats()["episodes"] == 3


def test_differing_sub_environments_may_each_have_a_curriculum():
    envs = SyncVectorEnv(
        [lambda rooms=rooms: LevelReplay(gym.make(ENV_ID, rooms=rooms)) for rooms in (1, 2)]
    )
    envs.reset(seed=0)
    assert [sub_env.unwrapped.problem.level.width for sub_env in envs.envs] == [7, 13]


@pytest.mark.parametrize("is_vector", [False, True])
def test_eval_passes_target_contexts_to_the_setter(is_vector):
    contexts = []
    space = ContextSpace(
        [1], [20], target=Gaussian(9.5, 0.01), setter=lambda _, context: contexts.append(context[0])
    )
    env = gym.make_vec("Pendulum-v1", 1, "sync") if is_vector else gym.make("Pendulum-v1")
    env = LevelReplay(env, space=space)
    env.reset(seed=0)
    env.eval()
    for _ in range(5):
        env.reset()
    assert len(set(contexts)) == 6
    assert all(9 <= context <= 10 for context in contexts[1:])


def test_the_inner_vector_autoresets_when_it_is_stepped_directly():
    inner = SyncVectorEnv([partial(create_logged_env, "CartPole-v1")])
    for _ in range(3):
        envs = LevelReplay(inner)  # each reuses the one interceptor
    envs.reset(seed=0)
    for _ in range(2 * EPISODE_STEPS + 1):
        inner.step(np.zeros(1, int))
    assert inner.envs[0].lengths == [EPISODE_STEPS] * 2
    assert inner.envs[0].reset.instance_reset is None


@pytest.mark.parametrize(
    ("create_env", "message"),
    [
        (lambda: gym.make("MountainCar-v0").unwrapped, "environment class"),
        (lambda: gym.make("FrozenLake-v1", desc=["SG"]), "environment keywords"),
        (lambda: gym.make("FrozenLake-v1", max_episode_steps=5), "environment step limit"),
    ],
)
def test_seeds_load_only_into_the_same_environment(create_env, message, tmp_path):
    LevelReplay(gym.make("FrozenLake-v1")).curriculum.save(tmp_path / "seeds.npz")
    LevelReplay(gym.make("FrozenLake-v1", is_slippery=True)).curriculum.load(tmp_path / "seeds.npz")
    with pytest.raises(ValueError, match=message):
        LevelReplay(create_env()).curriculum.load(tmp_path / "seeds.npz")


def test_scout_raises_for_an_environment_with_other_settings():
    env = LevelReplay(gym.make(ENV_ID, max_episode_steps=9))
    with pytest.raises(ValueError, match="max_episode_steps is 9 in the training environment"):
        env.scout(None, 1, gym.make_vec(ENV_ID, 1, max_episode_steps=2))
    env = LevelReplay(gym.wrappers.ClipReward(gym.make(ENV_ID), 0, 0.5), score="max_mc")
    with pytest.raises(ValueError, match="changes the rewards"):
        env.scout(None, 1)
