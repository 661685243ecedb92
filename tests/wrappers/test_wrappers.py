"""Tests of the curriculum wrappers, against episode logs that the tests record independently."""

import copy
import itertools
import multiprocessing
import pickle
import warnings
from functools import partial

import gymnasium as gym
import minigrid  # noqa: F401  # registers its environments
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env, data_equivalence
from gymnasium.vector import AutoresetMode

from gym_atlas import load_problems
from gym_atlas.wrappers import (
    AtlasSpace,
    CurriculumWrapper,
    HindsightRelabel,
    LevelReplay,
    Mutation,
    ProblemSpace,
    SeedSpace,
)
from gym_atlas.wrappers.curricula import PLR, SFL, Curriculum, DomainRandomisation
from gym_atlas.wrappers.drivers import episode_tracker

ENV_ID = "Atlas-OneRoom-v0"
EASY_SETTINGS = {"task_length": (1, 2), "max_episode_steps": 20}
WRAPPERS = [LevelReplay, Mutation, HindsightRelabel]


class SpyCurriculum(DomainRandomisation):
    """Records the problems that it samples and the episodes that it receives."""

    def __init__(self, space=None, needs=()):
        super().__init__(space)
        self.needs, self.problems, self.received_episodes = frozenset(needs), {}, []

    def sample(self, n):
        draws = super().sample(n)
        self.problems.update(
            zip(draws.ids.tolist(), self.space.unpack(draws.problems), strict=True)
        )
        return draws

    def update(self, episodes):
        for row, length in enumerate(episodes.lengths):
            steps = [getattr(episodes, name)[row, :length].tolist() for name in sorted(self.needs)]
            success = None if episodes.successes is None else episodes.successes[row]
            self.received_episodes.append(
                (episodes.draws.ids[row], length, episodes.returns[row], success, *steps)
            )


def make_vector_env(kind, mode=AutoresetMode.NEXT_STEP, size=4, env_id=ENV_ID, **keywords):
    if kind == "native":
        return gym.make_vec(env_id, size, autoreset_mode=mode, **keywords)
    return gym.make_vec(env_id, size, kind, vector_kwargs={"autoreset_mode": mode}, **keywords)


def add_sticky_actions(env):
    return gym.wrappers.StickyAction(env, 0.1)


def make_one_room_env():
    return gym.make(ENV_ID, **EASY_SETTINGS)


def make_six_room_env():
    return gym.make(ENV_ID, rooms=6)


def run_random_steps(env, steps, seed=0):
    """Take random actions in a single or a next-step vector environment, and return all results."""
    size, results = getattr(env, "num_envs", None), []
    for actions in np.random.default_rng(seed).integers(3, size=(steps, size or 1)):
        results.append(env.step(actions if size else actions[0]))
        if not size and (results[-1][2] or results[-1][3]):
            results.append(env.reset())
    return results


@pytest.mark.parametrize("mode", list(AutoresetMode))
@pytest.mark.parametrize("kind", ["native", "sync", "async"])
def test_curriculum_receives_every_step_of_every_episode(kind, mode):
    """Covers shaped rewards, episodes that span reports, and autoreset steps, which are ignored."""
    spy, rng = SpyCurriculum(needs=["actions", "rewards", "values"]), np.random.default_rng(0)
    envs = CurriculumWrapper(make_vector_env(kind, mode, reward="edge", **EASY_SETTINGS), spy)
    _, infos = envs.reset(seed=0)
    episode_logs, expected, values = [[] for _ in range(4)], [], []
    is_autoreset_step, previous_ids = np.zeros(4, bool), infos["problem_id"]
    for step in range(1, 211):
        actions = rng.integers(6, size=4)
        values.append(rng.random(4, np.float32))
        _, rewards, terminated, truncated, infos = envs.step(actions)
        ended, ids = terminated | truncated, infos["problem_id"]
        assert (ids[is_autoreset_step] == previous_ids[is_autoreset_step]).all()
        for env_index in np.flatnonzero(~is_autoreset_step):
            episode_logs[env_index].append(
                (
                    ids[env_index],
                    actions[env_index],
                    np.float32(rewards[env_index]),
                    values[-1][env_index],
                )
            )
            if ended[env_index]:
                episode_ids, *steps = map(list, zip(*episode_logs[env_index], strict=True))
                assert len(set(episode_ids)) == 1
                expected.append(
                    (
                        ids[env_index],
                        len(episode_logs[env_index]),
                        terminated[env_index],
                        terminated[env_index],
                        *steps,
                    )
                )
                episode_logs[env_index] = []
        is_autoreset_step, previous_ids = ended & (mode is AutoresetMode.NEXT_STEP), ids
        if mode is AutoresetMode.DISABLED and ended.any():
            envs.reset(options={"reset_mask": ended})
        if step % 7 == 0:
            envs.report_values(values)
            values = []
    envs.close()
    assert spy.received_episodes == expected
    assert 0 < sum(episode[2] for episode in expected) < len(expected)


def test_single_env_plays_the_problem_identified_by_problem_id():
    spy = SpyCurriculum(needs=["actions"])
    env, reference_env = (
        CurriculumWrapper(gym.make(ENV_ID, **EASY_SETTINGS), spy),
        gym.make(ENV_ID, **EASY_SETTINGS),
    )
    env.reset(seed=0)
    run_random_steps(env, 1500)  # longer than the initial step buffer
    assert len(spy.received_episodes) > 70
    for problem_id, length, episode_return, _, actions in spy.received_episodes:
        reference_env.reset(options={"problem": spy.problems[problem_id]})
        results = [reference_env.step(action) for action in actions]
        assert [bool(result[2] or result[3]) for result in results] == [False] * (length - 1) + [
            True
        ]
        assert sum(result[1] for result in results) == episode_return


def test_step_buffers_grow_for_long_episodes():
    spy = SpyCurriculum(needs=["values"])
    envs = make_vector_env(
        "native", size=2, sampler="independent", task_length=5, max_episode_steps=2500
    )
    envs = CurriculumWrapper(envs, spy)
    envs.reset(seed=0)
    for start in range(0, 6000, 1500):
        run_random_steps(envs, 1500)
        envs.report_values(np.arange(start, start + 1500)[:, None, None].repeat(2, 1))
    assert [episode[-1] for episode in spy.received_episodes[::2]] == [
        list(range(2500)),
        list(range(2501, 5001)),
    ]


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
@pytest.mark.parametrize("kind", ["sync", "async"])
def test_seeds_identify_levels_in_any_vector_env(kind, mode):
    spy = SpyCurriculum(needs=["actions"])
    envs = CurriculumWrapper(make_vector_env(kind, mode, env_id="CartPole-v1"), spy)
    observations, _ = envs.reset(seed=0)
    initial_observations, rng = {}, np.random.default_rng(0)
    for _ in range(150):
        before = observations
        observations, *_, infos = envs.step(rng.integers(2, size=4))
        for problem_id, observation in zip(infos["problem_id"].tolist(), before, strict=True):
            initial_observations.setdefault(problem_id, observation)
    envs.close()
    reference_env = gym.make("CartPole-v1")
    assert len(spy.received_episodes) > 10
    for seed, length, episode_return, success, actions in spy.received_episodes:
        assert (reference_env.reset(seed=int(seed))[0] == initial_observations[seed]).all()
        assert [reference_env.step(action)[2] for action in actions] == [False] * (length - 1) + [
            True
        ]
        assert (episode_return, success) == (length, None)


class PoleSpace(ProblemSpace):
    def sample(self, n, rng):
        return rng.uniform(-0.01, 0.01, n)

    def mutate(self, problems, rng):
        return problems + rng.uniform(-0.01, 0.01, len(problems))

    def reset_arguments(self, problem):
        return {"options": {"low": problem, "high": problem}}


@pytest.mark.parametrize("kind", ["single", "sync"])
def test_mutation_supports_a_custom_space(kind):
    env = (
        gym.make("CartPole-v1") if kind == "single" else make_vector_env(kind, env_id="CartPole-v1")
    )
    env = Mutation(LevelReplay(env, warm_up=8, replay=0.3), space=PoleSpace())
    observation, _ = env.reset(seed=0)
    starts = np.reshape(observation, (-1, 4))
    assert (starts == starts[:, :1]).all()
    assert len(set(starts[:, 0])) == len(starts)
    for _ in range(1500):
        result = env.step(np.zeros(4, int) if kind == "sync" else 0)
        if kind == "single" and result[2]:
            env.reset()
    assert env.stats()["edits/mutate"] > 0
    assert np.abs(env.curriculum.problems()).max() > 0.01


def test_level_replay_replays_minigrid_levels():
    env = LevelReplay(gym.make("MiniGrid-DoorKey-5x5-v0", max_steps=5), warm_up=4)
    grids = {}
    for _ in range(60):
        _, info = env.reset()
        grid = env.unwrapped.pprint_grid()
        assert grids.setdefault(info["problem_id"], grid) == grid
        while not env.step(0)[3]:
            pass
    assert 4 <= len(grids) < 40
    assert sorted(env.curriculum.problems()) == sorted(grids)


@pytest.mark.parametrize("size", [None, 8])
@pytest.mark.parametrize("order", list(itertools.permutations(WRAPPERS)))
def test_stacked_wrappers_share_one_curriculum_in_any_order(order, size):
    def run_stacked_wrappers(wrappers):
        env = (
            gym.make_vec(ENV_ID, size, **EASY_SETTINGS)
            if size
            else gym.make(ENV_ID, **EASY_SETTINGS)
        )
        statistics = (gym.wrappers.vector if size else gym.wrappers).RecordEpisodeStatistics
        inner = wrappers[0](env, warm_up=8)
        outer = wrappers[2](wrappers[1](statistics(inner)), capacity=50)
        assert outer.curriculum is inner.curriculum
        outer.reset(seed=0)
        run_random_steps(outer, 2400 // (size or 1))
        return outer.stats()

    stats = run_stacked_wrappers(order)
    assert stats == run_stacked_wrappers(WRAPPERS)
    assert stats["size"] <= 50 < stats["episodes"] < 2400 / 5


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_wrappers_pass_check_env_and_rebuild_from_spec(wrapper):
    env = wrapper(gym.make(ENV_ID), capacity=9, warm_up=10**6)
    with pytest.warns(UserWarning, match="different from the unwrapped"):
        check_env(env, skip_render_check=True)
    assert gym.make(env.spec).curriculum.settings == env.curriculum.settings


@pytest.mark.parametrize("size", [None, 8, 160])
def test_copied_and_saved_runs_resume_exactly(size, tmp_path):
    def create_env():
        env = (
            gym.make_vec(ENV_ID, size, **EASY_SETTINGS)
            if size
            else gym.make(ENV_ID, **EASY_SETTINGS)
        )
        return HindsightRelabel(Mutation(env, score="l1_value_loss", warm_up=8))

    def resume_run(env):
        results = []
        for steps, unreported in [(50, 63), (150, 150), (300, 300)]:
            results += run_random_steps(env, steps)
            env.report_values(np.random.default_rng(0).random((unreported, size or 1)))
        return results, env.stats()

    original, loaded = create_env(), create_env()
    original.reset(seed=0)
    run_random_steps(original, 301)
    original.report_values(np.ones((301, size or 1)))
    run_random_steps(original, 13)
    original.save(tmp_path / "run.npz")
    loaded.load(tmp_path / "run.npz")
    others = [loaded, copy.deepcopy(original), pickle.loads(pickle.dumps(original))]
    expected = resume_run(original)
    for other in others:
        assert data_equivalence(resume_run(other), expected, exact=True)


@pytest.mark.parametrize("kind", ["single", "native", "sync"])
def test_eval_mode_does_not_modify_the_curriculum(kind):
    env = Mutation(
        gym.make(ENV_ID, **EASY_SETTINGS)
        if kind == "single"
        else make_vector_env(kind, **EASY_SETTINGS)
    )
    env.reset(seed=0)
    run_random_steps(env, 105)
    before = str(env.curriculum.state())
    env.eval()
    _, info = env.reset(seed=1)
    for result in [(info,), *run_random_steps(env, 100)]:
        assert not np.any(result[-1]["train"])
        assert np.all(result[-1]["problem_id"] == -1)
    env.unwrapped.reset()
    assert str(env.curriculum.state()) == before
    env.train()
    assert np.all(env.reset()[1]["problem_id"] >= 0)


@pytest.mark.parametrize("kind", ["single", "native", "sync"])
def test_explicit_problem_lasts_one_episode_and_is_not_scored(kind):
    spy = SpyCurriculum()
    problem = next(iter(load_problems("challenge/search").values()))
    env = CurriculumWrapper(
        gym.make(ENV_ID, **EASY_SETTINGS)
        if kind == "single"
        else make_vector_env(kind, **EASY_SETTINGS),
        spy,
    )
    _, info = env.reset(seed=0, options={"problem": problem})
    assert np.all(info["problem_id"] == -1)
    run_random_steps(env, 20)
    assert spy.received_episodes == []
    assert np.all(run_random_steps(env, 2)[-1][-1]["problem_id"] >= 0)


def test_outer_time_limit_ends_episodes():
    spy = SpyCurriculum()
    env = gym.wrappers.TimeLimit(CurriculumWrapper(gym.make(ENV_ID, task_length=5), spy), 3)
    env.reset(seed=0)
    run_random_steps(env, 12)
    assert [length for _, length, *_ in spy.received_episodes] == [3] * 4


def test_seeded_reset_restarts_sampling_and_keeps_the_buffer():
    envs = Mutation(make_vector_env("native", **EASY_SETTINGS), warm_up=8)
    envs.reset(seed=0)
    run_random_steps(envs, 200)
    stats = envs.stats()
    first, repeated, other = (envs.reset(seed=seed)[1]["problem_id"].tolist() for seed in (1, 1, 2))
    assert first == repeated != other
    assert envs.stats() == stats


def test_invalid_calls_leave_the_run_unchanged():
    envs = LevelReplay(make_vector_env("native", **EASY_SETTINGS), score="max_mc", warm_up=4)
    envs.reset(seed=0)
    run_random_steps(envs, 30)
    env_copy = copy.deepcopy(envs)
    for call in [
        lambda: envs.step([0, 0, 0, 9]),
        lambda: envs.reset(seed=-1),
        lambda: envs.reset(options={"problem": "easy"}),
        lambda: envs.reset(options={"problme": None}),
        lambda: envs.reset(options={"reset_mask": [True]}),
        lambda: envs.report_values(np.zeros((29, 4))),
        lambda: envs.report_values(np.zeros((4, 30))),
        lambda: envs.report_values(np.zeros(120)),
        lambda: envs.report_values(np.full((30, 4), np.nan)),
    ]:
        with pytest.raises(ValueError, match=r"\w"):
            call()
    for env in (envs, env_copy):
        env.report_values(np.zeros((30, 4)))
        run_random_steps(env, 60)
        env.report_values(np.zeros((60, 4)))
    assert str(envs.curriculum.state()) == str(env_copy.curriculum.state())


def test_step_raises_when_report_values_is_never_called(monkeypatch):
    monkeypatch.setattr(episode_tracker, "MAX_UNREPORTED_STEPS", 100)
    envs = LevelReplay(make_vector_env("native"), score="max_mc")
    envs.reset()
    with pytest.raises(RuntimeError, match="report_values"):
        run_random_steps(envs, 300)


def test_scout_scores_exactly_the_requested_candidates():
    curriculum = SFL(scouted=True, capacity=5, candidates=20, trials=4)
    env, rng = (
        CurriculumWrapper(gym.make(ENV_ID, **EASY_SETTINGS), curriculum),
        np.random.default_rng(0),
    )
    env.reset(seed=0)
    env.scout(lambda _, is_first: rng.integers(6, size=len(is_first)), 80)
    assert [env.stats()[key] for key in ("episodes", "rounds", "size")] == [80, 1, 5]

    env = LevelReplay(gym.make("CartPole-v1"), score="max_mc")
    evaluation_envs = make_vector_env("sync", env_id="CartPole-v1")
    with pytest.raises(ValueError, match=r"\(actions, values\)"):
        env.scout(lambda *_: np.zeros(4, int), 10, evaluation_envs)
    env.scout(lambda *_: (np.zeros(4, int), np.zeros(4)), 10, evaluation_envs)
    assert env.stats()["size"] == 10


def create_shared_plr_wrapper():
    return partial(CurriculumWrapper, curriculum=PLR())


@pytest.mark.parametrize(
    ("create_env", "message"),
    [
        (lambda: LevelReplay("CartPole-v1"), "Gymnasium Env"),
        (lambda: LevelReplay(gym.make_vec("CartPole-v1", 2)), "reset single sub-environments"),
        (
            lambda: LevelReplay(gym.wrappers.vector.ClipReward(make_vector_env("sync"), 0, 1)),
            "outside",
        ),
        (lambda: LevelReplay(gym.wrappers.Autoreset(gym.make(ENV_ID))), "outside"),
        (lambda: LevelReplay(make_vector_env("native"), space=SeedSpace()), "problems="),
        (
            lambda: LevelReplay(make_vector_env("sync", wrappers=[create_shared_plr_wrapper()])),
            "curriculum already",
        ),
        (
            lambda: HindsightRelabel(make_vector_env("sync", wrappers=[add_sticky_actions])),
            "StickyAction",
        ),
        (
            lambda: LevelReplay(gym.vector.SyncVectorEnv([make_one_room_env, make_six_room_env])),
            "needs equal settings",
        ),
        (lambda: Mutation(gym.make("CartPole-v1")), "mutate method"),
        (lambda: LevelReplay(gym.make("CartPole-v1"), space=AtlasSpace()), "ATLAS environment"),
        (lambda: CurriculumWrapper(gym.make(ENV_ID), PLR), "such as PLR"),
        (lambda: Mutation(CurriculumWrapper(gym.make(ENV_ID), SFL())), "curriculum already"),
        (lambda: Mutation(gym.make(ENV_ID)).relabeled(), "HindsightRelabel"),
        (lambda: LevelReplay(gym.make("CartPole-v1")).save("unused"), "curriculum.save"),
    ],
)
def test_unsupported_configuration_raises_with_the_reason(create_env, message):
    with pytest.raises(ValueError, match=message):
        create_env()


def test_seed_space_supports_atlas_environments():
    envs = LevelReplay(make_vector_env("sync", reward="edge", **EASY_SETTINGS), space=SeedSpace(3))
    envs.reset(seed=0)
    run_random_steps(envs, 200)
    assert sorted(envs.curriculum.problems()) == [0, 1, 2]
    assert set(envs.curriculum.buffer.history["best_return"]) <= {0, 1}


def test_failed_stacking_leaves_the_inner_wrapper_usable():
    env = LevelReplay(add_sticky_actions(make_one_room_env()))
    with pytest.raises(ValueError, match="StickyAction"):
        HindsightRelabel(env)
    env.reset(seed=0)
    run_random_steps(env, 40)
    assert env.stats()["episodes"] >= 2


def test_hindsight_raises_for_an_inner_wrapper_that_repeats_steps():
    class RepeatTwice(gym.Wrapper):
        def step(self, action):
            self.env.step(action)
            return self.env.step(action)

    env = HindsightRelabel(RepeatTwice(make_one_room_env()))
    env.reset(seed=0)
    with pytest.raises(ValueError, match="adds or skips steps"):
        run_random_steps(env, 20)


def test_report_values_can_be_retried_after_an_invalid_score():
    factors = [1, np.nan]

    def score(episodes, history):
        return episodes.values[:, 0] * factors.pop()

    score.needs = {"values"}
    envs = LevelReplay(make_vector_env("native", **EASY_SETTINGS), score=score)
    envs.reset(seed=0)
    ended = sum((result[2] | result[3]).sum() for result in run_random_steps(envs, 50))
    with pytest.raises(ValueError, match="finite"):
        envs.report_values(np.ones((50, 4)))
    envs.report_values(np.ones((50, 4)))
    assert envs.stats()["episodes"] == ended


def test_load_raises_for_a_different_step_limit(tmp_path):
    envs = LevelReplay(make_vector_env("native", max_episode_steps=20))
    envs.reset()
    envs.save(tmp_path / "run.npz")
    with pytest.raises(ValueError, match="max_episode_steps was 20"):
        LevelReplay(make_vector_env("native")).load(tmp_path / "run.npz")


def get_worker_diagnostic(curriculum):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            CurriculumWrapper(gym.make("CartPole-v1"), curriculum or PLR()).reset()
        except RuntimeError as error:
            return str(error)
    return str([str(warning.message) for warning in caught])


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_unshared_curriculum_in_a_worker_raises_or_warns(method):
    with multiprocessing.get_context(method).Pool(1) as pool:
        copied_message, local_message = pool.map(get_worker_diagnostic, [PLR(), None])
    assert "copied into a worker" in copied_message
    assert "that worker's episodes alone" in local_message
    assert (
        "SharedCurriculum(curriculum)" in copied_message
        and "SharedCurriculum(curriculum)" in local_message
    )


class IntegerSpace(ProblemSpace):
    def sample(self, n, rng):
        return rng.integers(9, size=n)


@pytest.mark.parametrize("env_id", ["CartPole-v1", "MiniGrid-Empty-5x5-v0"])
def test_wrapper_raises_if_the_env_ignores_the_problem_option(env_id):
    for env in gym.make(env_id), gym.make_vec(env_id, 2, "sync"):
        with pytest.raises(ValueError, match="would ignore the problems of IntegerSpace"):
            LevelReplay(env, space=IntegerSpace())


def test_save_raises_if_state_omits_an_attribute(tmp_path):
    class StatefulCurriculum(Curriculum):
        def sample(self, n):
            return self.space.draw(n, self.rng)

        def update(self, episodes):
            self.seen = 1

    curriculum = StatefulCurriculum(IntegerSpace())
    curriculum.save(tmp_path / "nothing to lose")
    curriculum.update(None)
    with pytest.raises(ValueError, match="would lose seen"):
        curriculum.save(tmp_path / "counted")
