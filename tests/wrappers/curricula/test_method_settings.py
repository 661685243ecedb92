"""Tests that curricula use their arguments, the effective step limit and consistent returns."""

import gymnasium as gym
import numpy as np
import pytest
from fixture_writer import create_context_space

from gym_atlas import Level, Problem, RewardMachine
from gym_atlas.key_lock import Layout
from gym_atlas.wrappers import (
    AtlasSpace,
    CurriculumWrapper,
    Episodes,
    Recorder,
    SamplerSpace,
    SeedSpace,
)
from gym_atlas.wrappers.curricula import (
    DRED,
    SPDL,
    VDS,
    AtlasSources,
    GoalGAN,
    KeyLockSources,
    Rollout,
    Samples,
    Stage,
    Staged,
    TargetSampling,
)
from gym_atlas.wrappers.curricula.level_replay.vae.generators import LEVEL_EDITS
from gym_atlas.wrappers.spaces import EditSettings
from gym_atlas.wrappers.spaces.atlas import CAVE_EDITS, EDITS, MUTATIONS


def create_dred(space, **settings):
    defaults = {"originals": 24, "generator": "edits", "score": "learnability", "seed": 0}
    return DRED(space, **defaults | settings)


@pytest.mark.parametrize(
    ("create", "settings", "name"),
    [
        (DRED, {"edits_per_child": 5}, "edits_per_child"),
        (DRED, {"generator": "edits", "vae_updates": 3}, "vae_updates"),
        (DRED, {"vae": "vae.npz", "vae_updates": 3}, "vae_updates"),
        (DRED, {"screen": False, "planner_work": 10}, "planner_work"),
        (DRED.paper, {"planner_work": 10}, "planner_work"),
        (GoalGAN, {"discount": 0.9}, "discount"),
        (AtlasSources, {"edits": {"remove_wall": 1.0, "move_agent": 0.0}}, "weights"),
    ],
)
def test_argument_without_effect_raises(create, settings, name):
    with pytest.raises(ValueError, match=name):
        create(**settings)


def test_dred_uses_edit_weights():
    weights = {"add_wall": 3.0, "move_agent": 1.0, "add_object": 0.0}
    dred = create_dred(AtlasSpace(rooms=1), edits=weights, edits_per_child=1, screen=False)
    names = [EDITS[number - 1] for number in dred.propose(600).tickets["edits"][:, 0]]
    assert set(names) == {"add_wall", "move_agent"}
    assert names.count("add_wall") / len(names) == pytest.approx(0.75, abs=0.06)


def test_dred_calls_mutate_of_a_subclass():
    class TurningSpace(AtlasSpace):
        def mutate(self, problems, rng):
            problems["headers"]["direction"] = (problems["headers"]["direction"] + 1) % 4
            return problems

    dred = create_dred(TurningSpace(rooms=1), screen=False)
    original_grids = {grid.tobytes() for grid in dred.originals.entries.problems["grids"]}
    children = dred.propose(50)
    assert not children.tickets["is_replay"].any()
    assert {grid.tobytes() for grid in children.problems["grids"]} <= original_grids


def test_level_edits_are_all_mutations_that_keep_the_task():
    space, rng = AtlasSpace(rooms=2), np.random.default_rng(0)
    parents = space.sample(100, rng)

    def keeps_task(name):
        children = space.edit_problems(parents, EditSettings([name]), rng)[0]
        return all(np.array_equal(children[key], parents[key]) for key in ("edges", "literals"))

    assert set(LEVEL_EDITS) == set(filter(keeps_task, MUTATIONS)) - set(CAVE_EDITS)


def test_dred_serves_sampled_originals_only_while_they_fit_the_step_limit(tmp_path):
    dred, path = create_dred(AtlasSpace(rooms=1)), tmp_path / "dred.npz"
    all_ids = set(dred.originals.entries.ids)
    dred.sample(5)
    dred.set_step_limit(6)
    draws = dred.sample(200)
    lengths = AtlasSpace(rooms=1, max_episode_steps=6).plan_problems(draws.problems)[0]
    assert (lengths > 0).all() and set(draws.ids) < all_ids

    dred.save(path)
    (resumed := create_dred(AtlasSpace(rooms=1))).load(path)
    assert (resumed.sample(50).ids == dred.sample(50).ids).all()
    resumed.set_step_limit(512)
    assert set(resumed.originals.entries.ids) == all_ids
    with pytest.raises(ValueError, match="other originals"):
        create_dred(AtlasSpace(rooms=1), originals=25).load(path)


def test_dred_retains_explicit_originals_under_any_step_limit():
    space = AtlasSpace(rooms=1)
    problems = space.unpack(space.sample(24, np.random.default_rng(0)))
    dred = create_dred(space, originals=problems)
    dred.set_step_limit(6)
    assert list(dred.problems()) == list(problems)


def test_dred_samples_its_originals_from_the_environment():
    dred = create_dred(AtlasSpace(planner_budget=5000))
    CurriculumWrapper(gym.make_vec("Atlas-OneRoom-v0", 2), dred)
    assert {problem.level.width for problem in dred.problems()} == {7}


def test_atlas_sources_fit_the_learners_step_limit():
    walls = " ".join(["##"] * 19)
    level = Level.parse(f"{walls}\n## >. {'.. ' * 15}or ##\n{walls}")
    task = Problem(level, RewardMachine.parse("front_ball"))

    def get_distances(step_limit):
        samples = Samples(1, np.zeros((1, 1)), step_limit=step_limit)
        sources = AtlasSources(count=16, edits=["move_agent"])
        problems = sources(task, samples, np.random.default_rng(0))
        return [16 - problem.level.position[0] for problem in problems]

    assert max(get_distances(8)) <= 8 < max(get_distances(None))


@pytest.mark.parametrize(("step_limit", "is_offered"), [(3, False), (4, True)])
def test_key_lock_sources_fit_the_step_limit(step_limit, is_offered):
    states = np.zeros((1, 3), int)
    samples = Samples(1, states, values=np.zeros(1), step_limit=step_limit)
    sources = KeyLockSources()(Layout.parse("A . . . K L"), samples, None)
    assert (Layout.parse("A . . . K .") in sources) == is_offered  # three moves and a pickup


@pytest.mark.parametrize("limit", [{"steps": 40}, {"success": 0.5}])
def test_last_stage_limit_decides_is_finished(limit):
    staged = Staged([Stage([0], steps=10), Stage([1], **limit)], SeedSpace(), window=4)
    finished = []
    for _ in range(5):
        staged.update(Episodes(staged.sample(1), [1], [10], successes=[1]))
        finished.append(staged.stats()["finished"])
    assert finished == [0, 0, 0, 0, 1] and staged.is_finished


def test_discounted_returns_exclude_shaping():
    def record_returns(reward):
        recorder = Recorder(TargetSampling(), discount=0.9)
        keywords = {"reward": reward, "task_length": (1, 3), "max_episode_steps": 40}
        envs = CurriculumWrapper(gym.make_vec("Atlas-OneRoom-v0", 32, **keywords), recorder)
        envs.reset(seed=0)
        expected, totals, steps = [], np.zeros(32), np.zeros(32)
        for actions in np.random.default_rng(0).integers(6, size=(100, 32)):
            _, rewards, terminated, truncated, _ = envs.step(actions)
            totals, steps = totals + rewards * 0.9**steps, steps + 1
            is_done = terminated | truncated
            expected += totals[is_done].tolist()
            totals[is_done], steps[is_done] = 0, -1  # the next step only resets
        return recorder.record().training["episode_return"], expected

    returns, expected = record_returns("final")
    assert returns.max() > 0 and returns == pytest.approx(expected)
    shaped_returns, shaped_sums = record_returns("edge")
    assert shaped_returns == pytest.approx(expected) and shaped_sums != pytest.approx(expected)


@pytest.mark.parametrize(("explicit", "expected"), [(None, 1 / (1 - 0.5)), (0.75, 1 / (1 - 0.75))])
def test_vds_values_use_the_agents_discount_by_default(explicit, expected):
    settings = {"members": 2, "width": 8, "iterations": 300, "learning_rate": 0.03, "seed": 0}
    vds = VDS(
        create_context_space(), discount=explicit, start_observations=np.zeros_like, **settings
    )
    zeros, ones = np.zeros((8, 2)), np.ones(8)
    rollout = Rollout(zeros, 0 * ones, ones, zeros, 0 * ones, ones)  # reward 1, never terminates
    vds.learn(rollout, lambda rows: np.zeros(len(rows)), gym.spaces.Discrete(1), agent_discount=0.5)
    assert vds.ensemble(np.tile([0, 0, 1], (2, 1, 1))).mean() == pytest.approx(expected, rel=0.05)


def test_recorder_counts_a_missing_signal_as_failure_once_one_was_seen():
    recorder = Recorder(TargetSampling(create_context_space()))
    recorder.update(Episodes(recorder.sample(3), [0, 1, 2], [1] * 3))
    assert np.isnan(recorder.record().training["success"]).all()
    recorder.update(Episodes(recorder.sample(1), [3], [1], successes=[1]))
    assert recorder.record().training["success"].tolist() == [0, 0, 0, 1]


def test_recorded_curriculum_inherits_the_environments_settings(tmp_path):
    def create_recorder():
        return Recorder(SPDL(SamplerSpace(), threshold=0.5))

    def wrap_in_env(curriculum):
        return CurriculumWrapper(gym.make_vec("Atlas-OneRoom-v0", 2), curriculum)

    recorder, unrecorded = create_recorder(), SPDL(threshold=0.5)
    wrap_in_env(recorder).reset(seed=0)
    wrap_in_env(unrecorded)
    assert recorder.curriculum.primary.latest == unrecorded.primary.latest
    recorder.save(tmp_path / "recorder.npz")
    (resumed := create_recorder()).load(tmp_path / "recorder.npz")
    wrap_in_env(resumed)
    assert (resumed.sample(4).problems == recorder.sample(4).problems).all()
