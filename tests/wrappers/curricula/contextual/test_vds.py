"""Tests of VDS and its callback. test_exploration.py covers what it shares with other methods."""

import gymnasium as gym
import numpy as np
import pytest
from scipy.stats import kstest
from stable_baselines3 import DQN, PPO, SAC
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from gym_atlas.wrappers import ContextSpace, CurriculumWrapper
from gym_atlas.wrappers.adapters.sb3 import AtlasVecEnv, VDSCallback
from gym_atlas.wrappers.curricula import VDS, Rollout
from gym_atlas.wrappers.records import Episodes

LINE = ContextSpace(0, 1)
BOX, DISCRETE = gym.spaces.Box(-0.1, 0.1, (1,)), gym.spaces.Discrete(2, start=3)


def create_rollout(curriculum, n=64, **changes):
    """Return a rollout of first steps, whose observations are `[7, context]`."""
    observations = np.column_stack([np.full(n, 7), curriculum.sample(n).problems])
    zeros, ones = np.zeros(n), np.ones(n)
    return Rollout(observations, zeros[:, None], ones, observations, zeros, ones)._replace(
        **changes
    )


def get_zero_actions(observations):
    return np.zeros((len(observations), 1))


class StubEnsemble:
    """A stub ensemble whose network `k` outputs `k * spread(context)`."""

    def __init__(self, spread):
        self.spread = spread

    def __call__(self, inputs):
        assert (inputs[..., 0] == 7).all()
        return np.arange(len(inputs))[:, None, None] * self.spread(inputs[..., 1:2])

    def apply_gradients(self, output_gradients):
        pass


def sample_with_disagreement(spread, **settings):
    curriculum = VDS(LINE, seed=0, iterations=1, **settings)
    curriculum.ensemble = StubEnsemble(spread)
    curriculum.learn(create_rollout(curriculum), get_zero_actions, BOX)
    return curriculum.sample(1000).problems.ravel()


@pytest.mark.parametrize("starts", [None, lambda contexts: np.insert(contexts, 0, 7, axis=1)])
def test_draws_are_limited_to_the_interval_of_disagreement(starts):
    contexts = sample_with_disagreement(lambda c: abs(c - 0.3) < 0.1, start_observations=starts)
    assert 0.2 <= contexts.min() < 0.21 and 0.39 < contexts.max() <= 0.4


@pytest.mark.parametrize(("spread", "power"), [(np.zeros_like, 1), (lambda c: c, 2)])
def test_draw_density_is_proportional_to_disagreement_or_else_uniform(spread, power):
    assert (
        kstest(sample_with_disagreement(spread, candidates=20_000) ** power, "uniform").pvalue
        > 0.01
    )


@pytest.mark.parametrize(("terminated", "expected"), [(0, [1, 2]), (1, [0, 1])])
def test_ensemble_learns_policy_values_and_bootstraps_unless_terminated(terminated, expected):
    curriculum = VDS(LINE, seed=0, discount=0.5, iterations=300, learning_rate=0.003)
    actions = 3 + np.arange(64) % 2  # the second has reward 1, and the policy always takes it
    terminations = np.full(64, terminated)
    rollout = create_rollout(
        curriculum, actions=actions, rewards=actions - 3, terminated=terminations
    )
    curriculum.learn(rollout, lambda observations: np.full(len(observations), 4), DISCRETE)
    values = curriculum.ensemble(np.tile([[7, 0.5, 1, 0], [7, 0.5, 0, 1]], (5, 1, 1)))[..., 0]
    np.testing.assert_allclose(values, np.tile(expected, (5, 1)), atol=0.15)
    assert len(np.unique(values[:, 0])) == 5


def test_only_the_latest_rollouts_are_stored():
    curriculum = VDS(LINE, seed=0, iterations=1, rollouts=2)
    for size in 3, 4, 5:
        curriculum.learn(create_rollout(curriculum, size), get_zero_actions, BOX)
    assert [len(batch["rewards"]) for batch in curriculum.state()["replays"].values()] == [4, 5]


def test_update_warns_once_when_learn_is_never_called():
    curriculum = VDS(LINE)
    episodes = Episodes(curriculum.sample(200), np.zeros(200), np.full(200, 200))
    curriculum.update(episodes)
    with pytest.warns(UserWarning, match="VDSCallback"):
        curriculum.update(episodes)
    curriculum.update(episodes)


def test_disagreement_is_zero_until_an_episode_start_is_observed():
    curriculum = VDS(LINE, seed=0, iterations=1)
    curriculum.learn(create_rollout(curriculum, is_first=np.zeros(64)), get_zero_actions, BOX)
    assert curriculum.stats()["disagreement"] == 0
    curriculum.learn(create_rollout(curriculum), get_zero_actions, BOX)
    assert curriculum.stats()["disagreement"] > 0


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"observations": np.full((64, 2), 0.5)}, "start_observations="),
        ({"observations": {"image": np.zeros((64, 2))}}, "array of numbers"),
        ({"next_observations": np.zeros((64, 3))}, "next_observations must have the shape"),
        ({"rewards": np.full(64, 1e300)}, "rewards must be finite"),
        ({"actions": np.zeros((64, 2))}, "actions must have the shape"),
        (
            {"policy": lambda observations: get_zero_actions(observations) * np.nan},
            "actions must be finite",
        ),
        ({"space": DISCRETE}, "actions must be of Discrete"),
        ({"space": gym.spaces.MultiBinary(1)}, "Box or Discrete"),
        ({"starts": lambda contexts: contexts}, r"start_observations\(contexts\) must have"),
    ],
)
def test_invalid_input_raises_before_learning(changes, message):
    changes = dict(changes)
    policy, space = changes.pop("policy", get_zero_actions), changes.pop("space", BOX)
    curriculum = VDS(LINE, start_observations=changes.pop("starts", None))
    with pytest.raises(ValueError, match=message):
        curriculum.learn(create_rollout(curriculum, **changes), policy, space)
    assert curriculum.ensemble is None and not curriculum.state()["replays"]


class StepCounterEnv(gym.Env):
    """Observes `[step, context]`, rewards `5 + action`, and terminates if the context is > 0.5."""

    observation_space = gym.spaces.Box(0, 3, (2,))

    def __init__(self, action_space):
        self.action_space = action_space

    def reset(self, *, seed=None, options=None):
        self.state = np.array([0, *options["context"]], np.float32)
        return self.state.copy(), {}

    def step(self, action):
        self.state[0] += 1
        return self.state.copy(), 5 + np.sum(action), self.state[1] > 0.5, self.state[0] == 3, {}


class SpyVDS(VDS):
    def learn(self, rollout, *arguments):
        self.rollout = rollout
        super().learn(rollout, *arguments)


@pytest.mark.parametrize("is_normalised", [False, True])
@pytest.mark.parametrize(
    ("algorithm", "space", "settings"),
    [
        (PPO, BOX, {"n_steps": 16, "batch_size": 32, "n_epochs": 1}),
        (SAC, BOX, {"buffer_size": 100}),
        (DQN, gym.spaces.Discrete(2), {"buffer_size": 100}),
    ],
)
def test_callback_passes_unnormalised_transitions(algorithm, space, settings, is_normalised):
    curriculum = SpyVDS(LINE, seed=0, iterations=1)
    env = DummyVecEnv([lambda: CurriculumWrapper(StepCounterEnv(space), curriculum)] * 2)
    env = VecNormalize(env, clip_obs=1e6) if is_normalised else env
    model = algorithm("MlpPolicy", env, seed=0, device="cpu", **settings)
    model.learn(64, VDSCallback(curriculum, learn_every=32))

    observations, actions, rewards, next_observations, terminated, is_first = curriculum.rollout
    assert curriculum.stats()["fits"] == 2 and len(rewards) == 32
    assert all(map(space.contains, actions))
    np.testing.assert_allclose(rewards, 5 + actions.ravel(), atol=1e-5)
    np.testing.assert_allclose(next_observations, np.add(observations, [1, 0]), atol=1e-5)
    np.testing.assert_array_equal(terminated, observations[:, 1] > 0.5)
    np.testing.assert_array_equal(is_first, observations[:, 0] == 0)
    assert terminated.any() and (observations[:, 0] == 2).any()


def test_point_mass_needs_no_start_observations():
    curriculum = VDS(iterations=2)
    envs = CurriculumWrapper(gym.make_vec("Atlas-PointMass-v0", num_envs=4), curriculum)
    model = PPO("MlpPolicy", AtlasVecEnv(envs), n_steps=16, n_epochs=1, seed=0, device="cpu")
    model.learn(128, VDSCallback(curriculum, learn_every=1))
    assert curriculum.stats()["fits"] == 2 and curriculum.stats()["disagreement"] > 0
    assert (curriculum.state()["starts"][:, :4] == [0, 0, 3, 0]).all()
