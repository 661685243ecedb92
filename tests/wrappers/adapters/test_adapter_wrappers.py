"""Gymnasium's and Stable-Baselines3's standard wrappers give correct values under the adapters."""

import sys
from functools import partial
from types import ModuleType

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.wrappers import vector as wrappers
from library_cases import ENV_ID, SEED, SHORT_EPISODE_KWARGS, create_vector_env

from gym_atlas import Level, Problem, RewardMachine
from gym_atlas.wrappers import HindsightRelabel, LevelReplay
from gym_atlas.wrappers.adapters.manual_reset import ManualResetVectorEnv

NUM_ENVS, STEP_COUNT = 4, 40
ACTIONS = np.random.default_rng(0).integers(6, size=(STEP_COUNT, NUM_ENVS))
LEVEL = Level.parse("## ## ## ## ##\n## >. kr .. ##\n## .. .. .. ##\n## ## ## ## ##")
# Random actions often solve it, so episodes end at different steps.
SETTINGS = {
    "observation": "features",
    "max_episode_steps": 5,
    "problems": [Problem(LEVEL, RewardMachine.parse("carrying_key"))],
}
VECTOR_FACTORIES = {
    "native": partial(gym.make_vec, ENV_ID, NUM_ENVS, **SETTINGS),
    "sync": partial(gym.make_vec, ENV_ID, NUM_ENVS, vectorization_mode="sync", **SETTINGS),
}


@pytest.fixture
def sb3():
    pytest.importorskip("stable_baselines3")
    from gym_atlas.wrappers.adapters import sb3

    return sb3


def collect_steps(envs, actions):
    """Return `(observations, next_observations, rewards, terminated, ended)` for each step."""
    manual_envs, steps = ManualResetVectorEnv(envs), []
    observations = manual_envs.reset(seed=SEED)[0]
    for row in actions:
        next_observations, rewards, terminated, truncated, _ = manual_envs.step(row)
        steps.append(
            (observations, next_observations, rewards, terminated, ended := terminated | truncated)
        )
        observations = manual_envs.reset(ended)[0] if ended.any() else next_observations
    return steps, observations


def collect_sb3_steps(envs, actions):
    pytest.importorskip("stable_baselines3")
    from gym_atlas.wrappers.adapters.sb3 import AtlasVecEnv

    env, steps = AtlasVecEnv(envs), []
    env.seed(SEED)
    observations = env.reset()
    for row in actions:
        new_observations, rewards, ended, infos = env.step(row)
        next_observations = [
            info.get("terminal_observation", new_observations[i]) for i, info in enumerate(infos)
        ]
        terminated = ended & [not info["TimeLimit.truncated"] for info in infos]
        steps.append((observations, np.array(next_observations), rewards, terminated, ended))
        observations = new_observations
    return steps, observations


@pytest.mark.parametrize("has_curriculum", [False, True])
@pytest.mark.parametrize(
    ("kind", "collect"),
    [("native", collect_steps), ("sync", collect_steps), ("native", collect_sb3_steps)],
)
def test_statistics_count_each_step_once(kind, collect, has_curriculum):
    def make_envs():
        return LevelReplay(VECTOR_FACTORIES[kind]()) if has_curriculum else VECTOR_FACTORIES[kind]()

    steps, last_observations = collect_steps(make_envs(), ACTIONS)
    start_observations, next_observations, rewards, terminated, ended = map(
        np.array, zip(*steps, strict=True)
    )
    assert terminated.any() and (ended.any(1) & ~ended.all(1)).any()

    inner = wrappers.RecordEpisodeStatistics(make_envs(), stats_key="inner")
    outer = wrappers.RecordEpisodeStatistics(inner)
    reward_normalizer = wrappers.NormalizeReward(outer, gamma=0.9)
    observation_normalizer = wrappers.NormalizeObservation(reward_normalizer)
    normalized_steps, _ = collect(observation_normalizer, ACTIONS)

    lengths, returns, discounted, starts = [], [], [np.zeros(NUM_ENVS)], np.zeros(NUM_ENVS, int)
    for step in range(STEP_COUNT):
        discounted.append(0.9 * discounted[-1] * ~terminated[step] + rewards[step])
        for index in np.flatnonzero(ended[step]):
            lengths.append(step + 1 - starts[index])
            returns.append(rewards[starts[index] : step + 1, index].sum())
            starts[index] = step + 1
    for statistics in (inner, outer):
        assert (list(statistics.length_queue), list(statistics.return_queue)) == (lengths, returns)
    assert reward_normalizer.return_rms.var == pytest.approx(np.var(discounted[1:]), rel=1e-3)

    new_observations = np.concatenate([start_observations[1:], last_observations[None]])
    samples = np.concatenate([start_observations[0], *next_observations, new_observations[ended]])
    assert observation_normalizer.obs_rms.count == pytest.approx(len(samples), abs=0.01)
    np.testing.assert_allclose(observation_normalizer.obs_rms.mean, samples.mean(0), atol=1e-4)
    for step in range(1, STEP_COUNT):  # a masked reset leaves the other rows as they were
        running = ~ended[step - 1]
        expected = normalized_steps[step - 1][1][running]
        np.testing.assert_array_equal(normalized_steps[step][0][running], expected)


class RandomImageEnv(gym.Env):
    """Every episode has three steps, so that all sub-environments reset together."""

    observation_space = gym.spaces.Dict({"image": gym.spaces.Box(0, 255, (4, 4, 3), np.uint8)})
    action_space = gym.spaces.Box(-2, 2, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.step_count = 0
        return self.sample_observation(), {}

    def step(self, action):
        self.step_count += 1
        return self.sample_observation(), action.item(), False, self.step_count == 3, {}

    def sample_observation(self):
        return {"image": self.np_random.integers(256, size=(4, 4, 3), dtype=np.uint8)}


def select_image(envs):
    space = envs.single_observation_space["image"]
    return wrappers.TransformObservation(envs, lambda batch: batch["image"], None, space)


STANDARD_WRAPPERS = [
    partial(wrappers.FilterObservation, filter_keys=["image"]),
    partial(wrappers.RescaleAction, min_action=np.float32(-1), max_action=np.float32(1)),
    wrappers.ClipAction,
    partial(wrappers.TransformAction, func=np.negative),
    select_image,
    wrappers.GrayscaleObservation,
    partial(wrappers.ReshapeObservation, shape=(2, 8)),
    partial(wrappers.DtypeObservation, dtype=np.float32),
    partial(wrappers.RescaleObservation, min_obs=np.float32(0), max_obs=np.float32(1)),
    wrappers.FlattenObservation,
    wrappers.NormalizeObservation,
    partial(wrappers.TransformReward, func=np.square),
    partial(wrappers.ClipReward, min_reward=0.1, max_reward=3),
    wrappers.RecordEpisodeStatistics,
    wrappers.NormalizeReward,
]


@pytest.mark.parametrize("has_curriculum", [False, True])
@pytest.mark.parametrize("vector_class", [gym.vector.SyncVectorEnv, gym.vector.AsyncVectorEnv])
@pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
def test_standard_wrapper_stack_matches_next_step_autoreset(vector_class, has_curriculum):
    def make_envs():
        is_async = vector_class is gym.vector.AsyncVectorEnv
        envs = vector_class([RandomImageEnv] * 2, **{"context": "fork"} if is_async else {})
        envs = LevelReplay(envs) if has_curriculum else envs
        for wrap in STANDARD_WRAPPERS:
            envs = wrap(envs)
        return envs

    actions = np.random.default_rng(0).normal(size=(12, 2, 1)).astype(np.float32)
    adapted, direct = make_envs(), make_envs()
    steps, _ = collect_steps(adapted, actions)
    observations = direct.reset(seed=SEED)[0]
    for row, step in zip(actions, steps, strict=True):
        next_observations, rewards, terminated, truncated, _ = direct.step(row)
        np.testing.assert_equal(
            step, (observations, next_observations, rewards, terminated, truncated)
        )
        observations = direct.step(row)[0] if truncated.all() else next_observations
    adapted.close(), direct.close()


def test_idle_sub_environments_are_excluded_from_statistics():
    statistics = wrappers.RecordEpisodeStatistics(VECTOR_FACTORIES["native"]())
    envs = wrappers.NormalizeObservation(wrappers.NormalizeReward(statistics))
    manual_envs, idle = ManualResetVectorEnv(envs), np.arange(NUM_ENVS) > 0
    manual_envs.reset(seed=SEED)
    lengths = [0]
    for row in ACTIONS:
        _, _, terminated, truncated, _ = manual_envs.step(row, idle)
        lengths[-1] += 1
        if terminated[0] or truncated[0]:
            manual_envs.reset(~idle)
            lengths.append(0)
    assert list(statistics.length_queue) == lengths[:-1]
    assert statistics.episode_count == len(lengths) - 1
    assert envs.env.return_rms.count == pytest.approx(STEP_COUNT, abs=0.01)


def test_a_video_has_one_frame_per_observation(monkeypatch, tmp_path):
    class Recorder(wrappers.RecordVideo):
        def stop_recording(self):
            frame_counts.append(len(self.recorded_frames))
            self.recorded_frames, self.recording = [], False

    monkeypatch.setitem(sys.modules, "moviepy", ModuleType("moviepy"))
    frame_counts = []
    envs = VECTOR_FACTORIES["native"](render_mode="rgb_array")
    envs = Recorder(envs, str(tmp_path / "videos"), episode_trigger=lambda _: True)
    ended = np.array([step[4] for step in collect_steps(envs, ACTIONS)[0]])
    assert (ended.any(1) & ~ended[:, 0]).any()
    assert frame_counts == (np.diff(np.flatnonzero(ended[:, 0]), prepend=-1) + 1).tolist()
    envs.close()


def test_action_wrapper_does_not_overwrite_the_callers_actions():
    def reverse_actions(env):
        return gym.wrappers.TransformAction(env, lambda action: 5 - action, None)

    actions = ACTIONS.copy()
    for collect in (collect_steps, collect_sb3_steps):
        collect(
            wrappers.VectorizeTransformAction(VECTOR_FACTORIES["native"](), reverse_actions),
            actions,
        )
        np.testing.assert_array_equal(actions, ACTIONS)


def test_unsupported_vectors_raise_at_construction(sb3):
    pytest.importorskip("array_api_compat")
    for adapter in (ManualResetVectorEnv, sb3.AtlasVecEnv):
        for wrapper in (wrappers.DictInfoToList, wrappers.NumpyToTorch):
            with pytest.raises(ValueError, match=f"pass envs instead of {wrapper.__name__}"):
                adapter(wrapper(create_vector_env()))
    with pytest.raises(ValueError, match=r"CartPoleVectorEnv.*vectorization_mode='sync'"):
        ManualResetVectorEnv(gym.make_vec("CartPole-v1", 2))


@pytest.mark.parametrize("mode", ["next_step", "same_step"])
def test_sb3_logs_the_returns_of_an_inner_statistics_wrapper(sb3, mode):
    statistics = wrappers.RecordEpisodeStatistics(VECTOR_FACTORIES["native"](autoreset_mode=mode))
    env = sb3.AtlasVecEnv(wrappers.NormalizeReward(statistics))
    env.seed(SEED), env.reset()
    infos = [info for row in ACTIONS for info in env.step(row)[3] if "episode" in info]
    returns = [info["episode"]["r"] for info in infos]
    assert returns == [info["is_success"] for info in infos] and any(returns)


@pytest.mark.parametrize("is_native", [True, False])
def test_vec_frame_stack_matches_gymnasium_frame_stack(sb3, is_native):
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import VecFrameStack

    make_env = partial(gym.make, ENV_ID, **SHORT_EPISODE_KWARGS)
    env = sb3.AtlasVecEnv(create_vector_env(1)) if is_native else make_vec_env(make_env)
    env = VecFrameStack(env, 3)
    reference = gym.wrappers.FrameStackObservation(make_env(), 3, padding_type="zero")

    def assert_same_stack(actual, expected):
        for key, frames in expected.items():
            stacked = frames if frames.ndim == 1 else np.concatenate(frames, -1)
            np.testing.assert_array_equal(np.reshape(actual[key], stacked.shape), stacked, key)

    env.seed(SEED)
    assert_same_stack(env.reset(), reference.reset(seed=SEED)[0])
    for actions in ACTIONS[:, :1]:
        observations, _, dones, infos = env.step(actions)
        expected = reference.step(actions[0])[0]
        if dones[0]:
            assert_same_stack(infos[0]["terminal_observation"], expected)
            expected = reference.reset()[0]
        assert_same_stack(observations, expected)


@pytest.mark.filterwarnings("ignore:The environment is already wrapped with a `Monitor`")
def test_ppo_trains_through_standard_vec_env_wrappers(sb3):
    from stable_baselines3 import PPO
    from stable_baselines3.common import vec_env

    native = sb3.AtlasVecEnv(create_vector_env(NUM_ENVS))
    env = vec_env.VecMonitor(vec_env.VecTransposeImage(native), info_keywords=["is_success"])
    env = vec_env.VecCheckNan(vec_env.VecNormalize(vec_env.VecFrameStack(env, 2)), True)
    model = PPO("MultiInputPolicy", env, n_steps=8, batch_size=32, n_epochs=1, seed=0).learn(32)
    images = model.rollout_buffer.observations["image"]
    assert images.min() < 0 and (images % 1).any()  # not truncated to uint8
    assert native.observation_space == gym.make(ENV_ID, **SHORT_EPISODE_KWARGS).observation_space
    images = vec_env.VecExtractDictObs(native, "image")
    assert images.reset().shape == (NUM_ENVS, 5, 5, 3)


def test_as_policy_applies_vec_normalize(sb3):
    from stable_baselines3 import PPO
    from stable_baselines3.common.vec_env import VecNormalize

    env = VecNormalize(sb3.AtlasVecEnv(create_vector_env(64, observation="features")))
    model = PPO("MlpPolicy", env, n_steps=2, seed=0)
    expected = model.predict(env.reset(), deterministic=True)[0]
    actions = sb3.as_policy(model, True)(env.get_original_obs(), np.ones(64, np.bool_))
    np.testing.assert_array_equal(actions, expected)


def test_hindsight_raises_under_a_reward_wrapper(sb3):
    from stable_baselines3 import DQN

    env = sb3.AtlasVecEnv(wrappers.NormalizeReward(HindsightRelabel(VECTOR_FACTORIES["native"]())))
    model = DQN("MlpPolicy", env, replay_buffer_class=sb3.HindsightReplayBuffer, buffer_size=64)
    with pytest.raises(ValueError, match="NormalizeReward changes them"):
        model.learn(1)
