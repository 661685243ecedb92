"""Tests of context spaces, and of how their contexts are passed to environments."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.classic_control import PendulumEnv
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from scipy import stats

from gym_atlas import solve
from gym_atlas.distributions import Cauchy, Gaussian
from gym_atlas.wrappers import (
    AtlasSpace,
    ContextSetter,
    ContextSpace,
    CurriculumWrapper,
    Episodes,
    LevelReplay,
    Mutation,
    Recorder,
    SamplerSpace,
    SeedSpace,
    SharedCurriculum,
)
from gym_atlas.wrappers.curricula import CURROT, PLR, RACGEN, SPDL, TargetSampling

POINT_MASS_ENV_ID, GRID_ENV_ID = "Atlas-PointMass-v0", "Atlas-MultiRoom-v0"


class SpyCurriculum(TargetSampling):
    def __init__(self, *arguments, **keywords):
        super().__init__(*arguments, **keywords)
        self.received_returns = []

    def update(self, episodes):
        self.received_returns += zip(episodes.draws.problems, self.returns(episodes), strict=True)


def set_gravity(env, context):
    env.g = context[0]


class HalvedReward(gym.RewardWrapper):
    def reward(self, reward):
        return reward / 2


def create_gravity_space():
    return ContextSpace(2, 12, setter=set_gravity, names="gravity")


def test_draws_inside_the_box_follow_the_truncated_distribution():
    space, rng = ContextSpace(1, 3), np.random.default_rng(0)
    points = space.sample_inside(Gaussian(0, 1), 3000, rng)
    assert stats.kstest(points[:, 0], stats.truncnorm(1, 3).cdf).pvalue > 0.01
    for distribution in (None, Gaussian(2, 1e9)):
        points = space.sample_inside(distribution, 1000, rng)
        assert stats.kstest(points[:, 0], stats.uniform(1, 2).cdf).pvalue > 0.01
    assert space.sample_inside(Gaussian(50, 1), 2, rng).tolist() == [[3], [3]]
    assert space.sample_inside(Cauchy(0, 1), 0, rng).shape == (0, 1)


def test_samples_stay_near_a_high_dimensional_corner_target():
    space, rng = ContextSpace([2] * 10, [5] * 10), np.random.default_rng(0)
    corner = np.array([2, 5] * 5)
    offsets = abs(space.sample_inside(Gaussian(corner, 0.1), 300, rng) - corner)
    assert stats.kstest(offsets.ravel(), stats.halfnorm(0, 0.1).cdf).pvalue > 0.01
    points = space.sample_inside(Gaussian(corner, 1e3), 300, rng)
    assert stats.kstest(points.ravel(), stats.uniform(2, 3).cdf).pvalue > 0.01


def test_space_computes_ids_metrics_and_mutations():
    space = ContextSpace([0, 0], [1, 10], names=["a", "b"])
    draws = space.draws_of([[0, 2], [1, 4], [7, 4]])
    assert draws.ids[0] != draws.ids[1] == draws.ids[2]
    metrics = space.describe(draws.problems[:2])
    assert metrics == {"a/mean": 0.5, "a/std": 0.5, "b/mean": 3, "b/std": 1}
    assert space.describe(space.example).keys() == metrics.keys()
    children = space.mutate(draws.problems, np.random.default_rng(0))
    assert space.contains_points(children).all() and (children[:, 1] != draws.problems[:, 1]).all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ContextSpace(1, 1), "below high"),
        (lambda: ContextSpace([0, 0], 1), "below high"),
        (lambda: ContextSpace(0, np.inf), "finite"),
        (lambda: ContextSpace([], []), "for each axis"),
        (lambda: ContextSpace(0, 1, target=0.5), "log_density"),
        (lambda: ContextSpace(0, 1, initial=Gaussian([0, 0], 1)), "must give"),
        (lambda: ContextSpace(0, 1, setter="g"), "function"),
        (lambda: ContextSpace([0, 0], [1, 1], names=["a", "a"]), "different strings"),
        (lambda: ContextSpace(0, 1).draws_of([[np.nan]]), "expected contexts"),
        (lambda: TargetSampling(SeedSpace()), "needs a ContextSpace"),
        (lambda: TargetSampling(discount=2), "discount"),
        (lambda: SamplerSpace(problems=[]), "leave out problems"),
        (lambda: SamplerSpace().settings([1, 2, 3]), "expected contexts"),
        (lambda: SamplerSpace().settings([[1, np.nan, 3]]), "expected contexts"),
    ],
)
def test_invalid_settings_raise(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize(
    ("create_env", "space", "message"),
    [
        (lambda: gym.make("Pendulum-v1"), None, "needs a ContextSpace"),
        (lambda: gym.make("Pendulum-v1"), ContextSpace(2, 12), "would ignore its contexts"),
        (lambda: gym.make_vec("Pendulum-v1", 2), ContextSpace(2, 12), "would ignore"),
        (lambda: gym.make_vec("Pendulum-v1", 1, "async"), ContextSpace(2, 12), "would ignore"),
        (PendulumEnv, ContextSpace(2, 12), "would ignore"),
        (lambda: SyncVectorEnv([PendulumEnv]), ContextSpace(2, 12), "would ignore"),
        (lambda: HalvedReward(gym.make("Pendulum-v1")), ContextSpace(2, 12), "would ignore"),
        (lambda: gym.make_vec("Pendulum-v1", 1, "async"), create_gravity_space(), "ContextSetter"),
        (lambda: gym.make_vec(POINT_MASS_ENV_ID, 2), create_gravity_space(), "single environments"),
        (lambda: gym.make_vec(POINT_MASS_ENV_ID, 2), ContextSpace([0, 0], [1, 1]), "must be from"),
        (lambda: gym.make(POINT_MASS_ENV_ID), SamplerSpace(), "ATLAS environment"),
    ],
)
def test_wrapper_raises_if_the_env_cannot_apply_contexts(create_env, space, message):
    env = create_env()
    with pytest.raises(ValueError, match=message):
        CurriculumWrapper(env, TargetSampling(space))
    env.close()


def test_inner_wrapper_may_apply_the_contexts():
    inner = ContextSetter(gym.make("Pendulum-v1"), set_gravity)
    env = CurriculumWrapper(HalvedReward(inner), TargetSampling(ContextSpace(2, 3)))
    env.reset(seed=0)
    assert 2 <= env.unwrapped.g <= 3
    with pytest.raises(ValueError, match="finite"):
        env.reset(options={"context": [np.nan]})


def test_returns_are_discounted_and_must_be_finite():
    curriculum = TargetSampling(ContextSpace(0, 1), discount=0.5)
    draws = curriculum.sample(2)
    episodes = Episodes(draws, [7, 1], [3, 1], rewards=np.array([[1, 2, 4], [1, 0, 0]]))
    assert curriculum.needs == {"rewards"} and curriculum.returns(episodes).tolist() == [3, 1]
    with pytest.raises(ValueError, match="needs rewards"):
        curriculum.returns(Episodes(draws, [7, 1], [3, 1]))
    with pytest.raises(ValueError, match="finite"):
        TargetSampling(curriculum.space).returns(Episodes(draws, [np.nan, 1], [3, 1]))


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("kind", ["vector_entry_point", "sync"])
def test_returns_are_attributed_to_their_contexts(kind, mode):
    keywords = {"autoreset_mode": mode}
    keywords = {"vector_kwargs": keywords} if kind == "sync" else keywords
    envs = CurriculumWrapper(
        gym.make_vec(POINT_MASS_ENV_ID, 4, kind, **keywords), SpyCurriculum(discount=0.9)
    )
    observations, _ = envs.reset(seed=0)
    rng, rewards, expected = np.random.default_rng(0), [[] for _ in range(4)], []
    is_autoreset_step = np.zeros(4, bool)
    for _ in range(60):
        contexts = observations[:, -2:]
        observations, step_rewards, terminated, truncated, _ = envs.step(rng.normal(-6, 5, (4, 2)))
        ended = terminated | truncated
        for env_index in np.flatnonzero(~is_autoreset_step):
            rewards[env_index].append(step_rewards[env_index])
            if ended[env_index]:
                expected.append([*contexts[env_index], np.polyval(rewards[env_index][::-1], 0.9)])
                rewards[env_index] = []
        is_autoreset_step = ended & (mode is AutoresetMode.NEXT_STEP)
        if mode is AutoresetMode.DISABLED and ended.any():
            observations, _ = envs.reset(options={"reset_mask": ended})
    assert len(expected) > 12
    assert np.allclose(
        [
            [*context, episode_return]
            for context, episode_return in envs.curriculum.received_returns
        ],
        expected,
    )


def test_setter_applies_to_a_gymnasium_environment():
    env = CurriculumWrapper(
        gym.make("Pendulum-v1", max_episode_steps=1), SpyCurriculum(create_gravity_space())
    )
    played_contexts = []
    for seed in (0, None, 0):
        env.reset(seed=seed)
        played_contexts.append(env.unwrapped.g)
        env.step([0.0])
    assert played_contexts[0] == played_contexts[2] != played_contexts[1]
    _, info = env.reset(options={"context": [3.0]})
    env.step([0.0])
    assert env.unwrapped.g == 3 and info["problem_id"] == -1
    assert [context[0] for context, _ in env.curriculum.received_returns] == played_contexts


@pytest.mark.parametrize("kind", ["sync", "async"])
def test_setter_applies_to_sub_environments(kind):
    wrappers = [lambda env: ContextSetter(env, set_gravity)] * (kind == "async")
    vector_env = gym.make_vec("Pendulum-v1", 2, kind, wrappers=wrappers, max_episode_steps=1)
    envs, played_contexts = CurriculumWrapper(vector_env, SpyCurriculum(create_gravity_space())), []
    envs.reset(seed=0)
    for _ in range(3):
        played_contexts += vector_env.get_attr("g")
        envs.step(np.zeros((2, 1))), envs.step(np.zeros((2, 1)))
    envs.close()
    assert [context[0] for context, _ in envs.curriculum.received_returns] == played_contexts
    assert len(set(played_contexts)) == 6


def test_sb3_vector_envs_accept_contexts():
    from stable_baselines3.common.env_util import make_vec_env

    from gym_atlas.wrappers.adapters.sb3 import AtlasVecEnv

    wrapper_keywords = {"curriculum": SpyCurriculum(ContextSpace(2, 12))}
    with pytest.raises(ValueError, match="would ignore"):  # despite the inner Monitor wrapper
        make_vec_env(PendulumEnv, wrapper_class=CurriculumWrapper, wrapper_kwargs=wrapper_keywords)

    curriculum = SpyCurriculum(create_gravity_space())
    envs = make_vec_env(
        lambda: CurriculumWrapper(gym.make("Pendulum-v1", max_episode_steps=1), curriculum), 2
    )
    envs.reset()
    played_contexts = envs.get_attr("g")
    envs.step(np.zeros((2, 1)))
    assert (
        [context[0] for context, _ in curriculum.received_returns]
        == played_contexts
        != envs.get_attr("g")
    )

    curriculum = SpyCurriculum()
    envs = AtlasVecEnv(CurriculumWrapper(gym.make_vec(POINT_MASS_ENV_ID, 2), curriculum))
    envs.set_options([{}, {"context": (6, 1)}])
    envs.seed(0), envs.reset()
    first, second = envs.get_attr("context")
    for _ in range(7):
        observations, _, dones, infos = envs.step(np.array([[0, -10], [0, -10]]))
    assert dones.all() and infos[1]["terminal_observation"][-2:].tolist() == [6, 1] == list(second)
    assert np.allclose(observations[:, -2:], envs.get_attr("context"))
    ((context, episode_return),) = curriculum.received_returns
    assert (context == first).all() and episode_return == pytest.approx(infos[0]["episode"]["r"])


@pytest.mark.parametrize("wrapper", [LevelReplay, Mutation])
def test_replay_finds_the_contexts_that_score_best(wrapper, tmp_path):
    def get_door_widths(episodes, history):
        return episodes.draws.problems[:, 1]

    envs = wrapper(
        gym.make_vec(POINT_MASS_ENV_ID, 32, max_episode_steps=1), score=get_door_widths, capacity=20
    )
    envs.reset(seed=0)
    for _ in range(60):
        envs.step(np.zeros((32, 2)))
    assert envs.stats()["door_width/mean"] > 12.5
    envs.curriculum.save(tmp_path / "saved")
    loaded = PLR(envs.curriculum.space, score=get_door_widths)
    loaded.load(tmp_path / "saved")
    assert (loaded.problems() == envs.curriculum.problems()).all()


def test_shared_curriculum_defaults_to_a_sampler_space():
    with SharedCurriculum(TargetSampling()) as shared:
        CurriculumWrapper(gym.make(GRID_ENV_ID), shared).reset(seed=0)
        assert isinstance(shared.space, SamplerSpace)


@pytest.mark.parametrize("kind", ["single", "vector_entry_point", "sync"])
def test_contexts_set_the_grids_rooms_objects_and_task_length(kind):
    def generate_problems():
        if kind == "single":
            env = CurriculumWrapper(gym.make(GRID_ENV_ID, max_episode_steps=1), SpyCurriculum())
            for seed in [0, *[None] * 23]:
                env.reset(seed=seed)
                yield env.unwrapped.problem
                env.step(0)
        else:
            env = CurriculumWrapper(
                gym.make_vec(GRID_ENV_ID, 8, kind, max_episode_steps=1), SpyCurriculum()
            )
            env.reset(seed=0)
            for _ in range(3):
                yield from env.env.get_attr("problem") if kind == "sync" else env.env.problems
                env.step(np.zeros(8, int)), env.step(np.zeros(8, int))
        yield env.curriculum

    (*problems, curriculum), (*repeated_problems, _), atlas_space = (
        generate_problems(),
        generate_problems(),
        AtlasSpace(),
    )
    assert problems == repeated_problems
    settings = curriculum.space.settings([context for context, _ in curriculum.received_returns])
    assert set(settings[:, 0]) == {1, 2, 4, 6} and set(settings[:, 2]) == {1, 2, 3, 4, 5}
    for problem, (rooms, objects, length) in zip(problems, settings.tolist(), strict=True):
        doors = {1: 0, 2: 1, 4: 4, 6: 7}[rooms]
        expected = {"rooms": rooms, "objects": objects + doors, "states": length + 1}
        assert atlas_space.describe(atlas_space.pack([problem])) == expected


def test_sampler_space_respects_the_env_keywords():
    space = SamplerSpace(rooms=2, objects=(3, 4), sampler="independent", solvable_only=True)
    assert space.settings([space.low, space.high]).tolist() == [[2, 3, 1], [2, 4, 5]]
    rng = np.random.default_rng(0)
    problems = [space.problem([2, 4, 1], rng) for _ in range(5)]
    assert len(set(problems)) == 5 and all(
        solve(problem).status == "solved" for problem in problems
    )


def test_a_run_on_the_grid_resumes_exactly(tmp_path):
    def create_env():
        vector_env = gym.make_vec(GRID_ENV_ID, 8, max_episode_steps=3)
        return CurriculumWrapper(vector_env, Recorder(TargetSampling(), discount=0.9))

    first, second, actions = (
        create_env(),
        create_env(),
        np.random.default_rng(0).integers(6, size=(20, 8)),
    )
    first.reset(seed=0)
    for row in actions[:10]:
        first.step(row)
    first.save(tmp_path / "run"), second.load(tmp_path / "run")
    for row in actions[10:]:
        np.testing.assert_equal(first.step(row), second.step(row))
    np.testing.assert_equal(first.curriculum.state(), second.curriculum.state())


@pytest.mark.parametrize("method", [SPDL, RACGEN, CURROT])
def test_methods_increase_sampler_settings_while_the_agent_succeeds(method):
    """An agent that always succeeds is moved to the target: six rooms and long tasks."""
    vector_env = gym.make_vec(GRID_ENV_ID, 32, max_episode_steps=1, autoreset_mode="same_step")
    space = SamplerSpace(vector_env.config, target=Gaussian([6, 10, 5], 0.3))
    method_settings = (
        {"min_steps": 0, "particles": 30} if method is CURROT else {"max_divergence": 1}
    )
    envs = CurriculumWrapper(vector_env, method(space, threshold=-1, **method_settings))
    envs.reset(seed=0)
    for _ in range(50):
        envs.step(np.zeros(32, int))
    atlas_space = AtlasSpace()
    metrics = atlas_space.describe(atlas_space.pack(vector_env.problems))
    assert metrics["rooms"] > 4.5 and metrics["states"] > 5
