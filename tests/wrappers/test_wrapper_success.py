"""Success comes from `is_success`, MiniGrid's rule or `success=`, and is never guessed."""

import math

import gymnasium as gym
import numpy as np
import pytest
from minigrid.wrappers import ImgObsWrapper, PositionBonus

from gym_atlas.wrappers import CurriculumWrapper, LevelReplay, SeedSpace
from gym_atlas.wrappers.curricula import PLR, SFL, Stage, Staged

EMPTY_ROOM = "minigrid:MiniGrid-Empty-5x5-v0"
WINNING_ACTIONS = [2, 2, 1, 2, 2]


class SeededRewardEnv(gym.Env):
    """A one-step environment. The reward is random for an even seed, and -1 for an odd seed."""

    observation_space = action_space = gym.spaces.Discrete(1)

    def __init__(self):
        self.rng = np.random.default_rng(0)

    def reset(self, *, seed=None, options=None):
        self.level = seed
        return 0, {}

    def step(self, action):
        reward = -1.0 if self.level % 2 else float(self.rng.choice([-5, 3]))
        return 0, reward, True, False, {"level": self.level}


def play_episodes(env, episode_count, actions=(0,)):
    env.reset(seed=0)
    for _ in range(episode_count):
        for action in actions:
            env.step(action)
        env.reset()
    return env.get_wrapper_attr("stats")()


@pytest.mark.parametrize(("actions", "expected"), [(WINNING_ACTIONS, 1), ([0] * 5, 0)])
def test_minigrid_success_is_a_positive_reward(actions, expected):
    assert play_episodes(LevelReplay(gym.make(EMPTY_ROOM)), 20, actions)["solved"] == expected


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_minigrid_rule_applies_in_vectors(mode):
    envs = LevelReplay(gym.make_vec(EMPTY_ROOM, 2, mode, wrappers=[ImgObsWrapper]))
    envs.reset(seed=0)
    for action in [*WINNING_ACTIONS, 0] * 4:
        envs.step(np.array([action, action]))
    envs.close()
    assert (envs.stats()["episodes"], envs.stats()["solved"]) == (8, 1)


def test_minigrid_rule_is_not_applied_to_bonus_rewards():
    stats = play_episodes(LevelReplay(PositionBonus(gym.make(EMPTY_ROOM))), 5, [0] * 5)
    assert math.isnan(stats["solved"])


def test_without_a_signal_the_score_uses_returns_and_solved_is_nan():
    env = LevelReplay(SeededRewardEnv(), space=SeedSpace(10), warm_up=20)
    assert math.isnan(play_episodes(env, 400)["solved"])
    assert not env.curriculum.buffer.history["successes"].any()
    assert sorted(env.curriculum.problems()[:5]) == [0, 2, 4, 6, 8]


def test_sfl_without_a_signal_keeps_the_levels_whose_returns_vary():
    curriculum = SFL(SeedSpace(10), capacity=3, candidates=60, trials=20)
    play_episodes(CurriculumWrapper(SeededRewardEnv(), curriculum), 250)
    assert [seed % 2 for seed in curriculum.problems()] == [0, 0, 0]


def is_low_level(episode_return, terminated, info):
    return terminated and info["level"] < 3


def test_success_function_is_used_and_preserved_by_stacking():
    env = LevelReplay(LevelReplay(SeededRewardEnv(), space=SeedSpace(10), success=is_low_level))
    assert play_episodes(env, 200)["solved"] == 0.3


@pytest.mark.parametrize("mode", list(gym.vector.AutoresetMode)[:2])
def test_success_function_gets_each_sub_environments_final_info(mode):
    envs = gym.vector.SyncVectorEnv([SeededRewardEnv] * 4, autoreset_mode=mode)
    envs = CurriculumWrapper(envs, PLR(SeedSpace(10)), success=is_low_level)
    envs.reset(seed=0)
    for _ in range(100):
        envs.step(np.zeros(4, int))
    buffer = envs.curriculum.buffer
    assert sorted(buffer.entries.problems[buffer.history["successes"] > 0]) == [0, 1, 2]


def test_is_success_is_read_when_an_outer_limit_truncates():
    class AlwaysAtGoal(SeededRewardEnv):
        def step(self, action):
            return 0, 0.0, False, False, {"is_success": True}

    env = gym.wrappers.TimeLimit(LevelReplay(AlwaysAtGoal()), 3)
    assert play_episodes(env, 5, [0] * 3)["solved"] == 1


@pytest.mark.parametrize(
    "create_curriculum",
    [lambda: PLR(solved_only=True), lambda: Staged([Stage([0], success=0.5), Stage([1])])],
)
def test_settings_that_need_successes_raise_without_a_signal(create_curriculum):
    with pytest.raises(ValueError, match=r"needs a success signal.*success="):
        play_episodes(CurriculumWrapper(SeededRewardEnv(), create_curriculum()), 101)


def test_invalid_success_arguments_raise():
    with pytest.raises(ValueError, match="success must be a function"):
        LevelReplay(SeededRewardEnv(), success=True)
    with pytest.raises(ValueError, match=r"success must return a bool, got 0\.5"):
        play_episodes(LevelReplay(SeededRewardEnv(), success=lambda *_: 0.5), 1)
    with pytest.raises(ValueError, match="reward machine accepts"):
        LevelReplay(gym.make("Atlas-OneRoom-v0"), success=is_low_level)


def test_train_in_training_mode_keeps_the_partial_return():
    returns = []
    env = gym.make("CartPole-v1", max_episode_steps=4)
    env = LevelReplay(env, success=lambda value, *_: returns.append(value) is None)
    env.reset(seed=0)
    for _ in range(4):
        env.train()
        env.step(0)
    assert returns == [4]
