"""The PointMass and LunarLander context domains."""

import copy
import pickle

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from gymnasium.vector import AutoresetMode
from scipy import stats

import gym_atlas  # noqa: F401

POINT_MASS, LANDER = "Atlas-PointMass-v0", "Atlas-LunarLander-v0"


def run_episode(env, context, action, discount=0.95):
    env.reset(seed=0, options={"context": context})
    results = [env.step(action)]
    while not any(results[-1][2:4]):
        results.append(env.step(action))
    return results, sum(result[1] * discount**step for step, result in enumerate(results))


@pytest.mark.parametrize(
    ("action", "steps", "crashes", "expected"),
    [((0, 0), 200, False, 0.54646), ((0, -10), 7, True, 0.43552), ((0, -99), 7, True, 0.43552)],
)
def test_returns_match_known_values(action, steps, crashes, expected):
    results, discounted = run_episode(gym.make(POINT_MASS, noise=0), (3.5, 0.5), action)
    assert (len(results), *results[-1][2:4]) == (steps, crashes, not crashes)
    assert discounted == pytest.approx(expected, abs=1e-5)


def compute_reference_step(state, action, centre, width):
    position, velocity = state[[0, 2]], state[[1, 3]]
    for _ in range(10):
        moved = np.clip(position + 0.01 * velocity, [-7, -4], [7, 4])
        if position[1] >= 0 > moved[1] or position[1] <= 0 < moved[1]:
            crossing = position[0] + (moved - position)[0] * -position[1] / (moved - position)[1]
            if abs(crossing - centre) > width / 2:
                return np.array([crossing, 0, 0, 0]), True
        position, velocity = moved, velocity + 0.015 * np.clip(action, -10, 10)
    return np.stack([position, velocity], 1).ravel(), False


def test_point_mass_matches_the_reference_at_doors_walls_and_borders():
    env, rng, endings = gym.make(POINT_MASS, noise=0), np.random.default_rng(0), set()
    for _ in range(25):
        context, state = rng.uniform([-7, 0.5], [7, 14]), np.array([0.0, 0, 3, 0])
        env.reset(options={"context": context})
        for step in range(40):
            action = rng.normal([0, -4 if step < 14 else 9], 6)
            state, crashed = compute_reference_step(state, action, *context)
            observation, reward, terminated, _, _ = env.step(action)
            assert np.allclose(observation, [*state, *context], atol=1e-5) and terminated == crashed
            assert reward == pytest.approx(np.exp(-0.6 * np.hypot(state[0], state[2] + 3)))
            if crashed:
                break
        endings.add((crashed, step > 20))
    assert {(True, False), (True, True), (False, True)} <= endings


def test_reaching_the_goal_is_a_success_but_does_not_terminate():
    env = gym.make(POINT_MASS)
    observation, _ = env.reset(seed=0, options={"context": (0, 4)})
    for _ in range(100):
        action = -3 * (observation[[0, 2]] - [0, -3]) - 3 * observation[[1, 3]]
        observation, _, terminated, _, info = env.step(action)
        assert not terminated
        assert info["is_success"] == (np.hypot(observation[0], observation[2] + 3) < 0.25)
    assert info["is_success"]


def test_noise_is_normal_and_doors_follow_the_target_distribution():
    envs = gym.make_vec(POINT_MASS, 4000)
    envs.reset(seed=0)
    velocities = envs.step(np.zeros((4000, 2)))[0][:, [1, 3]] / (0.01 * 0.05 * 10**0.5)
    assert stats.kstest(velocities.ravel(), "norm").pvalue > 0.01
    assert abs(np.corrcoef(velocities.T)[0, 1]) < 0.05

    doors = stats.multivariate_t([3.5, 0.5], np.diag([0.49, 0.25]), df=1, seed=0).rvs(20_000)
    doors = doors[envs.context_box.contains_points(doors)]
    assert len(doors) / 20_000 == pytest.approx(0.46, abs=0.015)
    for projection in ([1, 0], [0, 1], [1, 1]):
        assert stats.ks_2samp(envs.contexts @ projection, doors @ projection).pvalue > 0.01


@pytest.mark.parametrize("mode", AutoresetMode)
def test_native_vector_env_matches_sync_vector_env(mode):
    native = gym.make_vec(POINT_MASS, 5, autoreset_mode=mode, max_episode_steps=9)
    make = [lambda: gym.make(POINT_MASS, max_episode_steps=9)] * 5
    sync = gym.vector.SyncVectorEnv(make, autoreset_mode=mode)
    assert native.observation_space == sync.observation_space
    assert native.action_space == sync.action_space
    np.testing.assert_equal(native.reset(seed=3), sync.reset(seed=3))
    rng, endings = np.random.default_rng(0), np.zeros(2)
    for _ in range(60):
        actions = rng.normal([0, -6], 5, (5, 2))
        results = [envs.step(actions) for envs in (native, sync)]
        for *_, infos in results:
            infos["final_obs"] = list(infos.get("final_obs", []))
        np.testing.assert_equal(*results)
        endings += np.sum(results[0][2:4], 1)
        if mode is AutoresetMode.DISABLED and (ended := results[0][2] | results[0][3]).any():
            with pytest.raises(gym.error.ResetNeeded):
                native.step(actions)
            observations = [envs.reset(options={"reset_mask": ended})[0] for envs in (native, sync)]
            np.testing.assert_equal(*observations)
    assert endings.all()


def test_context_options_apply_to_one_episode():
    envs = gym.make_vec(POINT_MASS, 3, max_episode_steps=1, autoreset_mode="same_step")
    contexts = np.array([[0, 1], [1, 2], [2, 3]])
    envs.reset(seed=0, options={"contexts": contexts})
    envs.reset(options={"context": (5, 5), "reset_mask": np.array([False, True, False])})
    envs.reset(options={"contexts": contexts + 1, "reset_mask": np.array([False, False, True])})
    assert envs.contexts.tolist() == [[0, 1], [5, 5], [3, 4]]
    envs.step(np.zeros((3, 2)))
    assert (envs.contexts % 1 != 0).all()


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
def test_copy_resumes_identically(duplicate):
    envs = gym.make_vec(POINT_MASS, 3)
    envs.reset(seed=0)
    env_copy = duplicate(envs)
    for _ in range(20):
        np.testing.assert_equal(
            *[instance.step(np.full((3, 2), -10)) for instance in (envs, env_copy)]
        )


@pytest.mark.parametrize("action", [(np.nan, 0), (1, 2, 3), 1, "up", None, [[0, 0]]])
def test_invalid_force_leaves_the_state_unchanged(action):
    env, env_copy = gym.make(POINT_MASS), gym.make(POINT_MASS)
    env.reset(seed=0), env_copy.reset(seed=0)
    with pytest.raises(ValueError, match="forces of shape"):
        env.step(action)
    np.testing.assert_equal(env.step((1, 1)), env_copy.step((1, 1)))


@pytest.mark.parametrize("env_id", [POINT_MASS, LANDER])
def test_invalid_contexts_and_steps_before_reset_raise(env_id):
    env = gym.make(env_id)
    with pytest.raises(gym.error.ResetNeeded):
        env.step(env.action_space.sample())
    for context in [(8, 1), (-1, np.nan), (-1, 1, 1), -1, "windy"]:
        with pytest.raises(ValueError, match=r"must be from|numbers of shape"):
            env.reset(options={"context": context})
    with pytest.raises(ValueError, match="did you mean 'context'"):
        env.reset(options={"contexts": (-1, 1)})
    with pytest.raises(ValueError, match="render_mode"):
        type(env.unwrapped)(render_mode="ansi")


@pytest.mark.filterwarnings("ignore:.*symmetric and normalized space")  # the published bounds
@pytest.mark.parametrize("env_id", [POINT_MASS, LANDER])
def test_gymnasium_env_checker_and_rendering(env_id, monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    check_env(gym.make(env_id).unwrapped, skip_render_check=True)
    env, frames = gym.make(env_id, render_mode="rgb_array"), []
    for seed in (0, 0, 1):
        env.reset(seed=seed)
        frames.append(env.render())
    assert frames[0].dtype == np.uint8 and frames[0].shape[2] == 3
    assert np.array_equal(*frames[:2]) and not np.array_equal(*frames[1:])
    with gym.make(env_id, render_mode="human") as human_env:
        human_env.reset(seed=0)
        assert human_env.render() is None


def test_lander_matches_gymnasium_with_wind_and_no_turbulence():
    env = gym.make(LANDER)
    from gymnasium.envs.box2d.lunar_lander import heuristic

    settings = {"gravity": -9, "enable_wind": True, "wind_power": 3, "turbulence_power": 0}
    reference = gym.make("LunarLander-v3", **settings)
    observation, _ = env.reset(seed=1, options={"context": (-9, 3)})
    assert observation.tolist() == [*reference.reset(seed=1)[0], -9, 3]
    terminated = truncated = False
    while not (terminated or truncated):
        action = heuristic(reference, observation)
        observation, reward, terminated, truncated, info = env.step(action)
        expected = reference.step(action)
        assert (observation.tolist(), reward) == ([*expected[0], -9, 3], expected[1])
    assert reward == 100 and info["is_success"]


def test_lander_crashes_at_the_extreme_context_and_samples_the_target_by_default():
    env = gym.make(LANDER)
    *_, (_, reward, _, _, info) = run_episode(env, (-12, 10), 0)[0]
    assert reward == -100 and not info["is_success"]
    contexts = [env.reset(seed=seed)[0][-2:] for seed in range(200)]
    assert np.allclose(np.median(contexts, 0), [-7, 5], atol=0.3)
    assert np.allclose(env.unwrapped.context, contexts[-1])
    assert copy.deepcopy(env).observation_space == env.observation_space
