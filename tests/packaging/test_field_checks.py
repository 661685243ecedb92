"""Regression tests for bugs reported in similar libraries that no other test file covers."""

import re
import sys
from contextlib import closing
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from cases import CORRIDOR, ENV_ID, FETCH, ROOM_ENV_IDS, are_identical, run_random_steps
from exhaustive import measure_success_steps
from gymnasium.vector import AutoresetMode
from numba.core.dispatcher import Dispatcher

from gym_atlas import Problem, RewardMachine, load_problems, parallel_env
from gym_atlas.levels.tiles import DOORS, MOVABLES, list_tiles
from gym_atlas.planner import SOLVED, Planner
from gym_atlas.problems.batch import ProblemBatch
from gym_atlas.wrappers import (
    AtlasSpace,
    CurriculumWrapper,
    Episodes,
    HindsightRelabel,
    LevelReplay,
    Mission,
    Mutation,
    SeedSpace,
)
from gym_atlas.wrappers.curricula import ACCEL, PLR, Stage, Staged
from gym_atlas.wrappers.spaces import EditSettings
from gym_atlas.wrappers.spaces.atlas import DEFAULT_EDITS, to_problem_batch

ROOT = Path(__file__).parents[2]
ALL_ENV_IDS = sorted(name for name in gym.registry if name.startswith("Atlas-"))
PROBLEM_POOL = [
    Problem(CORRIDOR, RewardMachine.chain(goal)) for goal in ("front_key", "carrying_key")
]


@pytest.mark.parametrize("recurrent", [False, True])
@pytest.mark.parametrize("env_id", sorted({*ALL_ENV_IDS} - {*ROOM_ENV_IDS}))
def test_stable_baselines_trains_on_the_other_domains_without_a_wrapper(env_id, recurrent):
    contrib = pytest.importorskip("sb3_contrib")
    from stable_baselines3 import PPO

    env = gym.make(env_id, max_episode_steps=5)
    is_dict = isinstance(env.observation_space, gym.spaces.Dict)
    policy = ("MultiInput" if is_dict else "Mlp") + "Lstm" * recurrent + "Policy"
    algorithm = contrib.RecurrentPPO if recurrent else PPO
    model = algorithm(policy, env, n_steps=8, batch_size=8, n_epochs=1, seed=0, device="cpu")
    initial_parameters = model.policy.parameters_to_vector().copy()
    trained_parameters = model.learn(8).policy.parameters_to_vector()
    assert (
        np.isfinite(trained_parameters).all() and (trained_parameters != initial_parameters).any()
    )


def test_cave_and_team_grids_are_not_detected_as_image_spaces():
    preprocessing = pytest.importorskip("stable_baselines3.common.preprocessing")
    team = parallel_env(num_agents=2)
    spaces = gym.make("Atlas-Cave-v0").observation_space, team.observation_space("agent_0")
    subspaces = [subspace for space in (*spaces, team.state_parts) for subspace in space.values()]
    grids = [subspace for subspace in subspaces if len(subspace.shape) == 3]
    assert len(grids) == 4 and not any(map(preprocessing.is_image_space, grids))


@pytest.mark.parametrize("env_id", ALL_ENV_IDS)
def test_every_env_id_has_builtin_spaces_that_support_shared_memory(env_id):
    first_env, second_env = gym.make(env_id), gym.make(env_id)
    space = first_env.observation_space
    assert (
        space == second_env.observation_space and first_env.action_space == second_env.action_space
    )
    subspaces = [
        *(space.values() if type(space) is gym.spaces.Dict else [space]),
        first_env.action_space,
    ]
    assert {type(subspace) for subspace in subspaces} <= {gym.spaces.Box, gym.spaces.Discrete}

    runs = []
    for mode, options in [("sync", {}), ("async", {"context": "fork", "shared_memory": True})]:
        with closing(gym.make_vec(env_id, 2, mode, options, max_episode_steps=4)) as envs:
            envs.action_space.seed(0)
            reset_result = envs.reset(seed=0)
            runs.append([reset_result, *(envs.step(envs.action_space.sample()) for _ in range(12))])
    assert are_identical(*runs)


@pytest.mark.parametrize("wrap", [lambda envs: envs, LevelReplay], ids=["bare", "curriculum"])
@pytest.mark.parametrize("mode", AutoresetMode)
def test_resets_after_the_problem_option_sample_from_the_pool(mode, wrap):
    envs = wrap(
        gym.make_vec(ENV_ID, 3, problems=PROBLEM_POOL, max_episode_steps=2, autoreset_mode=mode)
    )
    envs.reset(seed=0, options={"problem": FETCH})
    active_problems = []
    for _ in range(30):
        active_problems.append(set(envs.unwrapped.problems))
        truncated = envs.step([0, 0, 0])[3]
        if mode is AutoresetMode.DISABLED and truncated.any():
            envs.reset(options={"reset_mask": truncated})
    first_episode_steps = 3 if mode is AutoresetMode.NEXT_STEP else 2
    assert active_problems[:first_episode_steps] == [{FETCH}] * first_episode_steps
    assert set().union(*active_problems[first_episode_steps:]) == set(PROBLEM_POOL)


def test_mode_change_through_a_monitor_applies_at_the_next_reset():
    vec_env = pytest.importorskip("stable_baselines3.common.vec_env")
    from stable_baselines3.common.monitor import Monitor

    env = gym.make(ENV_ID, problems=PROBLEM_POOL, max_episode_steps=3)
    env = CurriculumWrapper(env, Staged([Stage([FETCH])]))
    envs = vec_env.DummyVecEnv([lambda: Monitor(env)])
    envs.reset()

    def run_episode(method_name):
        """Call `method_name` after the first step, and return the other two steps' problems."""
        envs.step([0])
        envs.env_method(method_name)
        active_problems = set()
        for _ in range(2):
            active_problems.add(env.unwrapped.problem)
            envs.step([0])
        return active_problems

    assert run_episode("stats") == run_episode("eval") == {FETCH}
    assert run_episode("train") < set(PROBLEM_POOL)
    assert run_episode("stats") == {FETCH}
    assert envs.env_method("stats")[0]["episodes"] == 2  # the episodes without a mode change


def test_score_for_an_evicted_problem_leaves_the_buffer_unchanged():
    curriculum = PLR(SeedSpace(), seed=0, capacity=4, score=lambda episodes, _: episodes.returns)

    def report_scores(draws, scores):
        curriculum.update(Episodes(draws, scores, np.ones(draws.size)))
        buffer = curriculum.buffer
        return dict(zip(buffer.entries.ids.tolist(), buffer.history.tolist(), strict=True))

    draws = curriculum.sample(5)
    report_scores(draws.cut(0, 4), [1, 2, 3, 4])
    stale_draws = curriculum.buffer.sample_entries(100, curriculum.rng)
    stale_draws = stale_draws.take(np.flatnonzero(stale_draws.ids == draws.ids[0])[:1])
    expected_history = report_scores(draws.cut(4), [5])
    assert stale_draws.size == 1 and set(expected_history) == set(draws.ids[1:].tolist())
    assert report_scores(stale_draws, [9]) == expected_history


def count_tiles(problems, family):
    """Return the count of each tile of `family` in each level."""
    rows = np.arange(len(problems))[:, None, None]
    counts = np.bincount((64 * rows + problems["grids"]).ravel(), minlength=64 * len(problems))
    return counts.reshape(-1, 64)[:, list(list_tiles(family))]


# The maximum numbers of movable objects and of doors that an edit may remove or replace.
MAX_REMOVED_COUNTS = {
    "remove_object": (1, 0),
    "replace_object": (1, 0),
    "replace_door": (0, 1),
    "lock_door": (0, 1),
    "add_wall": (0, 1),
    "remove_wall": (0, 4),
    "remove_rooms": (np.inf, np.inf),
}


def test_no_edit_in_a_long_chain_overwrites_an_object():
    space, rng = AtlasSpace(), np.random.default_rng(0)
    problems, applied_edits = space.sample(200, rng), set()
    for _ in range(300):
        children, edits = space.edit_problems(problems, EditSettings(), rng)
        names = [space.edits[edit - 1] for edit in edits[:, 0]]
        max_counts = np.array([MAX_REMOVED_COUNTS.get(name, (0, 0)) for name in names])
        for family, max_count in zip((MOVABLES, DOORS), max_counts.T, strict=True):
            removed_counts = (
                (count_tiles(problems, family) - count_tiles(children, family)).clip(0).sum(1)
            )
            assert [names[row] for row in np.flatnonzero(removed_counts > max_count)] == []
        problems, applied_edits = children, applied_edits | set(names)
    assert applied_edits == set(DEFAULT_EDITS)


def assert_plans_succeed(batch):
    plans = Planner().solve(batch)
    assert (plans.status == SOLVED).all()
    actions = plans.actions[:, : plans.lengths.max()]
    assert np.array_equal(measure_success_steps(batch, actions), plans.lengths)


def test_plans_succeed_on_ten_thousand_solvable_only_problems():
    space = AtlasSpace(sampler="level", task_kind="mixed", solvable_only=True)
    assert_plans_succeed(to_problem_batch(space.sample(10_000, np.random.default_rng(0))))


@pytest.mark.parametrize("suite", ["validation", "cvar", "challenge"])
def test_plans_succeed_on_every_problem_of_a_suite(suite):
    assert_plans_succeed(ProblemBatch.pack(load_problems(suite)))


def test_plans_succeed_on_accel_problems_after_many_generations():
    def score_by_generation(episodes, _):
        return episodes.draws.tickets["generation"]

    settings = {"capacity": 16, "warm_up": 16, "replay": 0, "mutation": 1, "temperature": 0.3}
    curriculum, batches = ACCEL(AtlasSpace(), seed=0, score=score_by_generation, **settings), []
    for _ in range(100):
        batches.append(draws := curriculum.sample(16))
        curriculum.update(Episodes(draws, *np.ones((3, 16))))
    assert draws.tickets["generation"].max() >= 15
    assert_plans_succeed(to_problem_batch(np.concatenate([draws.problems for draws in batches])))


@pytest.mark.parametrize("view_size", [3, 7])
def test_stacked_wrappers_keep_the_view_size(view_size):
    keywords = {"view_size": view_size, "rooms": 2, "max_episode_steps": 20}
    curriculum = HindsightRelabel(Mutation(gym.make(ENV_ID, **keywords)), warm_up=4)
    env, unwrapped_env = Mission(curriculum), gym.make(ENV_ID, **keywords)
    env.reset(seed=0)
    for actions in np.random.default_rng(0).integers(6, size=(10, 20)):
        env.reset()
        unwrapped_env.reset(options={"problem": env.unwrapped.problem})
        for action in actions:
            observation, _, terminated, *_ = env.step(action)
            assert observation in env.observation_space
            assert are_identical(observation["image"], unwrapped_env.step(action)[0]["image"])
            if terminated:
                break

    views = [curriculum.relabeled().observations, curriculum.counterfactual().observations]
    curriculum.scout(
        lambda observations, is_first: views.append(observations) or np.zeros(len(is_first), int), 1
    )
    assert {view["image"].shape[1:] for view in views} == {(view_size, view_size, 3)}


def test_report_values_accepts_row_and_column_vectors():
    values = np.array([0.3, 0.1, 0.4, 0.2])
    for shape in [(4,), (4, 1), (1, 4), (1, 4, 1)]:
        envs = gym.make_vec(ENV_ID, 4, max_episode_steps=1, task_length=3)
        envs = LevelReplay(envs, score="max_mc", screen=False)
        ids = envs.reset(seed=0)[1]["problem_id"]
        envs.step([0] * 4)
        for invalid_shape in [(2, 2), (4, 1, 1), (1, 1, 4)]:
            with pytest.raises(ValueError, match="values must have the shape"):
                envs.report_values(values.reshape(invalid_shape))
        envs.report_values(values.reshape(shape))
        assert envs.curriculum.buffer.get_history(ids)["score"] == pytest.approx(-values)


@pytest.mark.parametrize("shape", [(-1,), (-1, 1)])
def test_row_and_column_scores_select_the_best_parent(shape):
    def compute_scores(episodes, _):
        return episodes.returns.reshape(shape)

    settings = {"temperature": 0.05, "staleness": 0, "replay": 0, "mutation": 1, "warm_up": 0}
    curriculum = ACCEL(AtlasSpace(), seed=0, score=compute_scores, screen=False, **settings)
    draws = curriculum.sample(4)
    curriculum.update(Episodes(draws, [0.3, 0.1, 0.4, 0.2], np.ones(4)))
    assert set(curriculum.sample(20).tickets["parent"]) == {draws.ids[2]}


def test_curriculum_run_is_determined_by_its_seed():
    def run_steps(seed):
        envs = gym.make_vec(ENV_ID, 8, max_episode_steps=10)
        envs = HindsightRelabel(Mutation(envs), warm_up=8)
        return [envs.reset(seed=seed), *run_random_steps(envs, 150), envs.stats()]

    assert are_identical(run_steps(0), run_steps(0)) and not are_identical(
        run_steps(0), run_steps(1)
    )


def test_results_sections_state_their_command_and_seeds():
    text = (ROOT / "docs" / "results.md").read_text(encoding="utf-8")
    sections = [block for block in re.split(r"^## ", text, flags=re.MULTILINE) if "|---" in block]
    command = r"python benchmarks/|gym-atlas train|\(sequencing\.md#experiments\)"
    assert sections
    for section in sections:
        assert re.search(command, section) and "seed" in section.lower(), section.partition("\n")[0]


def test_scripts_referenced_in_the_manual_exist():
    text = "".join(page.read_text(encoding="utf-8") for page in ROOT.glob("docs/*.md"))
    scripts = set(re.findall(r"\b(?:benchmarks|examples|tests)/[\w/]+\.py", text))
    assert scripts and [script for script in scripts if not (ROOT / script).exists()] == []


def count_compiled_signatures():
    modules = [module for name, module in sys.modules.items() if name.startswith("gym_atlas")]
    values = [value for module in modules for value in vars(module).values()]
    return {value: len(value.signatures) for value in values if isinstance(value, Dispatcher)}


def test_action_dtype_causes_no_recompilation_with_a_curriculum():
    def run_steps(dtype):
        envs = HindsightRelabel(gym.make_vec(ENV_ID, 4, max_episode_steps=5), warm_up=4)
        envs.reset(seed=0)
        actions = np.random.default_rng(0).integers(6, size=(40, 4)).astype(dtype)
        return [envs.step(row) for row in actions]

    expected, signature_counts = run_steps(np.int64), count_compiled_signatures()
    for dtype in ("int8", "uint8", "int16", "int32", "uint64"):
        assert are_identical(run_steps(dtype), expected)
    assert any(signature_counts.values()) and count_compiled_signatures() == signature_counts
