"""Tests that scores compare values with the rewards that the learner received."""

from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.wrappers import vector as vector_wrappers

from gym_atlas import Level, Problem, RewardMachine
from gym_atlas.wrappers import CurriculumWrapper, LevelReplay, SeedSpace
from gym_atlas.wrappers.curricula import PLR
from gym_atlas.wrappers.scores import MNA

SPIN = Problem(
    Level.parse("# # # # #\n# . ob . #\n# kr > sy #\n# # # # #"),
    RewardMachine.chain("front_ball", "front_key", "front_ball"),
)
SPIN_ACTIONS = [0, 0, 1]


class Corridor(gym.Env):
    """Ends with a reward of 1 after 3 to 9 steps, depending on the seed. Other steps give 0.1."""

    observation_space = action_space = gym.spaces.Discrete(1)

    def reset(self, *, seed=None, options=None):
        self.remaining_steps = 3 + seed % 7
        return 0, {}

    def step(self, action):
        self.remaining_steps -= 1
        terminated = self.remaining_steps == 0
        return 0, 1.0 if terminated else 0.1, terminated, False, {}


def compute_exact_values(rewards, terminated, discount):
    values = np.zeros((len(rewards) + 1, *np.shape(rewards)[1:]))
    for step in reversed(range(len(rewards))):
        values[step] = rewards[step] + discount * values[step + 1] * ~np.asarray(terminated[step])
    return values[:-1]


def collect_rollout(envs, step_count):
    steps = [envs.step(np.zeros(envs.num_envs, int))[1:3] for _ in range(step_count)]
    return tuple(map(np.array, zip(*steps, strict=True)))


def create_corridors(score):
    envs = gym.vector.SyncVectorEnv([Corridor] * 3)
    return LevelReplay(envs, space=SeedSpace(7), score=score)


@pytest.mark.parametrize("reward", ["final", "edge", "potential"])
def test_max_mc_is_zero_for_an_optimal_agent_with_an_exact_critic(reward):
    env = LevelReplay(
        gym.make("Atlas-MultiRoom-v0", problems=[SPIN], reward=reward), score="max_mc"
    )
    env.reset(seed=0)
    rewards, terminated = zip(*(env.step(action)[1:3] for action in SPIN_ACTIONS), strict=True)
    assert terminated[-1]
    env.report_values(compute_exact_values(rewards, terminated, 1))
    assert env.stats()["score"] == pytest.approx(0, abs=1e-6)


def test_max_mc_measures_the_shortfall_with_shaping_in_the_learners_units():
    envs = gym.make("Atlas-MultiRoom-v0", problems=[SPIN], reward="edge", max_episode_steps=3)
    env, returns = LevelReplay(envs, score="max_mc"), []
    env.reset(seed=0)
    for actions in SPIN_ACTIONS, [0, 5, 5]:
        rewards = 10 * np.array([env.step(action)[1] for action in actions])
        env.report_values(compute_exact_values(rewards, [False, False, True], 1), rewards)
        returns.append(rewards.sum())
        env.reset()
    assert 0 < returns[1] < returns[0]
    assert env.stats()["score"] == pytest.approx(returns[0] - returns[1])


@pytest.mark.parametrize(("score", "discount"), [("l1_value_loss", 0.99), ("max_mc", 1)])
def test_exact_critic_scores_zero_under_an_outer_normaliser(score, discount):
    curriculum_envs = create_corridors(score)
    envs = vector_wrappers.NormalizeReward(curriculum_envs)
    envs.reset(seed=0)
    rewards, terminated = collect_rollout(envs, 300)
    values = compute_exact_values(rewards, terminated, discount)
    with pytest.raises(ValueError, match=r"NormalizeReward.*rewards=rewards"):
        curriculum_envs.report_values(values)
    curriculum_envs.report_values(values, rewards=rewards)
    assert curriculum_envs.stats()["size"] == 7
    assert np.abs(curriculum_envs.curriculum.buffer.history["score"]).max() < 1e-4


@pytest.mark.parametrize(
    "wrap", [gym.wrappers.NormalizeReward, lambda env: gym.wrappers.ClipReward(env, 0, 0.5)]
)
def test_missing_rewards_raise_outside_a_reward_wrapper_and_not_inside(wrap):
    outside = wrap(LevelReplay(Corridor(), score="max_mc"))
    inside = LevelReplay(wrap(Corridor()), score="max_mc")
    for env in outside, inside:
        env.reset(seed=0)
        env.step(0)
    inside.report_values([0.0])
    with pytest.raises(ValueError, match="changes the rewards"):
        outside.get_wrapper_attr("report_values")([0.0])


def test_invalid_rewards_raise_and_lose_nothing():
    envs = create_corridors("l1_value_loss")
    envs.reset(seed=0)
    rewards, terminated = collect_rollout(envs, 20)
    for invalid, message in (rewards[1:], "have the shape"), (rewards * np.nan, "be finite"):
        with pytest.raises(ValueError, match=f"rewards must {message}"):
            envs.report_values(rewards, invalid)
    envs.report_values(rewards, rewards)
    assert envs.stats()["episodes"] == terminated.sum()


def test_learner_rewards_of_episodes_in_progress_are_saved(tmp_path):
    def create_env():
        envs = gym.make("Atlas-MultiRoom-v0", problems=[SPIN], reward="edge")
        return LevelReplay(envs, score="max_mc")

    saved, loaded = create_env(), create_env()
    saved.reset(seed=0)
    saved.report_values([3.5], [2 * saved.step(SPIN_ACTIONS[0])[1]])
    saved.save(tmp_path / "run.npz")
    loaded.load(tmp_path / "run.npz")
    rewards = [2 * loaded.step(action)[1] for action in SPIN_ACTIONS[1:]]
    loaded.report_values([3.0, 2.5], rewards)
    assert loaded.stats()["score"] == pytest.approx(0, abs=1e-6)


def test_mna_is_a_mean_over_steps():
    envs = create_corridors(MNA(discount=1, gae_lambda=0))
    envs.reset(seed=0)
    rewards, terminated = collect_rollout(envs, 200)
    envs.report_values(compute_exact_values(rewards + 0.5, terminated, 1))  # each error is -0.5
    assert envs.curriculum.buffer.history["score"] == pytest.approx([0.5] * 7)


def test_best_return_follows_the_returns_that_a_subclass_substitutes():
    class DoubledReturns(PLR):
        def update(self, episodes):
            super().update(replace(episodes, returns=2 * episodes.returns))

    env = CurriculumWrapper(Corridor(), DoubledReturns(SeedSpace(1), score="max_mc"))
    env.reset(seed=0)
    rewards = [env.step(0)[1] for _ in range(3)]
    env.report_values(np.zeros(3))
    assert env.curriculum.buffer.history["best_return"] == pytest.approx([2 * sum(rewards)])
