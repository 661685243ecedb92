"""Adapters forward rewards, successes and step limits, and recover from interrupts."""

import importlib
import multiprocessing
import sys
from functools import partial
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.wrappers.vector import NormalizeReward, TransformReward
from library_cases import ENV_ID, SEED, SHORT_EPISODE_KWARGS, create_vector_env, load_example

from gym_atlas.wrappers import CurriculumWrapper, LevelReplay
from gym_atlas.wrappers.curricula import DomainRandomisation

multiprocessing.get_start_method()  # fixes the default, which importing TorchRL would change
for library in ("torchrl.envs", "tianshou", "skrl", "sb3_contrib"):
    pytest.importorskip(library)

# ruff: noqa: E402
import skrl
import torch
from sb3_contrib import RecurrentPPO
from skrl.trainers.torch import SequentialTrainer
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize
from torchrl.envs import RewardScaling, RewardSum, StepCounter, check_env_specs

from gym_atlas.wrappers.adapters.sb3 import AtlasVecEnv, CurriculumCallback
from gym_atlas.wrappers.adapters.skrl import AtlasSkrlEnv
from gym_atlas.wrappers.adapters.tianshou import AtlasTianshouEnv
from gym_atlas.wrappers.adapters.torchrl import AtlasTorchRLEnv

NUM_ENVS, STEP_COUNT = 4, 12


class RecordingCurriculum(DomainRandomisation):
    needs = frozenset({"values", "rewards"})

    def __init__(self):
        super().__init__()
        self.rewards = []

    def update(self, episodes):
        rows = zip(episodes.rewards, episodes.lengths, strict=True)
        self.rewards += [row[:length].tolist() for row, length in rows]

    def assert_step_penalty(self, penalty):
        """Check that every reward is the environment's 0 or 1 plus `penalty`."""
        assert len(self.rewards) >= NUM_ENVS
        assert {penalty} <= set(np.concatenate(self.rewards)) <= {penalty, 1 + penalty}


class InterruptAtStep(gym.vector.VectorWrapper):
    """Raises KeyboardInterrupt once, after the wrapped environment has stepped."""

    step_count = 0

    def step(self, actions):
        result = self.env.step(actions)
        self.step_count += 1
        if self.step_count == 5:
            raise KeyboardInterrupt
        return result


@pytest.fixture(autouse=True)
def _seed_torch():
    torch.manual_seed(0)


@pytest.fixture
def puffer_env_class(monkeypatch):
    """The adapter on a mock of PufferLib's base class, which only allocates the arrays."""

    class PufferEnv:
        def __init__(self, buf):
            shape = (self.num_agents, *self.single_observation_space.shape)
            self.observations, self.rewards = np.zeros(shape), np.zeros(self.num_agents)
            self.terminals, self.truncations = np.zeros((2, self.num_agents), np.bool_)

    name = "gym_atlas.wrappers.adapters.pufferlib"
    monkeypatch.setitem(sys.modules, "pufferlib", SimpleNamespace(PufferEnv=PufferEnv))
    yield importlib.import_module(name).AtlasPufferEnv
    del sys.modules[name]


def make_envs(curriculum, **keywords):
    return CurriculumWrapper(
        create_vector_env(NUM_ENVS, observation="features", **keywords), curriculum
    )


def create_torchrl_run(envs):
    def run_steps():
        env.rollout(STEP_COUNT, break_when_any_done=False)
        env.report_values(torch.zeros(NUM_ENVS, STEP_COUNT, 1))

    env = AtlasTorchRLEnv(envs)
    env.set_seed(SEED)
    return run_steps


def create_tianshou_run(envs):
    def run_steps():
        env.reset()
        for _ in range(STEP_COUNT):
            _, _, terminated, truncated, _ = env.step(np.zeros(NUM_ENVS, int))
            env.report_values(torch.zeros(NUM_ENVS, 1))
            if (ended := terminated | truncated).any():
                env.reset(np.flatnonzero(ended))

    env = AtlasTianshouEnv(envs)
    env.seed(SEED)
    return run_steps


def create_skrl_run(envs, rewards_shaper=None):
    skrl.config.torch.key = SEED
    agent = load_example("skrl")["make_agent"](envs, 4 * STEP_COUNT)
    agent.cfg.rewards_shaper = rewards_shaper
    config = {"timesteps": STEP_COUNT, "close_environment_at_exit": False}
    config["disable_progressbar"] = True
    return SequentialTrainer(env=AtlasSkrlEnv(envs, agent), agents=agent, cfg=config).train


def create_sb3_run(envs):
    model = PPO("MlpPolicy", AtlasVecEnv(envs), n_steps=STEP_COUNT, batch_size=48, seed=SEED)
    return lambda: model.learn(1, CurriculumCallback())


def create_puffer_run(env_class, envs):
    def run_steps():
        env.reset()
        for _ in range(STEP_COUNT):
            env.step(np.zeros(NUM_ENVS, int))
        env.report_values(torch.zeros(NUM_ENVS, STEP_COUNT))

    env = env_class(envs)
    env.reset(SEED)
    return run_steps


@pytest.fixture(params=["torchrl", "tianshou", "skrl", "sb3", "puffer"])
def create_run(request):
    factory = globals()[f"create_{request.param}_run"]
    if request.param == "puffer":
        return partial(factory, request.getfixturevalue("puffer_env_class"))
    return factory


def test_outer_wrapper_rewards_are_reported(create_run):
    curriculum = RecordingCurriculum()
    create_run(TransformReward(make_envs(curriculum), lambda rewards: rewards - 0.5))()
    curriculum.assert_step_penalty(-0.5)


def test_reset_restores_an_interrupted_adapter(create_run):
    curriculum = RecordingCurriculum()
    envs = TransformReward(make_envs(curriculum), lambda rewards: rewards - 0.5)
    run_steps = create_run(InterruptAtStep(envs))
    with pytest.raises(KeyboardInterrupt):
        run_steps()
    curriculum.rewards.clear()
    run_steps()
    assert len(curriculum.rewards) >= 2 * NUM_ENVS
    curriculum.assert_step_penalty(-0.5)


def test_pufferlib_reports_clipped_rewards(puffer_env_class):
    curriculum = RecordingCurriculum()
    envs = TransformReward(make_envs(curriculum), lambda rewards: rewards - 9)
    create_puffer_run(puffer_env_class, envs)()
    assert set(np.concatenate(curriculum.rewards)) == {-1}


def test_skrl_reports_shaped_rewards():
    def shape_rewards(rewards, timestep, timesteps):
        shaped_timesteps.append(timestep)
        return rewards - 0.25

    curriculum, shaped_timesteps = RecordingCurriculum(), []
    create_skrl_run(make_envs(curriculum), shape_rewards)()
    curriculum.assert_step_penalty(-0.25)
    assert shaped_timesteps == list(range(STEP_COUNT))


def test_tianshou_reports_explicit_rewards():
    env = AtlasTianshouEnv(make_envs(curriculum := RecordingCurriculum(), max_episode_steps=1))
    env.seed(SEED)
    env.step(np.zeros(NUM_ENVS, int))
    env.report_values(torch.zeros(NUM_ENVS, 1), rewards=np.arange(NUM_ENVS))
    assert curriculum.rewards == [[index] for index in range(NUM_ENVS)]


def test_torchrl_requires_rewards_under_a_reward_transform():
    env = AtlasTorchRLEnv(make_envs(curriculum := RecordingCurriculum()))
    env = env.append_transform(RewardSum()).append_transform(RewardScaling(loc=-0.5, scale=1))
    env.set_seed(SEED)
    batch = env.rollout(STEP_COUNT, break_when_any_done=False)
    values = torch.zeros(NUM_ENVS, STEP_COUNT, 1)
    with pytest.raises(ValueError, match=r"RewardScaling changes them.*rewards=batch"):
        env.report_values(values)
    env.report_values(values, rewards=batch["next", "reward"])
    curriculum.assert_step_penalty(-0.5)


class RewardRecorder(BaseCallback):
    def __init__(self):
        super().__init__()
        self.running, self.episodes = [[] for _ in range(NUM_ENVS)], []

    def _on_step(self):
        for index, reward in enumerate(self.locals["rewards"].tolist()):
            self.running[index].append(reward)
            if self.locals["dones"][index]:
                self.episodes.append(self.running[index])
                self.running[index] = []
        return True


@pytest.mark.parametrize("kind", ["native", "gymnasium", "dummy"])
@pytest.mark.parametrize(
    "make_model",
    [
        partial(PPO, "MlpPolicy", n_steps=32, n_epochs=1),
        partial(RecurrentPPO, "MlpLstmPolicy", n_steps=32, n_epochs=1),
        partial(DQN, "MlpPolicy", buffer_size=256, learning_starts=256),
    ],
)
def test_sb3_reports_normalized_rewards_without_the_bootstrap(make_model, kind):
    def make_env():
        return CurriculumWrapper(
            gym.make(ENV_ID, observation="features", **SHORT_EPISODE_KWARGS), curriculum
        )

    curriculum, recorder = RecordingCurriculum(), RewardRecorder()
    if kind == "gymnasium":
        env = AtlasVecEnv(NormalizeReward(make_envs(curriculum)))
    elif kind == "native":
        env = VecNormalize(AtlasVecEnv(make_envs(curriculum)))
    else:
        env = VecNormalize(make_vec_env(make_env, NUM_ENVS))
    make_model(env, seed=SEED).learn(128, [recorder, CurriculumCallback()])
    assert sorted(curriculum.rewards) == sorted(recorder.episodes)
    assert max(map(max, curriculum.rewards)) > 1


class ResetRecorder(gym.vector.VectorWrapper):
    def __init__(self, envs):
        super().__init__(envs)
        self.calls = []

    def reset(self, *, seed=None, options=None):
        self.calls.append((seed, (options or {}).get("reset_mask")))
        return self.env.reset(seed=seed, options=options)


def test_torchrl_step_counter_causes_unseeded_masked_resets():
    envs = ResetRecorder(make_envs(curriculum := RecordingCurriculum(), max_episode_steps=50))
    env = AtlasTorchRLEnv(envs).append_transform(StepCounter(3))
    env.set_seed(SEED)
    batch = env.rollout(STEP_COUNT, break_when_any_done=False)
    env.report_values(torch.zeros(NUM_ENVS, STEP_COUNT, 1))
    ended = [row for row in batch["next", "done"][..., 0].T.tolist() if any(row)]
    calls = [(seed, mask.tolist()) for seed, mask in envs.calls[1:]]
    assert len(calls) >= 3 and calls == [(None, row) for row in ended[: len(calls)]]
    assert max(map(len, curriculum.rewards)) == 3


def test_curriculum_infers_the_torchrl_step_counter_limit():
    envs = LevelReplay(create_vector_env(NUM_ENVS, max_episode_steps=50))
    env = AtlasTorchRLEnv(envs).append_transform(StepCounter(3))
    env.set_seed(SEED)
    env.rollout(60, break_when_any_done=False)
    assert envs.driver.step_limits.limit == 3


def test_torchrl_scores_an_episode_that_a_transform_truncates_early():
    envs = LevelReplay(create_vector_env(2, task_length=3, max_episode_steps=50))
    env = AtlasTorchRLEnv(envs).append_transform(StepCounter(4))
    env.set_seed(SEED)
    initial_data = env.reset()
    initial_data["step_count"][0] = 2
    keywords = {"break_when_any_done": False, "break_when_all_done": True}
    env.rollout(10, auto_reset=False, tensordict=initial_data, **keywords)
    env.reset()
    assert envs.stats()["episodes"] == 2


class FinalSuccessEnv(gym.Env):
    """Reports `is_success` only on its second and last step: whether the action was 1."""

    observation_space, action_space = gym.spaces.Box(0, 1, (1,)), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.step_count = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.step_count += 1
        info = {"is_success": action == 1} if self.step_count == 2 else {}
        return np.zeros(1, np.float32), 1.0, bool(info), False, info


def test_third_party_is_success_is_forwarded(puffer_env_class):
    make_vector_env, actions = (
        partial(gym.vector.SyncVectorEnv, [FinalSuccessEnv] * 2),
        np.arange(2),
    )

    env = AtlasTorchRLEnv(make_vector_env())
    check_env_specs(env)
    batch = env.rollout(2, lambda step: step.set("action", torch.arange(2)), trust_policy=True)
    batch = batch["next"]
    assert batch["is_success"][..., 0].tolist() == [[False, False], [False, True]]
    assert batch["has_is_success"][..., 0].tolist() == [[False, True]] * 2

    env = AtlasTianshouEnv(make_vector_env(), infos=["is_success"])
    env.reset(), env.step(actions)
    assert env.step(actions)[4].tolist() == [{"is_success": False}, {"is_success": True}]

    env = puffer_env_class(make_vector_env())
    env.reset(), env.step(actions)
    assert env.step(actions)[4] == [{"is_success": [0, 1]}]


def test_tianshou_raises_if_is_success_is_never_reported():
    envs = gym.make_vec("CartPole-v1", 1, "sync", max_episode_steps=1)
    env = AtlasTianshouEnv(envs, infos=["is_success"])
    env.reset()
    with pytest.raises(ValueError, match="got 'is_success'"):
        env.step([0])


@pytest.mark.parametrize(
    ("config", "message"),
    [({"autoreset_mode": "same_step"}, "omit autoreset_mode"), ({"copy": False}, "copy=False")],
)
def test_rllib_raises_for_unsupported_vector_settings(config, message):
    pytest.importorskip("ray")
    from gym_atlas.wrappers.adapters.rllib import env_creator

    with pytest.raises(ValueError, match=message):
        env_creator(ENV_ID, DomainRandomisation())({"num_envs": 2} | config)
